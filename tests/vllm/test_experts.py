"""Qwen's mixture-of-experts classes on the real vLLM."""

from types import SimpleNamespace

import pytest
import torch

from reframe_agents.engines.vllm_lora import LoraShape, lora_weights
from reframe_agents.models.loading import Lora
from tests.agents.models.saved import load
from tests.vllm.playing import disturb, gaps, sample, started
from tests.vllm.tiny import write_for_vllm

pytestmark = pytest.mark.vllm


@pytest.mark.parametrize(("family", "tolerance"), [("qwen3_vl_moe", 1e-4), ("qwen3_5_moe", 0.1)])
def test_trained_experts_reach_vllm(tmp_path, family, tolerance):
    """Qwen3.5 runs in bfloat16, where a router may choose another expert."""
    with started(write_for_vllm(tmp_path, family)) as policy:
        weights = policy.model.trained_parameters()
        disturb([weight for name, weight in weights.items() if ".experts." in name], 0.2)
        assert gaps(policy.model, sample(policy)).mean() > 0.3
        assert gaps(policy.model, sample(policy, sync=True)).mean() < tolerance


@torch.no_grad()
def test_vllm_reads_an_adapter_on_experts_as_the_update_that_peft_applies(tmp_path):
    """vLLM computes with such an adapter only on a GPU, but its code that reads one runs here."""
    from vllm.lora.lora_model import LoRAModel
    from vllm.lora.model_manager import LoRAModelManager
    from vllm.lora.peft_helper import PEFTHelper

    model = load(write_for_vllm(tmp_path, "qwen3_vl_moe"), train=True, lora=Lora(rank=2, alpha=6))
    disturb(model.trained_parameters().values(), 0.1)
    shape = LoraShape.of(model)
    helper = PEFTHelper(shape.rank, shape.rank, list(shape.modules))
    adapter = LoRAModel.from_lora_tensors(1, dict(lora_weights(model)), helper, device="cpu")

    name = "model.language_model.layers.0.mlp.experts"
    manager = SimpleNamespace(_is_3d_moe_model=True, _get_lora_layer_weights=LoRAModel.get_lora)
    layer = SimpleNamespace(w13_lora_a_stacked=[torch.empty(1, 4)], global_num_experts=4, ep_rank=0)
    LoRAModelManager._stack_moe_lora_weights(manager, adapter, layer, name)

    read = adapter.get_lora(name)
    outer = model.network.get_submodule(name)
    wrappers = {wrapper.parameter_name: wrapper for wrapper in (outer, outer.base_layer)}
    for stack, up, down in zip(
        ("gate_up_proj", "down_proj"), read.lora_b, read.lora_a, strict=True
    ):
        torch.testing.assert_close(up @ down, wrappers[stack].get_delta_weight(model.lora))
