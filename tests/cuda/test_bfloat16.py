"""A GPU's precision on the CPU: alone, and under FSDP2's policy on one rank with no socket."""

import pytest
import torch
import torch.distributed as dist
from torch.distributed.fsdp import MixedPrecisionPolicy
from torch.testing._internal.distributed.fake_pg import FakeStore

from reframe_agents import Mark, Rollouts
from reframe_agents.engines.transformers_engine import TransformersPolicy
from reframe_agents.models.frozen import load_frozen
from reframe_agents.models.loading import Lora
from reframe_agents.scoring.scorer import Scorer
from reframe_algos.distributed.sharding import Sharded
from reframe_algos.team import Team
from tests.agents.engines.forced_calls import call_twice, specs
from tests.agents.models.saved import disturb, load
from tests.checkpoints import write_qwen
from tests.cuda.stand_ins import compute_as_a_gpu
from tests.helpers import SMALL, turns_of

TOLERANCE = 0.05  # of the mean difference in log-probability, as on a real GPU


@pytest.fixture(autouse=True)
def as_a_gpu(monkeypatch):
    compute_as_a_gpu(monkeypatch)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    layers = {"num_hidden_layers": 2, "layer_types": ["linear_attention", "full_attention"]}
    return write_qwen(tmp_path_factory.mktemp("model"), **layers)


def sampled_turns(model):
    """Return the last turns, which no call replaced, and what the sampler reported of them."""
    rollouts = Rollouts(TransformersPolicy(model), SMALL.replace(turn_tokens=8))
    played = turns_of(rollouts.play(specs()[3:8], intervene=call_twice))
    turns = [turn for turn in played if set(turn.marks) == {Mark.SAMPLED}]
    return turns, torch.tensor([value for turn in turns for value in turn.reply.logprobs])


@pytest.mark.parametrize("kind", ["qwen3_5", "qwen3_vl", "qwen3_5_moe"])
@pytest.mark.parametrize("lora", [None, Lora(rank=2)], ids=["full", "lora"])
def test_the_sampler_and_both_scorers_agree(folder, tmp_path, kind, lora):
    # Every expert is used, since rounding changes which of two near ties a router picks.
    changes = {"num_experts_per_tok": 4} if kind.endswith("moe") else {}
    folder = folder if kind == "qwen3_5" else write_qwen(tmp_path, kind, **changes)
    model = load(folder, train=True, lora=lora)
    disturb(model.network, std=0.02)
    turns, reported = sampled_turns(model)
    tree = Scorer(checkpointing=True)(model, turns)
    with torch.no_grad():
        plain = Scorer(tree=False)(model, turns)
    assert (tree - plain).abs().mean() + (tree - reported).abs().mean() > 1e-4  # so it did round
    assert (tree - plain).abs().mean() < TOLERANCE
    assert (tree - reported).abs().mean() < TOLERANCE
    tree.sum().backward()
    assert all(weight.grad.isfinite().all() for weight in model.trained_parameters().values())


@pytest.fixture
def layout():
    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=1)
    sharded = Sharded(Team(), "cpu")
    sharded.precision = MixedPrecisionPolicy(
        torch.bfloat16, torch.float32, cast_forward_inputs=False
    )
    yield sharded
    dist.destroy_process_group()


@pytest.mark.parametrize(
    "keys", [{}, {"lora": Lora(rank=2)}, {"train_vision": True}], ids=["full", "lora", "vision"]
)
def test_a_sharded_model_samples_scores_and_steps_in_mixed_precision(folder, layout, keys):
    model = load(folder, train=True, **keys)
    reference = load_frozen(folder, model)
    if reference.network is not model.network:
        layout.shard(reference)
    layout.shard(model)
    scorer = layout.scorer(Scorer(checkpointing=True))
    weights = list(model.trained_parameters().values())
    optimizer = torch.optim.AdamW(weights, lr=1e-6)
    for _ in range(2):
        with layout.whole(model):
            turns, reported = sampled_turns(model)
            decay_rates = model.adapter.decoder.layers[0].linear_attn.A_log
            assert decay_rates.dtype == torch.float32 or "lora" not in keys
        with torch.no_grad():
            frozen = scorer(reference, turns)
        own = scorer(model, turns)
        own.sum().backward()
        assert {weight.grad.dtype for weight in weights} == {torch.float32}
        assert 0 < layout.to_float(torch.nn.utils.clip_grad_norm_(weights, 1)) < torch.inf
        optimizer.step()
        optimizer.zero_grad()
        assert (own - reported).abs().mean() < TOLERANCE
        assert (own - frozen).abs().mean() < TOLERANCE
