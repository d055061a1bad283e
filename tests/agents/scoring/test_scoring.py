from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from reframe_agents import Reply, Turn
from reframe_agents.models.loading import Lora, load_model
from reframe_agents.models.segments import Visual
from reframe_agents.scoring import forward, scorer
from reframe_agents.scoring.attention import TreeAttention
from reframe_agents.scoring.delta_rule import delta_rule
from reframe_agents.scoring.scorer import Scorer
from reframe_agents.scoring.tree import Tree
from reframe_env import EpisodeSpec, View
from tests.agents.scoring.parity import PLAIN, TREE, assert_tree_is_plain, scores_and_gradient
from tests.checkpoints import write_qwen
from tests.helpers import (
    IMAGES,
    SMALL,
    VIDEOS,
    crop,
    play,
    relative_error,
    select,
    turns_of,
)


def mixed_batch(model):
    """Groups that fork early and late: dropout, a nested crop, a failed call, a repeat, a video."""
    image = IMAGES[0]
    video = VIDEOS[0]
    plays = [
        (EpisodeSpec(image), ["\\boxed{A}"]),
        (EpisodeSpec(image), ["\\boxed{A}"]),
        (EpisodeSpec(image), [crop(0, 0, 500, 500), "\\boxed{B}"]),
        (
            EpisodeSpec(image),
            [crop(0, 0, 500, 500), crop(0, 0, 900, 300, target=2), "So \\boxed{C}"],
        ),
        (EpisodeSpec(image, drop_original=True), [crop(0, 0, 500, 500), "\\boxed{B}"]),
        (
            EpisodeSpec(image, drop_original=True),
            [crop(0, 0, 1000, 1000), crop(100, 0, 300, 900), "\\boxed{D}"],
        ),
        (EpisodeSpec(video, "mix"), [select(2, 3, 4), select(3), "\\boxed{A}"]),
        (EpisodeSpec(video, "mix", drop_original=True), [select(2, 3), "\\boxed{A}"]),
        (EpisodeSpec(IMAGES[1]), ["Hm. " + crop(0, 500, 500, 1000), "\\boxed{A}"]),
    ]
    return turns_of(play(model, plays))


@pytest.mark.parametrize("checkpointing", [False, True])
@pytest.mark.parametrize("train_vision", [False, True])
@pytest.mark.parametrize("lora", [None, Lora(rank=2)], ids=["full", "lora"])
def test_the_tree_gives_the_plain_scores_and_gradients(
    checkpoints, family, lora, train_vision, checkpointing
):
    model = load_model(
        checkpoints[family], SMALL, device="cpu", train=True, lora=lora, train_vision=train_vision
    )
    torch.manual_seed(0)
    for name, weight in model.trained_parameters().items():
        if "lora_B" in name:
            torch.nn.init.normal_(weight, std=0.1)
    assert any("visual" in name for name in model.trained_parameters()) == train_vision
    assert_tree_is_plain(model, mixed_batch(model), Scorer(checkpointing=checkpointing))


def test_checkpointing_keeps_fewer_activations(qwen35):
    turns = mixed_batch(qwen35)

    def kept_bytes(score):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda x: (sizes.append(x.nbytes), x)[1], lambda x: x
        ):
            score(qwen35, turns)
        return sum(sizes)

    assert kept_bytes(Scorer(checkpointing=True)) < kept_bytes(TREE) / 3


def test_the_maskless_attention_of_gpus_gives_the_same(model, monkeypatch):
    monkeypatch.setattr(
        forward,
        "TreeAttention",
        lambda *args, **options: TreeAttention(*args, **options | {"padded": False}),
    )
    assert_tree_is_plain(model, mixed_batch(model))


def test_chunked_logits_give_the_same(qwen35, monkeypatch):
    turns = mixed_batch(qwen35)
    whole = scores_and_gradient(TREE, qwen35, turns)
    rows = []
    qwen35.network.lm_head.register_forward_hook(
        lambda module, inputs, output: rows.append(len(output))
    )
    monkeypatch.setattr(scorer, "LOGITS_PER_CHUNK", 7 * qwen35.network.lm_head.out_features)
    chunked = scores_and_gradient(TREE, qwen35, turns)
    assert max(rows) == 7
    assert relative_error(chunked[0], whole[0]) < 1e-6
    assert relative_error(chunked[1], whole[1]) < 1e-5


@pytest.mark.parametrize("score", [PLAIN, TREE], ids=["plain", "tree"])
def test_each_view_is_encoded_once_and_logits_come_only_at_scored_positions(model, score):
    turns = mixed_batch(model)
    patches = []
    logits = []
    model.adapter.visual.register_forward_pre_hook(
        lambda module, inputs: patches.append(len(inputs[0]))
    )
    model.network.lm_head.register_forward_pre_hook(
        lambda module, inputs: logits.append(len(inputs[0]))
    )
    score(model, turns), score(model, turns)
    visuals = {segment for turn in turns for segment in turn.context if isinstance(segment, Visual)}
    assert sum(patches) == 4 * sum(map(len, visuals))
    assert logits == [sum(len(turn.ids) for turn in turns)] * 2


@pytest.mark.parametrize("checkpointing", [False, True])
@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("qwen3_5", {"layer_types": ["linear_attention"] * 2 + ["full_attention"]}),
        ("qwen3_vl", {"num_hidden_layers": 2}),  # whose tower adds features after the last layer
    ],
)
def test_the_last_layer_runs_at_scored_positions_alone(tmp_path, kind, changes, checkpointing):
    model = load_model(write_qwen(tmp_path, kind, **changes), SMALL, device="cpu", train=True)
    turns = mixed_batch(model)
    picture = next(segment for segment in turns[0].context if isinstance(segment, Visual))
    turns.append(raw_turn(((30,), picture), (40, 41)))  # scored at a visual token
    assert_tree_is_plain(model, turns, Scorer(checkpointing=checkpointing))
    seen = []
    model.adapter.decoder.layers[-1].mlp.register_forward_pre_hook(
        lambda module, inputs: seen.append(inputs[0].shape[1])
    )
    TREE(model, turns)
    prefixes = {(turn.context, turn.ids[:n]) for turn in turns for n in range(len(turn.ids))}
    assert seen == [len(prefixes)]


def raw_turn(context, ids):
    return Turn(Reply(""), "", context=context, ids=ids)


@pytest.mark.parametrize("prefix", [(), (20, 21, 22)], ids=["apart", "shared prefix"])
def test_packing_keeps_three_axis_positions(model, prefix):
    source = IMAGES[0].sources[0]
    wide, tall = (
        Visual((View(source, (0, 0, 128, 128), (32 * c, 32 * r)),), r, c)
        for r, c in ((2, 6), (6, 2))
    )
    turns = [
        raw_turn((prefix, (30,), wide, (31, 32)), (40, 41, 42)),
        raw_turn((prefix, (33, 34, 35)), (43, 44)),
        raw_turn((prefix, (30,), tall, (31, 32)), (40, 41, 42)),
    ]
    assert_tree_is_plain(model, turns)
    assert_tree_is_plain(model, turns[::-1])


@pytest.mark.parametrize("prefix", [(), (20, 21, 22, 23, 24)], ids=["packed", "siblings"])
def test_no_recurrent_or_convolution_state_leaks_between_rows(qwen35, prefix):
    other = raw_turn((prefix, (200,)), (60, 61, 62, 63))
    alone = TREE(qwen35, [other])
    for neighbour in ((50, 51, 52), (70, 90, 110, 130), (250, 251)):
        beside = TREE(qwen35, [raw_turn((prefix, neighbour), (5, 6)), other])
        assert torch.allclose(beside[2:], alone, atol=1e-5)


def test_long_rows_that_fork_inside_a_recurrent_chunk(qwen35):
    rng = np.random.default_rng(0)
    trunk = tuple(rng.integers(10, 900, 200).tolist())
    turns = [
        raw_turn((trunk[:fork],), tuple(rng.integers(10, 900, 70).tolist()))
        for fork in (1, 2, 63, 64, 65, 200)
    ]
    assert_tree_is_plain(qwen35, turns)


def test_a_turn_without_tokens_scores_nothing(qwen35):
    turns = mixed_batch(qwen35)[:2]
    empty = replace(turns[0], ids=())
    assert torch.equal(TREE(qwen35, [empty, *turns]), TREE(qwen35, turns))
    assert TREE(qwen35, [empty]).shape == (0,)


rows = st.lists(st.lists(st.integers(-2, 2), min_size=1, max_size=6), min_size=1, max_size=8)


@given(rows)
def test_a_tree_holds_each_distinct_prefix_once(rows):
    tree = Tree([np.array(row) for row in rows])
    assert [tree.tokens[path].tolist() for path in tree.paths] == rows
    assert len(tree.tokens) == len({tuple(row[: n + 1]) for row in rows for n in range(len(row))})
    sums = tree.running_sum(tree.tokens)
    assert [sums[path].tolist() for path in tree.paths] == [np.cumsum(row).tolist() for row in rows]


@given(rows, rows)
def test_a_tree_that_continues_another_spells_its_rows(first, second):
    earlier = Tree([np.array(row) for row in first])
    later = Tree([np.array(row) for row in second], earlier)
    tokens = np.concatenate([earlier.tokens, later.tokens])
    assert [tokens[path].tolist() for path in later.paths] == second
    assert all(path[-1] >= later.start for path in later.paths)


@pytest.mark.parametrize("budget", [1, 150, 400, 10**6])
def test_micro_batches_cover_the_turns_within_the_budget(qwen35, budget):
    turns = mixed_batch(qwen35)
    runs = [turns[run] for run in TREE.split(turns, budget)]
    assert [turn for run in runs for turn in run] == turns
    assert (len(runs) == 1) == (budget == 10**6)
    for run in runs:
        computed = len(
            forward.TreePass(qwen35, [(*turn.context, turn.ids) for turn in run]).tree.tokens
        )
        assert computed <= budget or len(run) == 1


def delta_step(query, key, value, log_decay, beta, state):
    """Return the output of one token a row, by the rule's equation, and update `state`."""
    query, key = (x * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt() for x in (query, key))
    key = key[:, :, None]
    state.mul_(log_decay.exp()[..., None, None])
    state.addcmul_(key.mT, (value[:, :, None] - key @ state) * beta[..., None, None])
    return (query[:, :, None] @ state)[:, :, 0] * key.shape[-1] ** -0.5


@pytest.mark.parametrize("length", [1, 16, 17, 100])
@pytest.mark.parametrize("decay_rate", [0.01, 30])
def test_the_chunked_delta_rule_is_the_one_token_at_a_time(length, decay_rate):
    torch.manual_seed(0)
    query, key, value = torch.randn(3, 2, length, 3, 8)
    log_decay = -decay_rate * torch.rand(2, length, 3)
    beta = torch.rand(2, length, 3)
    state = torch.randn(2, 3, 8, 8)
    output, last = delta_rule(query, key, value, log_decay, beta, state)
    steps = [
        delta_step(*(x[:, n] for x in (query, key, value, log_decay, beta)), state)
        for n in range(length)
    ]
    assert torch.allclose(output, torch.stack(steps, 1), atol=1e-5)
    assert torch.allclose(last, state, atol=1e-5)


@pytest.mark.parametrize("decay_rate", [0.1, 30])
def test_the_chunked_delta_rule_has_the_gradients_of_its_equation(decay_rate):
    torch.manual_seed(0)
    query, key = torch.randn(2, 2, 37, 2, 8)
    gates = (-decay_rate * torch.rand(2, 37, 4), torch.rand(2, 37, 4))
    inputs = [query, key, torch.randn(2, 37, 4, 6), *gates, torch.randn(2, 4, 8, 6)]
    query, key, value, log_decay, beta, state = (x.requires_grad_() for x in inputs)
    found = delta_rule(*inputs)

    query, key = (x.repeat_interleave(2, dim=2) for x in (query, key))
    query, key = (torch.nn.functional.normalize(x, dim=-1)[..., None, :] for x in (query, key))
    outputs = []
    for n in range(37):
        state = state * log_decay[:, n, :, None, None].exp()
        miss = value[:, n, :, None] - key[:, n] @ state
        state = state + beta[:, n, :, None, None] * key[:, n].mT @ miss
        outputs.append((query[:, n] @ state)[:, :, 0] / 8**0.5)
    expected = (torch.stack(outputs, 1), state)

    pulls = [torch.randn_like(x) for x in expected]
    gradients = (torch.autograd.grad(results, inputs, pulls) for results in (found, expected))
    for ours, plain in zip(*gradients, strict=True):
        assert torch.allclose(ours, plain, atol=1e-4)
