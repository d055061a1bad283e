"""JSON calls, boxes in pixels and thinking, in whole episodes and with the real chat templates."""

import pytest

from reframe_agents import Mark, OraclePolicy, Rollouts, evaluate, load_model
from reframe_algos import OgMopd
from reframe_env import EpisodeSpec
from tests.helpers import IMAGES, SMALL, Script


def texts(model, turn):
    runs = [segment for segment in turn.context if isinstance(segment, tuple)]
    return "".join(model.chat.text.decode(run) for run in runs)


def oracle_turns(model):
    rollouts = Rollouts(OraclePolicy(), model.settings, chat=model.chat)
    (trajectory,) = rollouts.play([EpisodeSpec(IMAGES[0])])
    assert trajectory.outcome.answer == 1
    return trajectory.turns


@pytest.mark.parametrize("dialect", ["qwen", "hermes"])
def test_a_template_explains_the_tools_only_in_the_layout_that_is_read(
    checkpoints, family, dialect
):
    model = load_model(checkpoints[family], SMALL.replace(dialect=dialect, prompts="default"))
    prompt = texts(model, oracle_turns(model)[0])
    own_layout = (family, dialect) in (("qwen3_5", "qwen"), ("qwen3_vl", "hermes"))
    assert ("<tools>" in prompt) == own_layout
    assert ("These tools are available" in prompt) != own_layout
    assert ("<function=" in prompt) == (dialect == "qwen")


def test_with_thinking_every_turn_opens_a_thought_and_earlier_ones_are_closed(checkpoints):
    model = load_model(checkpoints["qwen3_5"], SMALL.replace(thinking=True))
    first, second = (texts(model, turn) for turn in oracle_turns(model))
    assert first.endswith("assistant\n<think>\n")
    assert second.startswith(first + "\n</think>\n\n<tool_call>")
    assert second.endswith("assistant\n<think>\n")


@pytest.mark.parametrize("changes", [{}, {"box_units": "pixels"}, {"thinking": True}])
def test_the_oracle_fetches_the_evidence_in_every_spelling(changes):
    settings = SMALL.replace(dialect="hermes", **changes)
    scores = evaluate(OraclePolicy(), IMAGES[:6], settings=settings, dependence=True)
    assert (scores["accuracy"], scores["failed_call_rate"], scores["hold_rate"]) == (100, 0, 100)
    assert "unreadable_rate" not in scores


def test_the_gate_teaches_a_call_in_the_models_own_pixels(checkpoints):
    model = load_model(checkpoints["qwen3_vl"], SMALL.replace(dialect="hermes", box_units="pixels"))
    spec = EpisodeSpec(IMAGES[0])
    policy = Script([(spec, ["\\boxed{A}"] * 2)], model.chat)
    gate = OgMopd(teachers={"image": "a", "video": "b"}).intervene
    (trajectory,) = Rollouts(policy, model.settings).play([spec], intervene=gate)
    turn = trajectory.turns[0]
    taught = [
        token for token, mark in zip(turn.ids, turn.marks, strict=True) if mark == Mark.INJECTED
    ]
    side_px = trajectory.episode.originals[0].size[0]
    box = [round(value * side_px / 1000) for value in IMAGES[0].evidence.boxes[0]]
    assert f'"bbox_2d": {box}' in model.chat.text.decode(taught)
    assert trajectory.outcome.iou == 1
