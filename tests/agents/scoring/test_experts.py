"""Qwen's mixture-of-experts classes on the fast path, against their own forward passes."""

import shutil

import pytest
import torch

from reframe_agents import Mark, Reply, Rollouts, Turn
from reframe_agents.engines.transformers_engine import TransformersPolicy
from reframe_agents.models.loading import Lora
from reframe_agents.scoring.scorer import Scorer, stock_logprobs
from reframe_env import EpisodeSpec
from tests.agents.engines.forced_calls import call_twice, specs
from tests.agents.models.saved import disturb, load
from tests.agents.scoring.parity import PLAIN, TREE, assert_tree_is_plain
from tests.checkpoints import write_qwen
from tests.helpers import IMAGES, crop, play, turns_of

LAYERS = {
    "qwen3_5_moe": {"layer_types": ["linear_attention"] * 2 + ["full_attention"]},
    "qwen3_vl_moe": {},
}


@pytest.fixture(scope="module", params=LAYERS)
def folder(request, tmp_path_factory):
    return write_qwen(tmp_path_factory.mktemp("experts"), request.param, **LAYERS[request.param])


@pytest.fixture(scope="module", params=[None, Lora(rank=2)], ids=["full", "lora"])
def model(request, folder):
    model = load(folder, train=True, lora=request.param)
    disturb(model.network, std=0.05)
    assert model.adapter.fast
    assert any(".experts." in name for name in model.trained_parameters())
    return model


def test_a_model_that_the_first_release_trained_keeps_its_layout(folder, tmp_path):
    trained = shutil.copytree(folder, tmp_path / "model")
    (trained / "reframe.json").write_text('{"version": 1, "env": {}}')
    assert not load(trained).adapter.fast


def test_the_tree_gives_the_scores_and_gradients_of_rows(model):
    plays = [
        (EpisodeSpec(IMAGES[0], drop_original=drop), [crop(0, 0, side, 500), "\\boxed{B}"])
        for drop, side in ((False, 500), (False, 400), (True, 500))
    ]
    turns = turns_of(play(model, plays))
    assert_tree_is_plain(model, turns, Scorer(checkpointing=True))
    with torch.no_grad(), model.running():
        assert torch.allclose(TREE(model, turns[1:2]), stock_logprobs(model, turns[1]), atol=1e-3)


@torch.no_grad()
def test_no_state_leaks_between_branches(model):
    prefix = (20, 21, 22, 23, 24)
    other = Turn(Reply(""), "", context=(prefix, (200,)), ids=(60, 61, 62, 63))
    alone = PLAIN(model, [other])
    for neighbour in ((50, 51, 52), (70, 90, 110, 130)):
        first = Turn(Reply(""), "", context=(prefix, neighbour), ids=(5, 6))
        assert torch.allclose(TREE(model, [first, other])[2:], alone, atol=1e-4)


@torch.no_grad()
def test_decoding_agrees_with_rows_over_three_turns(model):
    rollouts = Rollouts(TransformersPolicy(model), model.settings.replace(turn_tokens=5))
    trajectories = list(rollouts.play(specs(), intervene=call_twice))
    assert max(len(trajectory.turns) for trajectory in trajectories) == 3
    for turn in turns_of(trajectories):
        count = turn.marks.count(Mark.SAMPLED)
        scored = PLAIN(model, [turn])[:count].tolist()
        assert scored == pytest.approx(turn.reply.logprobs[:count], abs=1e-4)
