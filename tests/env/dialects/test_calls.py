"""Calls in XML and JSON, near misses, boxes in pixels, and thoughts."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reframe_env import Answer, Call, CropImage, InputError, ReframeEnv, Reply, Settings
from reframe_env.dialects.forgiving import find_call
from reframe_env.dialects.registry import load_dialect
from reframe_env.dialects.syntax import JSON, XML
from tests.transcripts import boxes_of, grey_sample, tool_call

ARGUMENTS = {"target_image": 1, "bbox_2d": [100, 200, 400, 500]}
CALL = Call("crop", ARGUMENTS)
BOX_PX = (200, 300, 800, 750)
BODY = json.dumps({"name": "crop", "arguments": ARGUMENTS})
ELEMENTS = "<parameter=target_image>1</parameter><parameter=bbox_2d>{}</parameter>"


def start(sample=None, **settings):
    env = ReframeEnv([sample or grey_sample()], pictures="views", **settings)
    env.reset(seed=0)
    return env


def tagged(body):
    return f"<tool_call>\n{body}\n</tool_call>"


def xml_with_box(box):
    return tagged(f"<function=crop>{ELEMENTS.format(box)}</function>")


@pytest.mark.parametrize(("dialect", "own", "other"), [("qwen", XML, JSON), ("hermes", JSON, XML)])
def test_a_dialect_teaches_writes_and_reads_its_own_layout_alone(dialect, own, other):
    env = start(dialect=dialect)
    spoken = load_dialect(env.episode.settings)
    system = spoken.conversation(env.episode, ())[0].text
    assert own.guide.mark in system
    assert other.guide.mark not in system
    assert spoken.write(CALL, env.episode) == own.write(CALL)
    assert not spoken.rival

    env.step("Closer. " + own.write(CALL))
    assert boxes_of(env.episode.attempts[-1]) == [BOX_PX]
    *_, info = env.step(other.write(CALL))
    assert "unexecuted_tool_call" in info["faults"]


def test_prompts_that_teach_the_other_layout_are_refused(tmp_path):
    path = tmp_path / "prompts.yaml"
    path.write_text(json.dumps(dict(load_dialect(Settings()).prompts)))
    with pytest.raises(InputError, match="layout that the hermes dialect does not read"):
        start(dialect="hermes", prompts=str(path))


NEAR_MISSES = [
    tagged(BODY),
    XML.write(CALL),
    f"<tool_call>{BODY}",
    f"I will look.\n```json\n{BODY}\n```",
    tagged(f"```json\n{BODY}\n```"),
    tagged(f"[{BODY}]"),
    tagged(BODY[:-1]),
    tagged(BODY + "}"),
    tagged(BODY.replace('"', "'").replace("[", "(").replace("]", ",)")),
    tagged(BODY.replace('"arguments"', "parameters").replace("crop", "functions.Crop")),
    tagged(json.dumps({"name": "crop", "arguments": json.dumps(ARGUMENTS)})),
    tagged(json.dumps({"name": "crop", **ARGUMENTS})),
    tagged(f'{{"type": "function", "function": {BODY}}}'),
    tagged(f"<function=crop>{json.dumps(ARGUMENTS)}</function>"),
    tool_call("crop", target_image="1", bbox_2d="[100, 200, 400, 500]"),
    tool_call("crop", target_image=1.0, bbox_2d=[[100.2, "200", 399.9, 500]]),
    tool_call("crop", target_image=1, bboxes_2d=[100, 200, 400, 500]),
    XML.write(CALL).removeprefix("<tool_call>"),
    XML.write(CALL).removesuffix("</tool_call>"),
    XML.write(CALL).replace("</parameter>", ""),
    XML.write(CALL).replace("</function>", ""),
    XML.write(CALL).replace("function=crop", 'function name="crop"'),
    xml_with_box("100, 200, 400, 500"),
    xml_with_box("(100, 200, 400, 500)"),
]


@pytest.mark.parametrize("dialect", ["qwen", "hermes"])
def test_forgiving_calls_runs_every_near_miss_as_the_sound_call(dialect):
    env = start(dialect=dialect, forgiving_calls=True)
    for turn in NEAR_MISSES:
        env.reset()
        env.step(turn)
        assert [boxes_of(attempt) for attempt in env.episode.attempts] == [[BOX_PX]], turn


@pytest.mark.parametrize(
    "turn",
    [
        Reply(f"<tool_call>{BODY[:-4]}", "length"),
        f"I could send {BODY}, but it is plain. \\boxed{{B}}",
        'The badge reads {"name": "Ada"}.',
    ],
)
def test_forgiving_calls_makes_no_call_of_a_cut_turn_or_an_answer(turn):
    env = start(forgiving_calls=True)
    env.step(turn)
    assert env.episode.done
    assert not env.episode.attempts


@pytest.mark.parametrize("box", ["100 200 400 500", "[400, 200, 100, 500]", "[100, 200, 400]"])
def test_forgiving_calls_guesses_no_value(box):
    *_, info = start(forgiving_calls=True).step(xml_with_box(box))
    assert info["error"] == "bad_boxes"


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        ({"type": "string"}, "007", "007"),
        ({"type": "string"}, "12.50", "12.50"),
        ({"type": "string"}, "[1]", "[1]"),
        ({"type": "string"}, "null", "null"),
        ({"type": "string"}, '"a b"', "a b"),
        ({"anyOf": [{"type": "string"}, {"type": "null"}]}, "null", None),
        ({"anyOf": [{"type": "string"}, {"type": "null"}]}, "true", "true"),
        ({"type": "number"}, "12.50", 12.5),
        ({"type": "boolean"}, "true", True),
    ],
)
def test_the_schema_says_which_xml_values_are_text(schema, text, value):
    block = tagged(f"<function=find>\n<parameter=word>\n{text}\n</parameter>\n</function>")
    parameters = {"find": {"word": schema}}
    assert XML.parse(block, parameters).arguments == {"word": value}
    assert find_call(block, "stop", parameters)[1].arguments == {"word": value}


@given(st.text() | st.sampled_from(["</parameter>", "</tool_call>", " 1 ", "[" * 300]))
def test_any_text_argument_survives_writing_and_reading(word):
    call = Call("find", {"word": word})
    for syntax in (XML, JSON):
        text = syntax.write(call)
        assert syntax.parse(text[slice(*syntax.find(text))], {}) == call


IN_PIXELS = {"dialect": "hermes", "box_units": "pixels", "pixels_per_token": 28}


def test_boxes_in_pixels_are_those_of_the_picture_as_shown():
    env = start(grey_sample((2800, 1400)), image_tokens=200, **IN_PIXELS)
    assert env.episode.originals[0].size == (560, 280)
    obs, *_ = env.step(tool_call("crop", target_image=1, bbox_2d=[280, 140, 900, 280]))
    assert boxes_of(env.episode.attempts[-1]) == [(1400, 700, 2800, 1400)]
    assert obs["returned"][0].size == (1400, 700)
    env.step(tool_call("crop", target_image=2, bboxes_2d=[[0, 0, 700, 350]]))
    assert boxes_of(env.episode.attempts[-1]) == [(1400, 700, 2100, 1050)]


def test_a_model_that_counts_in_pixels_is_never_told_of_thousandths():
    env = start(**IN_PIXELS)
    turns = [tool_call("crop", target_image=1, bbox_2d=box) for box in ([5], [0, 0, 994, 756])]
    said = [env.step(turn)[0]["feedback"] for turn in turns]
    system = load_dialect(env.episode.settings).conversation(env.episode, ())[0].text
    assert "pixels" in system
    assert "pixels" in said[0]
    assert not any("1000" in text or "500" in text for text in (system, *said))


def test_scripted_and_injected_calls_are_spelled_in_pixels_and_run_in_thousandths():
    env = start(grey_sample((2800, 1400)), image_tokens=200, **IN_PIXELS)
    dialect = load_dialect(env.episode.settings)
    spelled = tool_call("crop", target_image=1, bbox_2d=[56, 56, 224, 140])
    repair = dialect.repair("Hm.", CALL, env.episode)
    typed = dialect.read(CropImage(1, ARGUMENTS["bbox_2d"]), env.episode)
    assert (repair.injected, repair.call) == (spelled, CALL)
    assert (typed.text, typed.call) == (spelled, CALL)
    assert dialect.read(spelled, env.episode).call == CALL


def test_a_thought_holds_neither_the_call_nor_the_answer():
    drafted = XML.write(Call("crop", ARGUMENTS | {"bbox_2d": [0, 0, 10, 10]}))
    env = start(thinking=True)
    env.step(f"Maybe {drafted}? No.\n</think>\n\n{XML.write(CALL)}")
    assert boxes_of(env.episode.attempts[-1]) == [BOX_PX]
    last = "Perhaps \\boxed{A}. No.\n</think>\n\n\\boxed{B}"
    *_, info = env.step(last)
    assert (info["prediction"], info["faults"]) == ("B", ())
    assert start().step(last)[-1]["faults"] == ("boxed_count",)
    assert start(thinking=True).step(Reply("Perhaps \\boxed{B}", "length"))[-1]["prediction"] == ""


def test_turns_that_we_write_close_the_thought_that_the_prompt_opened():
    dialect = load_dialect(Settings(thinking=True))
    assert dialect.stop == ()
    assert dialect.read(dialect.write(Answer("B"))).answer == "B"
    for turn in ("Hm.", "Hm.\n</think>\n\nSo:", f"<think>{XML.write(CALL)}"):
        text = dialect.inject(turn, CALL).move.text
        assert text.count("</think>") == 1
        assert dialect.read(text).call == CALL


@pytest.mark.parametrize("text", [r"\boxed{", r"a \frac{1}{2}", r"\text{cat}", r"\right]"])
def test_a_backslash_that_yaml_has_eaten_is_refused(tmp_path, text):
    path = tmp_path / "mine.yaml"
    path.write_text(f'answer_start: "{text}"')
    with pytest.raises(InputError, match=r"mine\.yaml: line 1"):
        start(prompts=str(path))
    path.write_text(f"answer_start: '{text}'")
    assert load_dialect(Settings(prompts=str(path))).prompts["answer_start"] == text
