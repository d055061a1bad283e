"""Qwen3.5-9B's width and the paper's token budgets, in three layers, on fake tensors."""

import shutil
import sys
from types import SimpleNamespace

import pytest
import torch

from reframe_agents import Reply, Turn
from reframe_agents.engines.decoding import Decoding
from reframe_agents.engines.prefixes import Prefiller
from reframe_agents.models.hooks import install_hooks
from reframe_agents.models.loading import Lora, load_skeleton
from reframe_agents.models.lora import start_lora
from reframe_agents.models.segments import Visual
from reframe_agents.models.stored import stays_float32
from reframe_agents.scoring import delta_rule
from reframe_agents.scoring.scorer import Scorer
from reframe_algos import load_recipe
from reframe_algos.recipes.memory import Load, Shape, estimate
from reframe_env import Settings, View
from tests.agents.models.saved import edit_json
from tests.cuda import stand_ins
from tests.helpers import IMAGES

HIDDEN = 4096
LAYERS = ["full_attention", "linear_attention", "full_attention"]
GROUP = Load(prompt=800 + 49 * 80, reply=400, returned=32 * 32, rollouts=8)


@pytest.fixture
def wide(checkpoints, tmp_path):
    """transformers' defaults for this family are Qwen3.5-9B's."""
    folder = shutil.copytree(checkpoints["qwen3_5"], tmp_path / "wide")
    text = {"num_hidden_layers": len(LAYERS), "layer_types": LAYERS}
    edit_json(folder / "config.json", text_config=text)
    model = load_skeleton(str(folder), Settings())
    for name, weight in model.network.requires_grad_(False).eval().named_parameters():
        weight.data = weight.data.to(torch.float32 if stays_float32(name) else torch.bfloat16)
    return model


def with_lora(model):
    start_lora(model.adapter, Lora(), train_vision=False)
    install_hooks(model.adapter.decoder)
    return model


def picture(number, rows, columns):
    view = View(IMAGES[0].sources[0], (0, 0, 9 + number, 9), (32 * columns, 32 * rows))
    return Visual((view,), rows, columns)


def group_of_turns():
    prompt = ((20,) * 800, picture(0, 49, 80))
    turns = []
    for rollout in range(1, 1 + GROUP.rollouts):
        reply = (30 + rollout,) * 200
        cropped = (*prompt, reply, picture(rollout, 32, 32))
        turns += [Turn(Reply(""), "", context=context, ids=reply) for context in (prompt, cropped)]
    return turns


@pytest.fixture
def masks(monkeypatch):
    stand_ins.allow_cuda_autocast(monkeypatch)
    return stand_ins.stub_attention(monkeypatch)


def test_on_cuda_scoring_makes_no_mask_and_keeps_only_each_layers_input(wide, masks, monkeypatch):
    rows = []

    def kernel(query, key, value, *, g, beta, initial_state, **options):
        assert query.dtype == key.dtype == value.dtype == torch.bfloat16
        assert g.dtype == initial_state.dtype == torch.float32
        assert query.shape[:3] == key.shape[:3] == value.shape[:3] == g.shape == beta.shape
        assert options == {"output_final_state": True, "use_qk_l2norm_in_kernel": True}
        rows.append(query.shape[0])
        return value.clone(), initial_state.clone()

    monkeypatch.setattr(delta_rule, "fused_kernel", lambda: kernel)
    turns = group_of_turns()
    scorer = Scorer(checkpointing=True)
    with stand_ins.on_fake_tensors(with_lora(wide), "cuda"), stand_ins.Meter() as meter:
        logprobs = scorer(wide, turns)
        kept = meter.alive
    assert (logprobs.device.type, logprobs.dtype) == ("cuda", torch.float32)
    assert rows == [1, 8, 8]  # the prompt, and then each turn of the whole group
    assert set(masks) == {None, "lower right"}
    assert kept < (len(LAYERS) + 1) * scorer.count(turns) * HIDDEN * 2


def test_on_cuda_two_turns_are_prefilled_and_decoded_in_bfloat16(wide, masks, monkeypatch):
    monkeypatch.setattr(delta_rule, "fused_kernel", lambda: None)
    question = ((20,) * 10, picture(0, 8, 8), (21, 22))
    with stand_ins.on_fake_tensors(with_lora(wide), "cuda"), torch.no_grad(), wide.running():
        prefiller = Prefiller(wide, questions=1)
        prefixes = prefiller.prefill([question] * 2, [(), ()])
        decoding = Decoding(wide, prefixes[0])
        decoding.add(prefixes)
        decoding.advance([30, 31])
        carried = decoding.carry(0)
        decoding.add(prefiller.prefill([(*carried[-1].row, picture(1, 4, 4))], [carried]))
        logits = wide.restrict(decoding.head(decoding.advance([32, 33, 34])), 1.0)
    assert (logits.device.type, logits.dtype, logits.shape[0]) == ("cuda", torch.float32, 3)
    assert (decoding.keys.dtype, decoding.states.dtype) == (torch.bfloat16, torch.float32)


def test_a_training_pass_fits_within_the_dry_runs_estimate(wide, masks, monkeypatch):
    # A backward pass on fake CUDA tensors needs a driver, so these are on the CPU.
    stand_ins.compute_as_a_gpu(monkeypatch)
    recipe = load_recipe("1-gpu/image-rl", model=wide.name, data="unread", questions=1)
    estimated = estimate(recipe, Shape.of(wide.adapter), [], GROUP, on_gpu=True)["update"]
    with stand_ins.on_fake_tensors(with_lora(wide), "cpu"), stand_ins.Meter() as meter:
        Scorer(checkpointing=True)(wide, group_of_turns()).sum().backward()
    assert all(weight.grad.dtype == torch.float32 for weight in wide.trained_parameters().values())
    assert 1 < sum(estimated.values()) / meter.peak < 2


@pytest.mark.parametrize(
    ("hopper", "new_triton", "imports", "complaint"),
    [
        (True, True, True, ""),
        (False, False, True, ""),
        (True, False, True, "needs Triton 3.7.1"),
        (True, True, False, "cannot be imported"),
    ],
)
def test_the_fused_kernel_is_used_only_where_it_can_train(
    monkeypatch, capsys, hopper, new_triton, imports, complaint
):
    ops = SimpleNamespace(chunk_gated_delta_rule=object())
    utils = SimpleNamespace(IS_NVIDIA_HOPPER=hopper, TRITON_ABOVE_3_7_1=new_triton)
    monkeypatch.setitem(sys.modules, "fla.ops.gated_delta_rule", ops if imports else None)
    monkeypatch.setitem(sys.modules, "fla.utils", utils)
    kernel = delta_rule.fused_kernel.__wrapped__()
    said = capsys.readouterr().err
    assert kernel is (None if complaint else ops.chunk_gated_delta_rule)
    assert complaint in said
    assert ("[cuda]" in said) == bool(complaint)
