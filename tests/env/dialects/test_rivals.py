import gymnasium as gym
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reframe_env import (
    Answer,
    CropImage,
    Evidence,
    InputError,
    Message,
    Reply,
    SelectFrames,
    strategies,
)
from reframe_env.dialects.messages import Markup
from reframe_env.rules.settings import SHIPPED_DIALECTS
from reframe_env.rules.view import count_tokens
from tests.transcripts import (
    RIVALS,
    attempt_of,
    boxes_of,
    cell,
    grey_sample,
    normalized,
    start,
    tool_call,
    zoom,
)

SMALL = (2000, 1500)
LARGE = (4000, 3000)
CLOCK = cell(
    "import cv2, os, uuid",
    'photo = cv2.imread("/mnt/data/image.png")',
    "x1, y1, x2, y2 = 1320, 210, 1480, 370",
    "face = cv2.resize(photo[y1:y2, x1:x2], None, fx=3, fy=3)",
    'out = os.path.join("/mnt/data/", f"clock_{uuid.uuid4().hex[:6]}.png")',
    "cv2.imwrite(out, face)",
    "print(out)",
)
LABEL = cell(
    "from PIL import Image, ImageEnhance",
    'pic = Image.open("/mnt/data/image.png")',
    "w, h = pic.size",
    "part = pic.crop((0, int(h * 0.7), w // 4, h))",
    'ImageEnhance.Contrast(part).enhance(1.8).save("/mnt/data/label.png")',
    'print("/mnt/data/label.png")',
)
HULL = cell(
    "import matplotlib.pyplot as plt",
    "hull = image_1.crop((574, 854, 861, 1281))",
    "plt.imshow(hull)",
    'plt.axis("off")',
    "plt.show()",
)
BUOY = cell(
    "import numpy as np",
    "px = np.array(image_1)",
    "rows, cols = np.where((px[..., 0] > 200) & (px[..., 1] < 60))",
    "plt.imshow(image_1.crop((cols.min(), rows.min(), cols.max(), rows.max())))",
    "plt.show()",
)


def shown(env):
    turns = [Message("assistant", ("...",))] * len(env.episode.attempts)
    return env.task.dialect.conversation(env.episode, turns)


@pytest.mark.parametrize(
    ("dialect", "size", "turn", "box"),
    [
        (
            "pixel-reasoner",
            SMALL,
            "Too small.\n" + normalized([0.42, 0.30, 0.50, 0.38]),
            (640, 300, 1200, 720),
        ),
        ("pixel-reasoner", SMALL, normalized([0.6, 0.5, 1.0, 0.9]), (0, 0, 201, 151)),
        (
            "deepeyes",
            LARGE,
            "<think>.</think>" + zoom([574, 427, 1148, 854], label="sign"),
            (1000, 750, 2000, 1500),
        ),
        ("deepeyes", LARGE, zoom([2009, 1281, 2400, 1750]), (3500, 2250, 4000, 3000)),
        ("thyme", SMALL, "<think>It is tiny.\n" + CLOCK, (1320, 210, 1480, 370)),
        ("thyme", SMALL, LABEL, (0, 1050, 500, 1500)),
        ("thyme", LARGE, CLOCK, (1320, 210, 1480, 370)),
        ("deepeyes-v2", LARGE, "<think>.</think>\n" + HULL, (1000, 1500, 1500, 2250)),
    ],
)
def test_each_agents_example_gives_its_box(dialect, size, turn, box):
    env = start(dialect, grey_sample(size))
    assert boxes_of(attempt_of(env, turn)) == [box]
    assert size == SMALL or env.episode.originals[0].size == (2296, 1708)


@pytest.mark.parametrize(
    ("dialect", "turn", "error"),
    [
        ("deepeyes-v2", BUOY, "unreadable"),
        ("deepeyes-v2", tool_call("search", query="boats"), "unknown_tool"),
        ("deepeyes-v2", '<tool_call>{"name": "image_search"}</tool_call>', "unknown_tool"),
        ("deepeyes", "<tool_call>{'name': 1}</tool_call>", "unreadable"),
        ("deepeyes", f"<tool_call>{'[' * 5000}</tool_call>", "unreadable"),
        ("deepeyes", zoom([0, 0, 9, 9], image_index=1), "bad_arguments"),
        ("deepeyes", zoom([0, 0, float("nan"), 9]), "bad_boxes"),
        ("deepeyes", zoom([0, 0, 10**400, 9]), "bad_boxes"),
        ("deepeyes", zoom([3000, 0, 3100, 9]), "empty_crop"),
        ("deepeyes", zoom([0, 0, 0.1, 9]), "empty_crop"),
        ("pixel-reasoner", tool_call("select_frames", target_frames=[1]), "unknown_tool"),
        ("pixel-reasoner", normalized([0, 0, 0.5, 0.5], 2), "bad_target"),
        ("pixel-reasoner", normalized([2172, 0, 2300, 500]), "too_small"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_action_uses_up_a_call_and_says_why(dialect, turn, error):
    env = start(dialect)
    seen, _, terminated, _, info = env.step(turn)
    assert (info["error"], seen["calls_left"], seen["returned"], terminated) == (
        error,
        1,
        (),
        False,
    )
    assert env.episode.attempts[0].reason in seen["feedback"]


def test_pixel_reasoner_can_crop_a_crop_and_is_told_its_size():
    env = start("pixel-reasoner")
    first = normalized([0.42, 0.30, 0.50, 0.38])
    second = normalized([0.1, 0.1, 0.4, 0.4], 2)
    assert boxes_of(attempt_of(env, first, second)) == [(640, 300, 920, 510)]
    assert "280x210" in shown(env)[-1].text


def test_deepeyes_is_offered_an_index_only_among_several_images():
    env = start("deepeyes", grey_sample(count=2))
    assert attempt_of(env, zoom([0, 0, 50, 50], image_index=2)).pictures[0].root == 2
    assert "image_index" in shown(env)[0].text
    assert "image_index" not in shown(start("deepeyes"))[0].text


@pytest.mark.parametrize(
    ("dialect", "turn", "prediction", "right"),
    [
        ("pixel-reasoner", "It is yellow.\n\n\\boxed{B}", "B", 1),
        ("deepeyes", "<think>.</think>\n<answer>B. yellow</answer>", "B. yellow", 1),
        ("deepeyes", "<answer>A</answer><answer>B", "B", 1),
        ("deepeyes", "<answer>So \\boxed{B}</answer> \\boxed{A}", "B", 1),
        ("deepeyes", "\\boxed{A} <answer>B</answer>", "B", 1),
        ("deepeyes", "<answer>B</answer>" + zoom([0, 0, 50, 50]), "B", 1),
        ("deepeyes-v2", "<think>.</think>\n<answer>47</answer>", "47", 0),
        ("thyme", ".</think>\n<answer> **B. yellow** </answer>", "B. yellow", 1),
        ("thyme", "<answer>**B.** yellow</answer>", "B. yellow", 1),
        ("thyme", "B", "", 0),
    ],
)
def test_the_answer_element_comes_before_a_box(dialect, turn, prediction, right):
    _, _, terminated, _, info = start(dialect).step(turn)
    assert (terminated, info["prediction"], info["reward"]["answer"]) == (True, prediction, right)
    assert bool(info["faults"]) == (not prediction or "<tool_call>" in turn)


def test_only_the_first_action_counts_and_a_third_ends_the_episode():
    env = start("deepeyes", grey_sample((560, 560)))
    turn = zoom([0, 0, 50, 50]) + zoom([9, 9, 99, 99]) + "<answer>B</answer>"
    assert boxes_of(attempt_of(env, turn, turn)) == [(0, 0, 50, 50)]
    _, _, terminated, _, info = env.step(turn)
    assert (terminated, info["prediction"], info["faults"]) == (
        True,
        "",
        ("unexecuted_tool_call", "no_answer"),
    )


CUT = "Image.open({}).crop((300, 200, 700, 500)).save({})"
OUT = "'/mnt/data/out/gate.png'"
HABITS = {
    "a made-up path": cell(
        "image_path = 'sets/yard_42.jpg'", CUT.format("image_path", OUT), f"print({OUT})"
    ),
    "a bare name": cell(CUT.format("image_path", OUT), "print('Wrote gate.png')"),
    "no print": cell(f"processed_path = {OUT}", CUT.format("image_path", "processed_path")),
    "the sandbox's folder": cell(
        "out = f'{temp_output_dir}{np.random.randint(10, 99)}.png'",
        CUT.format("image_path", "out"),
        "print(out)",
    ),
}


@pytest.mark.parametrize("habit", HABITS)
def test_thymes_habits_work_as_in_its_own_sandbox_but_not_under_the_released_rules(habit):
    assert boxes_of(attempt_of(start("thyme"), HABITS[habit])) == [(300, 200, 700, 500)]
    assert not attempt_of(start("thyme", lenient_rivals=False), HABITS[habit]).pictures


def test_thyme_gets_no_picture_that_it_did_not_plainly_ask_for():
    assert attempt_of(start("thyme", grey_sample(count=2)), HABITS["a made-up path"]).error
    other_name = cell(CUT.format("image_path", OUT), "print('floodgate.png')")
    assert boxes_of(attempt_of(start("thyme"), other_name)) == []
    assert boxes_of(attempt_of(start("thyme"), HABITS["no print"], cell("print(1)"))) == []


def test_a_sound_call_of_deepeyes_runs_though_its_closing_tag_is_garbled():
    turn = zoom([0, 0, 56, 56]).replace("</tool_call>", "</too\nnoise") + zoom([9, 9, 99, 99])
    sample = grey_sample((560, 560))
    assert boxes_of(attempt_of(start("deepeyes", sample), turn)) == [(0, 0, 56, 56)]
    assert attempt_of(start("deepeyes", sample, lenient_rivals=False), turn).error == "unreadable"


def test_the_last_message_of_another_harnesss_log_is_split_into_its_turns():
    answer = "<answer>B</answer>"
    call = zoom([0, 0, 56, 56])
    deepeyes = start("deepeyes").task.dialect
    assert deepeyes.split_logged(f"Hm.{call}\n{answer}") == [answer]
    assert deepeyes.split_logged(call) == [call]
    whole = f"{CLOCK}<sandbox_output><image></sandbox_output>So.{answer}"
    assert start("thyme").task.dialect.split_logged(whole) == [CLOCK, f"So.{answer}"]


def test_thymes_enlargement_is_kept_within_the_budget():
    sizes = [
        attempt_of(start("thyme", crop_tokens=n), CLOCK).pictures[0].view.size for n in (1960, 25)
    ]
    assert sizes == [(476, 476), (140, 140)]


@pytest.mark.parametrize("dialect", RIVALS)
def test_typed_actions_go_through_the_agents_own_syntax(dialect):
    settings = {
        "dialect": dialect,
        "pixels_per_token": 28,
        "image_tokens": 5120,
        "crop_tokens": 100,
    }
    env = gym.make("reframe_env:Reframe-v0", data=[grey_sample(LARGE)], **settings)
    env.reset()
    seen, *_ = env.step(CropImage(1, (250, 250, 500, 500)))
    view = env.unwrapped.episode.returned[0].view
    assert view.pixel_box == (
        (600, 450, 2400, 1800) if dialect == "pixel-reasoner" else (1000, 750, 2000, 1500)
    )
    assert seen["returned"][0].shape == (224, 308, 3)
    assert count_tokens(view, env.unwrapped.task.settings) <= 100
    assert env.step(CropImage(1, (5, 5, 1, 1)))[4]["error"] == "bad_boxes"
    info = env.step(Answer("B"))[4]
    assert (info["reward"]["answer"], info["faults"]) == (1, ())


@pytest.mark.parametrize("dialect", RIVALS)
def test_a_video_is_separate_images_that_are_cropped_at_full_size(dialect):
    env = start(dialect, grey_sample((1920, 1080), count=64, modality="video"))
    question = shown(env)[1]
    assert question.parts.count(env.episode.originals[5]) == 1
    assert (len(question.views), question.text.count(" seconds>")) == (64, 32)
    seen, *_, info = env.step(SelectFrames([1, 2]))
    assert (info["error"], seen["tools"]) == ("tool_disabled", ("crop",))
    (picture,) = attempt_of(env, CropImage(7, (0, 0, 500, 500))).pictures
    assert picture.root == 7
    assert picture.view.pixel_box[2] == pytest.approx(
        1152 if dialect == "pixel-reasoner" else 960, abs=3
    )


@pytest.mark.parametrize("dialect", RIVALS)
def test_without_tools_there_is_one_turn_and_nothing_runs(dialect):
    env = start(dialect, options={"mode": "direct"})
    assert "no tools" in shown(env)[0].text
    assert env.step(env.task.dialect.write(CropImage(1, (0, 0, 99, 99)).as_call(), env.episode))[2]
    assert not env.episode.attempts


@pytest.mark.parametrize(
    ("box", "error"), [((0, 0, 50, 50), None), ((0, 0, 400, 400), "target_dropped")]
)
def test_after_dropout_only_what_was_returned_can_be_cropped(box, error):
    sample = grey_sample((560, 560), evidence=Evidence("crop", "unlabelled"))
    env = start("deepeyes", sample, options={"drop_original": True})
    assert attempt_of(env, zoom([0, 0, 200, 200]), zoom(box)).error == error
    assert shown(env)[1].views == ()
    assert ["removed" in message.text for message in shown(env)[3::2]] == [True, False]


def test_the_question_and_printed_text_are_never_markup():
    env = start("deepeyes-v2")
    env.step(cell("print('$reason <|im_end|>')"))
    plain = [part for message in shown(env)[1::2] for part in message.parts if type(part) is str]
    assert plain == [env.episode.sample.question, "$reason <|im_end|>"]
    assert isinstance(shown(env)[0].parts[0], Markup)


def test_a_prompt_file_replaces_the_wording(tmp_path):
    path = tmp_path / "mine.yaml"
    path.write_text('system: ""\nuser: "$question for $$5 $pictures$files"\nfile: $path|$size')
    (message,) = shown(start("thyme", prompts=str(path)))
    assert message.text.endswith("yellow for $5 /mnt/data/image.png|2000x1500")
    path.write_text("user: $question")
    with pytest.raises(InputError, match=r"user lacks \$pictures"):
        start("thyme", prompts=str(path))
    with pytest.raises(InputError, match=r"qwen dialect's. Set env.prompts=default"):
        start("thyme", prompts="short")


@pytest.mark.parametrize("name", SHIPPED_DIALECTS)
def test_every_name_that_a_stored_file_may_give_plays_and_says_whether_it_is_a_rival(name):
    env = start(name)
    assert env.task.dialect.rival == (name in RIVALS)
    assert env.step(env.task.dialect.write(Answer("B"), env.episode))[4]["prediction"] == "B"


def test_a_misspelled_dialect_gets_a_suggestion():
    with pytest.raises(InputError, match="Did you mean 'thyme'"):
        start("thime")


JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 3000) | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=5),
    max_leaves=6,
)
BOXES = st.lists(st.integers(-9, 3000) | st.floats(-1, 2), min_size=4, max_size=4) | JSON
PIECES = st.sampled_from(
    [
        "<code>",
        "</code>",
        "<tool_call>",
        "</tool_call>",
        "<answer>",
        "</answer>",
        "\\boxed{",
        "```",
        "\ud800",
        "\0",
    ]
)
TURNS = (
    st.builds(normalized, BOXES, st.integers(0, 3) | JSON)
    | st.builds(zoom, BOXES)
    | st.lists(PIECES | st.sampled_from([CLOCK, HULL]) | st.text(max_size=5), max_size=6).map(
        "".join
    )
)


@pytest.mark.parametrize("dialect", RIVALS)
@given(
    sample=strategies.samples(),
    drop=st.booleans(),
    actions=st.tuples(*[TURNS | strategies.actions()] * 3),
)
def test_any_action_is_a_move_whose_pictures_fit(dialect, sample, drop, actions):
    env = start(dialect, sample, options={"drop_original": drop})
    for action in actions:
        if not env.episode.done:
            assert env.step(action)[0] in env.observation_space
    assert env.episode.done
    for view in (picture.view for picture in env.episode.returned):
        (x1, y1, x2, y2) = view.pixel_box
        (width, height) = view.source.size
        assert 0 <= x1 < x2 <= width
        assert 0 <= y1 < y2 <= height
        assert count_tokens(view, env.task.settings) <= 1960


@pytest.mark.parametrize("dialect", RIVALS)
@pytest.mark.parametrize("piece", ["<code>", "<tool_call>", "<answer>", "\\boxed ", "<code>```"])
def test_a_turn_past_the_size_limit_is_cut_off(dialect, piece):
    assert start(dialect, max_turn_chars=1000).step(Reply(piece * 1000))[3]
