"""Turned pictures and new frames, and how crops of them map back."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reframe_env import Call, CropImage, Move, ReframeEnv, SelectFrames, Settings, strategies
from reframe_env.rules import gate
from reframe_env.rules.view import count_tokens
from tests.helpers import frame_number, noise, write_video

BOX = (100, 200, 300, 700)
# Where BOX is after a clockwise turn.
TURNED = {90: (300, 100, 800, 300), 180: (700, 300, 900, 800), 270: (200, 700, 700, 900)}


def rotate(target, degrees):
    return Call("rotate", {"target_image": target, "degrees": degrees})


def zoom(start_s, end_s):
    return Call("zoom", {"start_s": start_s, "end_s": end_s})


def start(row, *tools, drop=False, **changes):
    env = ReframeEnv([row], tools=tools, **{"max_calls": 4} | changes)
    env.reset(options={"drop_original": drop})
    return env


def reward(env, *actions):
    return [env.step(action) for action in (*actions, "\\boxed{A}")][-1][4]["reward"]


@pytest.fixture(scope="module")
def photo(tmp_path_factory):
    path = tmp_path_factory.mktemp("photo") / "a.png"
    noise(path, 320, 160)
    return {"image": str(path), "question": "?", "answer": "A", "boxes_px": [[32, 32, 96, 112]]}


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    """Ten seconds. Of four candidates, at 0, 3.3, 6.6 and 10, none is in the span."""
    path = tmp_path_factory.mktemp("clip") / "a.mp4"
    write_video(path, 251)
    row = {"video": str(path), "question": "?", "answer": "A", "spans_s": [[4, 6]]}
    return ReframeEnv(
        [row], video_frames=4, tools=["zoom"], beneficial_coverage=1, neutral_coverage=1
    ).task.samples[0]


@pytest.mark.parametrize("device", [None, "cpu"])
@pytest.mark.parametrize("degrees", TURNED)
def test_a_picture_turns_clockwise(photo, degrees, device):
    seen, *_ = start(photo, "rotate", device=device).step(rotate(1, degrees))
    expected = np.asarray(seen["originals"][0])
    for _ in range(degrees // 90):
        expected = expected[::-1].transpose(1, 0, 2)  # the bottom row becomes the left column
    assert np.array_equal(np.asarray(seen["returned"][0]), expected)


@pytest.mark.parametrize("degrees", TURNED)
def test_a_crop_of_a_turned_picture_earns_what_the_upright_crop_does(photo, degrees):
    env = start(photo, "crop", "rotate", box_expansion=1)
    env.step(rotate(1, degrees))
    crop = CropImage(2, TURNED[degrees])
    verdicts = [
        gate.review(env.episode, Move("", action.as_call()))
        for action in (crop, CropImage(2, (0, 0, 50, 50)))
    ]
    assert [(v.iou, v.replacement is None) for v in verdicts] == [(1, True), (0, False)]
    assert reward(env, crop)["total"] == pytest.approx(1.7)
    assert env.episode.returned[1].view.pixel_box == (32, 32, 96, 112)


@settings(max_examples=25)
@given(st.lists(st.sampled_from(list(TURNED)), min_size=1, max_size=3), st.integers(0, 4))
def test_a_crop_shows_the_pixels_that_were_in_its_box_after_any_turns(photo, turns, cell):
    env = start(photo, "crop", "rotate", min_tokens=1)
    for target, degrees in enumerate(turns, 1):
        env.step(rotate(target, degrees))
    seen, *_ = env.step(CropImage(len(turns) + 1, (200 * cell, 200, 200 * cell + 200, 600)))
    *_, whole, part = seen["returned"]
    height, width = (side // 5 for side in whole.shape[:2])
    assert np.array_equal(part, whole[height : 3 * height, cell * width : (cell + 1) * width])


@pytest.mark.parametrize("degrees", [0, 45, -90, 360, "90", None, [90], True])
def test_other_angles_are_refused(photo, degrees):
    assert start(photo, "rotate").step(Move("", rotate(1, degrees)))[4]["error"] == "bad_degrees"


def test_zoom_decodes_new_frames_within_its_budget_and_says_their_times(clip):
    env = start(clip, "zoom", zoom_frames=5, zoom_tokens=20, true_times=False)
    seen, *_ = env.step(zoom(4, 6))
    assert [frame_number(picture) for picture in seen["returned"]] == [105, 115, 125, 135, 145]
    assert sum(count_tokens(p.view, env.episode.settings) for p in env.episode.returned) <= 20
    assert "<4.2 seconds>" in seen["feedback"]
    [video, _] = env.task.dialect.conversation(env.episode, ())[-1].parts
    assert video.times_s[-1] == 10


def test_a_small_budget_or_a_short_span_gives_fewer_frames(clip):
    assert len(start(clip, "zoom", zoom_tokens=9).step(zoom(0, 999))[0]["returned"]) == 2
    assert len(start(clip, "zoom").step(zoom(4.001, 4.002))[0]["returned"]) == 1


@pytest.mark.parametrize(
    ("span", "error"),
    [
        ((5, 5), "bad_span"),
        ((-1, 5), "bad_span"),
        (("1", 5), "bad_span"),
        ((0, float("nan")), "bad_span"),
        ((0, 10**400), "bad_span"),
        ((11, 12), "span_range"),
    ],
)
def test_a_bad_span_is_refused(clip, span, error):
    assert start(clip, "zoom").step(Move("", zoom(*span)))[4]["error"] == error


def test_zoom_is_canonical_and_select_earns_nothing_when_no_candidate_shows_the_event(clip):
    env = start(clip, "select", "zoom")
    assert gate.canonical_call(env.episode) == zoom(3.5, 6.5)
    kept = [gate.review(env.episode, Move("", zoom(*s))).replacement for s in [(4, 5), (8, 9)]]
    assert kept == [None, zoom(3.5, 6.5)]
    assert reward(env, zoom(3.5, 6.5))["total"] == pytest.approx(1 + 0.45 + 0.4)
    assert reward(start(clip, "zoom"), zoom(0, 10))["observation"] == pytest.approx(0.4 * 0.3)
    assert reward(start(clip, "select", "zoom"), SelectFrames([2]))["total"] == 1
    seen = replace(clip, evidence=replace(clip.evidence, spans_s=((3, 6),)))
    assert reward(start(seen, "select", "zoom"), SelectFrames([2]))["observation"] > 0


def test_after_dropout_a_zoom_can_only_narrow(clip):
    env = start(clip, "zoom", drop=True)
    assert env.step(zoom(2, 6))[0]["originals"] == ()
    assert [env.step(zoom(*s))[4]["error"] for s in [(5, 7), (2, 3)]] == ["video_dropped", None]


@pytest.mark.parametrize(("target", "overlap"), [(2, 0), (4, 0.85)])
def test_a_crop_of_a_zoomed_frame_earns_its_box_only_during_the_event(clip, target, overlap):
    boxed = replace(clip, evidence=replace(clip.evidence, boxes=(BOX,)))
    env = start(boxed, "zoom", "crop", zoom_frames=5)  # at 1, 3, 5, 7 and 9 seconds
    terms = reward(env, zoom(0, 10), CropImage(target, BOX))
    assert terms["observation"] == pytest.approx(0.4 * (0.3 + overlap) / 2)
    assert terms["penalty"] == 0
    assert env.episode.returned[-1].view.source.frame == 25 + 50 * (target - 2)


def test_a_crop_of_a_zoomed_frame_is_not_fined_on_a_row_without_boxes(clip):
    assert reward(start(clip, "zoom", "crop"), zoom(4, 6), CropImage(2, BOX))["penalty"] == 0


ALL = ["crop", "select", "rotate", "zoom"]


@settings(max_examples=30)
@given(st.data(), st.booleans())
def test_any_sixteen_calls_keep_ids_and_pixels_in_bounds(clip, data, drop):
    env = start(clip, *ALL, drop=drop, max_calls=16, pictures="views")
    for _ in range(16):
        name = data.draw(st.sampled_from(ALL))
        episode = env.episode
        calls = strategies.tool_calls(name, episode) | strategies.bad_calls(name, episode)
        env.step(Move("", data.draw(calls)))
    assert [p.id for p in env.episode.returned] == list(range(2, env.episode.next_id))
    for picture in env.episode.returned:
        x1, y1, x2, y2 = picture.view.pixel_box
        assert 0 <= x1 < x2 <= 64 and 0 <= y1 < y2 <= 32 and 1 <= picture.root <= 4
    assert 0 <= reward(env)["observation"] <= Settings().observation_weight
