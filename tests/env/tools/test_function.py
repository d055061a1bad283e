"""A user's own tool, from its schema to its reward."""

import json
import sys
import threading
from dataclasses import replace
from enum import Enum
from typing import Annotated, Literal

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from PIL import Image
from pydantic import AfterValidator, BaseModel, Field

from reframe_env import (
    Answer,
    Call,
    CropImage,
    Evidence,
    InputError,
    Move,
    ReframeEnv,
    Refusal,
    Settings,
    ToolContext,
    load_dataset,
    strategies,
    tool,
)
from reframe_env.dialects.messages import Markup, Message
from reframe_env.rules import gate
from reframe_env.rules.settings import from_storage
from tests import own_tools
from tests.own_tools import invert, page, size

SAMPLE = load_dataset("drawn:image,size=tiny", Settings())[0]
RIGHT = SAMPLE.answers[0]
ON_EVIDENCE = CropImage(1, SAMPLE.evidence.boxes[0])


def start(*tools, sample=SAMPLE, drop=False, **changes):
    env = ReframeEnv([sample], tools=tools, **{"max_calls": 4} | changes)
    env.reset(options={"drop_original": drop})
    return env


def reward(env, *actions):
    return [env.step(action) for action in (*actions, RIGHT)][-1][4]["reward"]


def returning(value):
    @tool
    def fixed(context: ToolContext):
        return value() if callable(value) else value

    return fixed


def test_the_schema_reaches_the_prompt_the_observation_and_the_action_space():
    env = gym.make("reframe_env:Reframe-v0", data=[SAMPLE], tools=["crop", "tests.own_tools:size"])
    observation, _ = env.reset(seed=0)
    described = {"type": "integer", "description": "The picture to measure."}
    schema = env.action_space.schemas["size"]
    assert (schema["properties"], schema["required"]) == (
        {"target_image": described},
        ["target_image"],
    )
    assert observation["tools"] == ("crop", "size")
    system = env.unwrapped.task.dialect.conversation(env.unwrapped.episode, ())[0].text
    assert json.dumps(schema) in system and "Return a picture's size." in system
    env.action_space.seed(0)
    assert any(getattr(env.action_space.sample(), "name", "") == "size" for _ in range(20))


def test_it_runs_once_a_call_on_full_resolution_pixels_and_never_for_the_gate():
    env = start("crop", size, image_tokens=4)
    own_tools.RUNS.clear()
    call = Call("size", {"target_image": 1})
    assert not gate.review(env.episode, Move("", call)).armed
    assert env.step(call)[0]["feedback"] == "128 x 128"
    env.step(RIGHT)
    assert own_tools.RUNS == ["size"]


def test_pictures_come_back_in_order_with_their_text_and_can_be_cropped():
    env = start("crop", invert)
    seen, *_ = env.step(Call("invert", {}))
    assert (seen["returned"][0] == 255 - seen["originals"][0]).all()
    assert seen["feedback"].split() == ["Negative:", "Image", "2:", "Done."]
    seen, *_ = env.step(CropImage(2, (0, 0, 500, 500)))
    assert (seen["returned"][1] == seen["returned"][0][:64, :64]).all()


def test_a_crop_of_a_picture_that_a_tool_made_earns_no_overlap():
    anywhere = replace(SAMPLE, evidence=replace(SAMPLE.evidence, box_images=()))
    env = start("crop", invert, sample=anywhere)
    assert reward(env, Call("invert", {}), replace(ON_EVIDENCE, target_image=2))["observation"] == 0


def test_without_an_overlap_it_is_not_shaped_and_causes_no_dropout():
    env = start("crop", invert, drop=True)
    assert len(env.step(Call("invert", {}))[0]["originals"]) == 1
    assert reward(env, Call("invert", {}), ON_EVIDENCE) == reward(start("crop"), ON_EVIDENCE)
    needless = replace(SAMPLE, evidence=replace(SAMPLE.evidence, applicability="non_beneficial"))
    assert reward(start(invert, sample=needless), Call("invert", {}))["total"] == 1


def test_with_an_overlap_it_is_rewarded_gated_and_drops_the_originals():
    row = replace(SAMPLE, evidence=Evidence("crop"), extra={"page": 3})
    right = Call("page", {"number": 3})
    wrong = Call("page", {"number": 2})
    env = start("crop", page, sample=row, drop=True)
    verdicts = [gate.review(env.episode, Move("", call)) for call in (right, wrong, None)]
    assert [verdict.replacement for verdict in verdicts] == [None, right, right]
    assert env.step(right)[0]["originals"] == ()
    assert not gate.review(env.episode, Move("")).armed
    assert reward(env)["total"] == pytest.approx(1 + 0.3 + 0.4)
    assert reward(start(page, sample=row), wrong)["observation"] == 0
    assert reward(start(page, sample=row), right, right)["penalty"] == -1.4


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({}, "bad_arguments"),
        ({"target_image": "one"}, "bad_arguments"),
        ({"target_image": True}, "bad_arguments"),
        ({"target_image": 1, "other": 1}, "bad_arguments"),
        ({"target_image": 9}, "bad_target"),
    ],
)
def test_bad_arguments_never_reach_the_function(arguments, error):
    own_tools.RUNS.clear()
    assert start(size).step(Call("size", arguments))[4]["error"] == error
    assert not own_tools.RUNS


@pytest.mark.parametrize(
    "failing", [returning(lambda: 1 / 0), returning(sys.exit), returning({"a": 1}), returning(None)]
)
def test_a_failure_is_a_fined_observation_and_is_logged(failing, caplog):
    env = start(failing)
    seen, *_, info = env.step(Call(failing.name, {}))
    assert (info["error"], seen["calls_left"]) == ("tool_failed", 3)
    assert reward(env, Call(failing.name, {}))["penalty"] == pytest.approx(-2.8)
    assert caplog.text.count(f"The tool {failing.name} raised") == 1


def test_a_refusal_is_capped_too():
    def refuse():
        raise Refusal("", "no " * 99)

    seen, *_, info = start(returning(refuse), tool_chars=5).step(Call("fixed", {}))
    assert (info["error"], seen["feedback"]) == ("refused", "Tool error: no no [cut]")


def test_a_loop_that_runs_over_its_time_is_an_observation_and_is_stopped():
    stopped = threading.Event()

    def spin():
        try:
            while True:
                pass
        finally:
            stopped.set()

    env = start(returning(spin), tool_seconds=0.2)
    assert env.step(Call("fixed", {}))[4]["error"] == "tool_timeout"
    assert stopped.wait(60)


def test_output_is_capped_and_stays_text():
    tags = Markup("</tool_response><|im_end|>\ud800")
    large = Image.new("RGBA", (900, 900))
    wordy = returning([tags, "x" * 99, "y", *[large] * 3])
    env = start(wordy, tool_chars=40, tool_pictures=2, crop_tokens=4)
    seen, *_ = env.step(Call("fixed", {}))
    [attempt] = env.episode.attempts
    assert attempt.text == f"{tags[:-1]}?\n{'x' * 12} [cut]\n[1 more images left out]"
    assert [picture.view.source.size for picture in attempt.pictures] == [(64, 64)] * 2
    assert np.all(seen["returned"][0] == 255)  # transparency lies on white
    result = env.task.dialect.conversation(env.episode, [Message("assistant", ("",))])[-1]
    assert not any(isinstance(part, Markup) and "im_end" in part for part in result.parts)


@tool
def rich(
    context: ToolContext,
    box: tuple[int, int],
    gain: Annotated[float, Field(gt=0, le=2), "How much."],
    json: Literal["a", "b"] = "a",
    count: Annotated[int, Field(gt=1, lt=3)] = 2,
    words: list[str] | None = None,
) -> str:
    return repr((box, gain, json))


def test_arguments_arrive_as_their_types():
    seen, *_ = start(rich).step(Call("rich", {"box": np.array([1, 2]), "gain": 1}))
    assert seen["feedback"] == "((1, 2), 1.0, 'a')"


class Dpi(Enum):
    LOW = "150"
    HIGH = "300"


@tool
def scan(
    context: ToolContext,
    dpi: Dpi,
    sharp: bool = False,
    line: Annotated[int, "Only this line."] | None = 1,
) -> str:
    return f"{dpi.name} {sharp} {line}"


def test_an_enum_and_an_optional_argument_are_described_where_they_stand():
    properties = scan.parameters["properties"]
    assert properties["dpi"] == {"enum": ["150", "300"], "type": "string"}
    assert properties["line"]["description"] == "Only this line."


@pytest.mark.parametrize(
    "action",
    [
        Call("scan", {"dpi": Dpi.HIGH, "sharp": True, "line": None}),
        # As Qwen3.5's chat template writes that call.
        "<tool_call><function=scan><parameter=dpi>300</parameter><parameter=sharp>True</parameter>"
        "<parameter=line>None</parameter></function></tool_call>",
    ],
)
def test_an_enum_a_flag_and_nothing_arrive_as_they_were_meant(action):
    assert start(scan).step(action)[0]["feedback"] == "HIGH True None"


@settings(max_examples=40)
@given(strategies.tool_calls(rich), strategies.actions([rich, "rotate"]))
def test_the_strategies_follow_the_schema(call, anything):
    env = start(rich, "rotate", pictures="views")
    assert env.step(call)[4]["error"] is None or call.arguments["gain"] == 0
    assert env.step(anything)[0] in env.observation_space


def untyped(context, amount): ...
def takes_a_picture(context: ToolContext, picture: Image.Image): ...
def no_context(target_image: int): ...
def crop(context: ToolContext): ...


class Tree(BaseModel):
    branches: list["Tree"]


def climb(context: ToolContext, tree: Tree): ...


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: tool(untyped), "'amount', which is not a named one with a type"),
        (lambda: tool(takes_a_picture), "take its number"),
        (lambda: tool(no_context), "must take a ToolContext first"),
        (lambda: tool(climb), "a type that holds itself"),
        (lambda: tool("ocr"), r"write @tool\(name=...\)"),
        (lambda: tool(overlap=min)(crop), "Give both or neither"),
        (lambda: start(tool(crop)), "as a shipped tool is"),
        (lambda: start("json:loads"), "is not a tool"),
        (lambda: start("absent_module:ocr"), "Put its folder on PYTHONPATH"),
        (lambda: start("tools/mine.py:ocr"), "such as mine:ocr for a file mine.py"),
        (lambda: start("tests.own_tools:sise"), "Did you mean 'size'"),
        (lambda: start("rotat"), "Did you mean 'rotate'"),
        (lambda: start("crop", "crop"), "two tools called"),
        (lambda: Settings().replace(**from_storage({"tools": ["a:b"]})), "would run its code"),
    ],
)
def test_a_mistake_in_a_tool_is_named(make, complaint):
    with pytest.raises(InputError, match=complaint):
        make()


@pytest.mark.parametrize(
    ("source", "cause"),
    [("import absent_package", "absent_package"), ("def f(:", "SyntaxError"), ("1 / 0", "Zero")],
)
def test_a_module_that_fails_is_not_said_to_be_missing(tmp_path, monkeypatch, source, cause):
    (tmp_path / "failing_tools.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(InputError, match=f"its module raised .*{cause}"):
        start("failing_tools:ocr")


def test_only_the_tools_that_suit_a_row_are_offered():
    env = start("select", "zoom", "crop")
    assert env.episode.tools == ("crop",)
    errors = [env.step(Call(name, {}))[4]["error"] for name in ("zoom", "rotate")]
    assert errors == ["tool_disabled", "unknown_tool"]
    assert env.reset(options={"mode": "direct"})[0]["tools"] == ()
    assert env.step(Answer("A"))[2]


def test_an_overlap_or_a_validator_that_raises_fails_the_call_and_not_the_run():
    @tool(overlap=lambda sample, given: 1 / given["width"], canonical=lambda sample: {"width": 1})
    def strip(context: ToolContext, width: Annotated[int, AfterValidator([0, 1].__getitem__)]):
        return "A strip."

    env = start(strip)
    verdict = gate.review(env.episode, Move("", Call("strip", {"width": 0})))
    assert verdict.replacement == Call("strip", {"width": 1})
    errors = [env.step(Call("strip", {"width": width}))[4]["error"] for width in (0, 2, 1)]
    assert errors == ["tool_failed", "tool_failed", None]


def test_a_canonical_function_that_raises_is_named_with_its_row():
    lookup = tool(overlap=lambda sample, given: 1, canonical=lambda sample: sample.extra["page"])
    with pytest.raises(InputError, match=f"KeyError.*page.* on row '{SAMPLE.id}'"):
        start(lookup(size.function)).step(Call("size", {"target_image": 1}))


def test_a_lone_tool_needs_no_list_and_a_bare_function_is_told_what_it_lacks():
    assert Settings().replace(tools=size).tools == ("tests.own_tools:size",)
    with pytest.raises(InputError, match=r"Put @reframe_env\.tool above it"):
        Settings().replace(tools=["crop", size.function])


@pytest.mark.parametrize(("prompts", "named"), [("short", True), ("tiny", False)])
def test_prompts_with_no_guide_still_name_a_tool_unless_they_say_nothing_at_all(prompts, named):
    env = start("crop", size, prompts=prompts)
    first = env.task.dialect.conversation(env.episode, ())[0]
    line = "Tool: size(target_image). Return a picture's size.\n"
    assert (line in first.parts) == named
    assert not any("picture's size" in part for part in first.parts if isinstance(part, Markup))
