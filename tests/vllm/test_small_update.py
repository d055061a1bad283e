"""How much of a small adapter update reaches a sampler that computes in bfloat16.

A merge rounds each weight, and vLLM's LoRA rounds each layer's output. The second keeps more by
as much as A is aligned with the layer's inputs, which is where its gradient takes it.
"""

from contextlib import closing
from dataclasses import replace

import pytest
import torch
from peft.tuners import lora

from reframe_agents import Turn
from reframe_agents.engines.sampling import Sampling
from reframe_agents.engines.vllm import VllmSampler
from reframe_agents.engines.vllm_route import Route, choose_route
from reframe_agents.models.loading import Lora
from reframe_agents.scoring.scorer import Scorer
from tests.agents.models.saved import load
from tests.checkpoints import edit_weights
from tests.vllm.playing import first_context
from tests.vllm.tiny import OPTIONS, write_for_vllm

pytestmark = pytest.mark.vllm
RANK = 8
STEP = 1e-4  # ten of Adam's steps at a learning rate of 1e-5
SCORE = Scorer(1.0)


def draw(sampler):
    """Return 32 replies of up to 32 tokens to a short text."""
    context = first_context(sampler)
    context = replace(context, max_tokens=32, stop=(), segments=context.segments[-1:])
    replies = sampler.act([context] * 32, seeds=range(32))
    return [Turn(reply, "", context=context.segments, ids=reply.ids) for reply in replies]


@torch.no_grad()
def align(model, turns):
    """Turn each A, at its own size, to the main directions of its layer's inputs."""

    def turn_to(layer, arguments):
        down = layer.lora_A[model.lora].weight
        directions = torch.svd_lowrank(arguments[0].flatten(0, -2), q=RANK)[2].T
        down.copy_(directions * down.norm(dim=1, keepdim=True))

    layers = [layer for layer in model.network.modules() if isinstance(layer, lora.Linear)]
    hooks = [layer.register_forward_pre_hook(turn_to) for layer in layers]
    SCORE(model, turns)
    for hook in hooks:
        hook.remove()


def reward_odd_tokens(model, turns):
    """Return the adapter after B has moved by STEP along the policy gradient's signs."""
    advantages = torch.tensor([1.0 if token % 2 else -1.0 for turn in turns for token in turn.ids])
    model.network.zero_grad()
    (SCORE(model, turns) @ advantages).backward()
    return {
        name: STEP * weight.grad.sign() if ".lora_B." in name else weight.detach().clone()
        for name, weight in model.trained_parameters().items()
    }


@torch.no_grad()
def share_sampled(sampler, model, adapter):
    """Regress the change in vLLM's log-probabilities on the exact one, from float32."""
    model.network.load_state_dict(adapter, strict=False)
    sampler.load(sampler.route.weights(model), 1)
    turns = draw(sampler)
    before = SCORE(replace(model, lora=None), turns)
    exact = SCORE(model, turns) - before
    sampled = torch.tensor([value for turn in turns for value in turn.reply.logprobs]) - before
    return (sampled @ exact / (exact @ exact)).item()


def test_a_small_update_reaches_the_sampler_where_a_merge_would_round_most_of_it_away(tmp_path):
    sizes = {"hidden": 512, "intermediate_size": 512, "initializer_range": 0.05}
    folder = write_for_vllm(tmp_path, "qwen3_vl", **sizes)
    edit_weights(folder, lambda name, weight: weight.copy_(weight.bfloat16()))  # as published
    torch.manual_seed(0)
    model = load(folder, train=True, lora=Lora(rank=RANK))
    options = OPTIONS | {"max_num_seqs": 32, "dtype": "bfloat16"}

    route = choose_route(model, options, train=True)
    with closing(VllmSampler(model, Sampling(), options, route)) as sampler:
        sampler.load(route.weights(model), 0)
        turns = draw(sampler)
        adapters = {"random": reward_odd_tokens(model, turns)}
        align(model, turns)
        adapters["aligned"] = reward_odd_tokens(model, turns)
        ours = {kind: share_sampled(sampler, model, adapters[kind]) for kind in adapters}
    merging = Route(torch.bfloat16, reloads=True)
    with closing(VllmSampler(model, Sampling(), options, merging)) as sampler:
        merged = {kind: share_sampled(sampler, model, adapters[kind]) for kind in adapters}

    print(f"share of the update that is sampled: by vLLM's LoRA {ours}, merged {merged}")
    assert ours["aligned"] > 0.55
    assert merged["aligned"] < 0.35
    assert ours["random"] > merged["random"] - 0.2  # each has a standard error of 0.05
