"""Qwen's mixtures of experts on the real vLLM, against the plain scorer."""

from contextlib import closing

import pytest

from reframe_agents.engines.sampling import Sampling
from reframe_agents.engines.vllm import VllmPolicy
from reframe_agents.models.loading import load_model
from tests.helpers import SMALL
from tests.vllm.playing import disturb, gaps, sample, started
from tests.vllm.tiny import OPTIONS, write_for_vllm

pytestmark = pytest.mark.vllm
# Qwen3.5 runs in bfloat16, where a token near a tie may take another expert.
MEAN_GAPS = {"qwen3_vl_moe": 1e-5, "qwen3_5_moe": 0.1}


def write_experts(folder, family):
    """No matrix is square, so that a transposed one cannot pass for itself."""
    return write_for_vllm(
        folder, family, moe_intermediate_size=96, shared_expert_intermediate_size=32
    )


@pytest.mark.parametrize("family", MEAN_GAPS)
def test_updated_experts_reach_the_sampler(tmp_path, family):
    with started(write_experts(tmp_path, family)) as policy:
        model = policy.model
        assert gaps(model, sample(policy)).mean() < MEAN_GAPS[family]
        weights = model.network.named_parameters()
        disturb([weight for name, weight in weights if ".experts." in name], 0.1)
        assert gaps(model, sample(policy)).mean() > 0.3
        assert gaps(model, sample(policy, sync=True)).mean() < MEAN_GAPS[family]


def test_experts_as_transformers_saves_them_can_be_evaluated(tmp_path):
    folder = write_experts(tmp_path, "qwen3_vl_moe")
    model = load_model(folder, SMALL, device="cpu")
    with closing(VllmPolicy(model, Sampling(), OPTIONS, train=False)) as policy:
        turns = sample(policy)
    assert gaps(load_model(folder, SMALL, device="cpu"), turns).max() < 1e-4
