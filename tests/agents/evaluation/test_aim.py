from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from reframe_agents import evaluate
from reframe_agents.evaluation.aim import Aim, fixed_views
from reframe_env.rules.sample import frame_evidence
from tests.helpers import SMALL, VIDEOS, crop, select
from tests.transcripts import Saying

PAGE = Image.new("RGB", (1000, 1000))


def row(*boxes, question="Where?", **more):
    return {"question": question, "answer": "x", "image": PAGE, "boxes_px": list(boxes), **more}


def calling(*calls):
    turns = [*calls, "\\boxed{x}"]
    return Saying(lambda context: turns[len(context.episode.attempts)])


@pytest.mark.parametrize(
    ("calls", "held"),
    [
        ([crop(100, 100, 300, 190), crop(500, 500, 600, 600)], 100),  # nine tenths of the first
        ([crop(100, 100, 300, 189), crop(500, 500, 600, 600)], 0),
        ([crop(100, 100, 300, 200)], 0),
        ([crop(50, 50, 650, 650)], 100),
        ([], 0),
    ],
)
def test_each_tight_box_must_lie_nine_tenths_in_some_view(calls, held):
    rows = [row([100, 100, 300, 200], [500, 500, 600, 600]), row()]
    assert evaluate(calling(*calls), rows)["hold_rate"] == held


def test_a_crop_of_another_image_holds_nothing():
    rows = [row([100, 100, 200, 200], image=None, images=[PAGE, PAGE], box_images=[2])]
    rates = [evaluate(calling(crop(0, 0, 300, 300, target=n)), rows)["hold_rate"] for n in (1, 2)]
    assert rates == [0, 100]


def test_rows_without_evidence_have_no_rate():
    scores = evaluate(calling(crop(0, 0, 300, 300)), [row()])
    assert (scores["hold_rate"], scores["fixed_hold_rate"], scores["aim_gain"]) == (None,) * 3


def test_a_policy_that_aims_beats_the_fixed_crop_of_each_question():
    def aim(context):
        if context.episode.attempts:
            return "\\boxed{x}"
        _, top, _, _ = context.episode.sample.evidence.original_boxes[0]
        return crop(0, top - 50, 1000, top + 150)

    tops = {"Date?": (100, 150, 250, 700), "Total?": (400, 800, 820, 840)}
    rows = [row([0, y, 500, y + 20], question=text) for text, ys in tops.items() for y in ys]
    scores = evaluate(Saying(aim), rows)
    assert (scores["hold_rate"], scores["fixed_hold_rate"], scores["aim_gain"]) == (100, 75, 25)
    assert [view["box"] for view in scores["fixed_views"]] == [
        [0, 68, 1000, 268],
        [0, 658, 1000, 858],
    ]


def test_frames_are_held_likewise_beside_the_best_run_of_as_many():
    count = len(VIDEOS[0].sources)
    samples = [
        replace(VIDEOS[0], evidence=frame_evidence(frames, count, SMALL))
        for frames in ([1, 2], [2, 3], [5], [5, 6], [6])
    ]
    scores = evaluate(calling(select(1, 2)), samples, settings=SMALL)
    assert (scores["hold_rate"], scores["fixed_hold_rate"]) == (20, 60)
    assert scores["fixed_views"][0]["frames"] == [5, 6]


@st.composite
def boxes(draw):
    left, top = draw(st.tuples(st.integers(0, 400), st.integers(0, 400)))
    width, height = draw(st.tuples(st.integers(1, 600), st.integers(1, 600)))
    return left, top, left + width, top + height


@settings(max_examples=15)
@given(
    rows=st.lists(st.lists(boxes(), min_size=1, max_size=2), min_size=1, max_size=6),
    size=st.tuples(st.integers(300, 700), st.integers(300, 700)),
)
def test_no_crop_of_that_size_holds_more_rows_than_the_fixed_one(rows, size):
    lefts = np.arange(1001 - size[0])[:, None]
    tops = np.arange(1001 - size[1])[None]

    def covered(box):
        x1, y1, x2, y2 = box
        width = (np.minimum(lefts + size[0], x2) - np.maximum(lefts, x1)).clip(0)
        height = (np.minimum(tops + size[1], y2) - np.maximum(tops, y1)).clip(0)
        return 10 * width * height >= 9 * (x2 - x1) * (y2 - y1)

    counts = sum(np.all([covered(box) for box in own], axis=0) for own in rows)
    [view] = fixed_views({n: ("?", Aim(False, size, tuple(own))) for n, own in enumerate(rows)})
    assert sum(view.held.values()) == counts[view.where[:2]] == counts.max()
