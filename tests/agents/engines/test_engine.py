import json
import shutil
from pathlib import Path

import pytest
import torch

from reframe_agents import Mark, Rollouts
from reframe_agents.engines.sampling import Sampling
from reframe_agents.engines.transformers_engine import TransformersPolicy
from reframe_agents.models.loading import load_model
from reframe_agents.models.segments import num_tokens
from reframe_agents.scoring.scorer import Scorer
from reframe_env import EpisodeSpec
from tests.agents.engines.forced_calls import call_twice, specs
from tests.helpers import IMAGES, SMALL, turns_of


def sample(model, sampling=None, *, batch_size=64, seed=0):
    rollouts = Rollouts(TransformersPolicy(model, sampling), model.settings, batch_size=batch_size)
    return list(rollouts.play(specs(), seed=seed, intervene=call_twice))


def sampler_gap(model, trajectories, temperature=1.0):
    gaps = []
    for turn in turns_of(trajectories):
        count = turn.marks.count(Mark.SAMPLED)
        with torch.no_grad():
            plain = Scorer(temperature, tree=False)(model, [turn])[:count]
        gaps += (plain - torch.tensor(turn.reply.logprobs[:count])).abs().tolist()
    assert len(gaps) > 100
    return max(gaps)


@pytest.mark.parametrize(
    "sampling", [Sampling(), Sampling(temperature=0.6), Sampling(top_p=0.5)], ids=str
)
def test_the_sampler_agrees_with_the_plain_scorer_over_three_turns_with_dropout_and_repairs(
    model, sampling
):
    trajectories = sample(model, sampling)
    assert {len(trajectory.turns) for trajectory in trajectories} == {1, 2, 3}
    assert sampler_gap(model, trajectories, sampling.temperature) < 1e-4


def test_long_replies_outgrow_the_first_allocation(checkpoints, family):
    model = load_model(checkpoints[family], SMALL.replace(turn_tokens=80), device="cpu")
    trajectories = list(Rollouts(TransformersPolicy(model), model.settings).play(specs()[2:5]))
    assert max(len(turn.ids) for turn in turns_of(trajectories)) == 80
    assert sampler_gap(model, trajectories) < 1e-4


def test_an_episode_is_the_same_alone_as_in_a_batch_and_differs_by_seed(model):
    together, alone, other = (
        turns_of(t) for t in (sample(model), sample(model, batch_size=1), sample(model, seed=1))
    )
    assert (
        [turn.ids for turn in together]
        == [turn.ids for turn in alone]
        != [turn.ids for turn in other]
    )
    assert all(
        a.reply.logprobs == pytest.approx(b.reply.logprobs, abs=1e-4)
        for a, b in zip(together, alone, strict=True)
    )
    assert together[0].ids != together[1].ids


def test_a_checkpoints_own_generation_defaults_do_not_leak_in(checkpoints, qwen35, tmp_path):
    folder = shutil.copytree(checkpoints["qwen3_5"], tmp_path / "model")
    defaults = {"do_sample": True, "top_k": 2, "temperature": 0.1, "repetition_penalty": 2.0}
    Path(folder, "generation_config.json").write_text(json.dumps(defaults))
    assert turns_of(sample(load_model(str(folder), SMALL, device="cpu"))) == turns_of(
        sample(qwen35)
    )


def test_placeholders_and_spare_rows_are_never_drawn_and_never_scored(model):
    size = len(model.adapter.processor.tokenizer)
    head = model.network.lm_head
    banned = [*model.adapter.placeholder_ids, *range(size, head.out_features)]
    assert len(banned) == 22
    head.bias = torch.nn.Parameter(
        torch.zeros(head.out_features).index_fill(0, torch.tensor(banned), 50)
    )
    trajectories = sample(model, Sampling(temperature=2))
    assert not {token for turn in turns_of(trajectories) for token in turn.ids} & set(banned)
    assert sampler_gap(model, trajectories, 2) < 1e-4
    assert model.logits(torch.zeros(1, head.in_features), 1)[
        0
    ].isinf().nonzero().flatten().tolist() == sorted(banned)
    Scorer(2)(model, turns_of(trajectories)).sum().backward()
    assert all(weight.grad.isfinite().all() for weight in model.trained_parameters().values())


def test_a_group_is_prefilled_once_and_later_turns_compute_only_what_is_new(model):
    passes = []
    model.adapter.decoder.layers[0].register_forward_pre_hook(
        lambda module, inputs: passes.append(inputs[0].shape[1])
    )
    rollouts = Rollouts(
        TransformersPolicy(model, Sampling(temperature=0)), SMALL.replace(turn_tokens=1)
    )
    first, second = next(rollouts.play([EpisodeSpec(IMAGES[1])] * 8, intervene=call_twice)).turns
    assert passes == [
        num_tokens(first.context),
        num_tokens(second.context) - num_tokens(first.context),
    ]


def test_a_stop_string_ends_a_reply_and_retires_it_from_the_batch(qwen35):
    group = [EpisodeSpec(IMAGES[0])] * 4
    widths = []
    free = turns_of(Rollouts(TransformersPolicy(qwen35), SMALL).play(group))
    place = next(
        n
        for n in range(1, 9)
        if (stop := qwen35.chat.text.decode(free[0].ids[n - 1 : n + 1])).isascii()
    )
    qwen35.network.lm_head.register_forward_pre_hook(
        lambda module, inputs: widths.append(len(inputs[0]))
    )
    stopped = turns_of(
        Rollouts(TransformersPolicy(qwen35, Sampling(stop=(stop,))), SMALL).play(group)
    )
    assert (stopped[0].ids, stopped[0].reply.finish) == (free[0].ids[: place + 1], "stop")
    assert [turn.ids for turn in stopped[1:]] == [turn.ids for turn in free[1:]]
    assert widths == [4] * (place + 1) + [3] * (11 - place)


def test_new_weights_are_used_by_the_next_episode(model):
    rollouts = Rollouts(TransformersPolicy(model), SMALL)
    list(rollouts.play(specs(), intervene=call_twice))
    with torch.no_grad():
        model.adapter.decoder.embed_tokens.weight.mul_(-1)
    assert sampler_gap(model, list(rollouts.play(specs(), intervene=call_twice))) < 1e-4


@pytest.mark.parametrize(
    ("top_p", "shares"), [(1, [0.1, 0, 0.6, 0.3]), (0.8, [0, 0, 2 / 3, 1 / 3]), (0.5, [0, 0, 1, 0])]
)
def test_tokens_are_drawn_in_proportion(top_p, shares):
    logprobs = torch.tensor([0.1, 0, 0.6, 0.3]).log().expand(900, -1)
    drawn = Sampling(top_p=top_p).draw(logprobs, torch.arange(900, dtype=torch.float64) / 900)
    assert (drawn.bincount(minlength=4) / 900).tolist() == pytest.approx(shares, abs=0.002)


@pytest.mark.parametrize("top_p", [0.3, 0.95, 0.9999])
def test_drawing_among_the_likeliest_gives_what_sorting_the_whole_vocabulary_does(top_p):
    generator = torch.Generator().manual_seed(0)
    # From flat to peaked, and rounded, so that many tokens tie.
    logits = torch.randn(200, 3000, generator=generator) * torch.linspace(0, 8, 200)[:, None]
    logprobs = logits.round().log_softmax(-1)
    uniforms = torch.rand(200, generator=generator, dtype=torch.float64)
    probs, order = logprobs.exp().sort(descending=True, stable=True)
    sums = (probs * (probs.cumsum(-1) - probs < top_p)).cumsum(-1, dtype=torch.float64)
    places = (sums <= uniforms[:, None] * sums[:, -1:]).sum(-1, keepdim=True)
    drawn = Sampling(top_p=top_p).draw(logprobs, uniforms)
    assert torch.equal(drawn, order.gather(1, places)[:, 0])


def test_a_nucleus_as_wide_as_the_vocabulary_is_not_sorted(monkeypatch):
    sizes = []
    sort = torch.Tensor.sort

    def counted(tensor, *arguments, **options):
        sizes.append(tensor.shape[-1])
        return sort(tensor, *arguments, **options)

    monkeypatch.setattr(torch.Tensor, "sort", counted)
    logprobs = torch.randn(3, 50_000, generator=torch.Generator().manual_seed(0)).log_softmax(-1)
    drawn = Sampling(top_p=0.95).draw(logprobs, torch.tensor([0, 0.5, 1 - 1e-16]).double())
    ranks = (logprobs > logprobs.gather(1, drawn[:, None])).sum(1).tolist()
    assert ranks[0] == 0 < 512 < ranks[1] < 30_000 < ranks[2] < 40_000
    assert max(sizes) == 512


@pytest.mark.gpu
def test_on_a_gpu_the_sampler_and_both_scorers_agree_to_bfloat16(checkpoints, family):
    model = load_model(checkpoints[family], SMALL, device="cuda", train=True)
    turns = [turn for turn in turns_of(sample(model)) if not turn.injected]
    tree = Scorer(checkpointing=True)(model, turns)
    plain = Scorer(tree=False)(model, turns)
    reported = torch.tensor(
        [value for turn in turns for value in turn.reply.logprobs], device="cuda"
    )
    assert (tree - plain).abs().mean() < 0.05
    assert (tree - reported).abs().mean() < 0.05
    tree.sum().backward()
    assert all(weight.grad.isfinite().all() for weight in model.trained_parameters().values())
