"""Continuous batching, and what it caches, against the plain scorer."""

from collections import deque
from dataclasses import replace

import pytest
import torch

from reframe_agents import Rollouts, TransformersPolicy
from reframe_agents.engines import prefixes, scheduler
from reframe_agents.engines.decoding import Decoding
from reframe_agents.models.loading import load_model
from reframe_agents.models.segments import num_tokens
from reframe_agents.policy import Request
from reframe_agents.scoring.scorer import Scorer
from reframe_agents.trajectory import Turn
from reframe_env import EpisodeSpec
from tests.agents.engines.forced_calls import call_twice, specs
from tests.agents.engines.test_engine import sampler_gap
from tests.helpers import IMAGES, SMALL, turns_of


def request(model, tokens, question=0, seed=0):
    rollouts = Rollouts(TransformersPolicy(model), model.settings)
    context = rollouts.start(EpisodeSpec(IMAGES[question])).request.context
    return Request(replace(context, max_tokens=tokens, stop=()), seed)


def following(asked, reply, *more):
    segments = (*asked.context.segments, reply.ids, more)
    return Request(replace(asked.context, segments=segments), asked.seed + 1, follows=asked)


def scored(model, asked, reply):
    turn = Turn(reply, reply.text, context=asked.context.segments, ids=reply.ids)
    with torch.no_grad():
        return pytest.approx(Scorer(tree=False)(model, [turn]).tolist(), abs=1e-4)


@pytest.fixture
def passes(monkeypatch):
    """The number of new tokens in each prefill."""
    sizes = []
    run = prefixes.TreePass.run

    def counted(self, *arguments):
        sizes.append(len(self.tree.tokens))
        return run(self, *arguments)

    monkeypatch.setattr(prefixes.TreePass, "run", counted)
    return sizes


@pytest.fixture
def steps(monkeypatch):
    """The number of sequences in each decoding step."""
    counts = []
    advance = Decoding.advance

    def counted(self, tokens):
        counts.append(len(tokens))
        return advance(self, tokens)

    monkeypatch.setattr(Decoding, "advance", counted)
    return counts


def test_a_freed_slot_is_refilled_while_a_long_reply_goes_on(qwen35, steps):
    asked = [request(qwen35, tokens, n % 3, n) for n, tokens in enumerate([2, 30, 3, 4])]
    done = list(TransformersPolicy(qwen35).as_completed(deque(asked), slots=2))
    assert [len(reply.ids) for _, reply in done] == [2, 3, 4, 30]
    assert (len(steps), max(steps)) == (29, 2)
    assert all(list(reply.logprobs) == scored(qwen35, own, reply) for own, reply in done)


def test_a_group_pays_for_its_question_once_though_it_enters_one_by_one(model, passes):
    group = [request(model, 2, seed=seed) for seed in range(4)]
    done = list(TransformersPolicy(model).as_completed(deque(group), slots=1))
    assert passes == [num_tokens(group[0].context.segments)]
    assert all(list(reply.logprobs) == scored(model, own, reply) for own, reply in done)


def test_only_as_many_questions_as_slots_are_kept(qwen35, passes):
    asked = [request(qwen35, 1, question) for question in (0, 1, 0, 2, 3, 0)]
    waiting = deque(asked[:1])
    for count, _ in enumerate(TransformersPolicy(qwen35).as_completed(waiting, slots=2), start=1):
        waiting += asked[count : count + 1]
    assert len(passes) == 5


def test_a_later_turn_computes_neither_its_context_nor_its_reply_again(model, passes):
    waiting = deque([request(model, 5)])
    results = TransformersPolicy(model).as_completed(waiting, slots=1)
    waiting.append(following(*next(results), 40, 41, 42))
    asked, reply = next(results)
    assert passes[1:] == [1 + 3]  # the reply's last token was drawn, but never run
    assert list(reply.logprobs) == scored(model, asked, reply)


def test_a_system_prompt_is_not_computed_for_every_question(checkpoints, family, passes):
    model = load_model(checkpoints[family], SMALL.replace(prompts="paper"), device="cpu")
    asked = [request(model, 2, question) for question in range(4)]
    done = list(TransformersPolicy(model).as_completed(deque(asked), slots=1))
    assert max(passes[2:]) < passes[0] / 4
    assert list(done[-1][1].logprobs) == scored(model, *done[-1])


@pytest.mark.parametrize("budget", [10, 100])
def test_prefilling_in_bounded_passes_changes_nothing(qwen35, passes, monkeypatch, budget):
    def play():
        rollouts = Rollouts(TransformersPolicy(qwen35), SMALL.replace(turn_tokens=3))
        return turns_of(rollouts.play(specs()[4:6] + specs()[11:12], intervene=call_twice))

    whole = play()
    passes.clear()
    monkeypatch.setattr(prefixes, "PREFILL_TOKENS", budget)
    parts = play()
    assert max(passes) <= max(budget, SMALL.image_tokens)
    assert [turn.ids for turn in parts] == [turn.ids for turn in whole]
    for part, one in zip(parts, whole, strict=True):
        assert part.reply.logprobs == pytest.approx(one.reply.logprobs, abs=1e-4)


def test_few_slots_give_the_same_episodes_and_twice_the_same_bits(qwen35, monkeypatch):
    def play(slots):
        rollouts = Rollouts(TransformersPolicy(qwen35), SMALL, batch_size=slots)
        rollouts.turn_limit = lambda sample: 4 + 3 * (int(sample.id.rpartition("-")[2]) % 3)
        return list(rollouts.play(specs(), intervene=call_twice))

    monkeypatch.setattr(scheduler, "ADMISSION_STEPS", 1)
    few = play(4)
    assert turns_of(few) == turns_of(play(4))
    assert [turn.ids for turn in turns_of(few)] == [turn.ids for turn in turns_of(play(64))]
    assert sampler_gap(qwen35, few) < 1e-4


@pytest.mark.parametrize("adapter", [None, "generic"])
def test_a_cancelled_request_frees_its_slot_and_yields_nothing(checkpoints, adapter):
    model = load_model(checkpoints["qwen3_5"], SMALL, device="cpu", adapter=adapter)
    running, unstarted, wanted = (request(model, tokens) for tokens in (500, 500, 2))
    unstarted.cancelled = True
    draws = []

    def cancel(*_):
        draws.append(None)
        running.cancelled = len(draws) >= 3

    model.network.lm_head.register_forward_hook(cancel)
    done = TransformersPolicy(model).as_completed(deque([running, unstarted, wanted]), slots=1)
    assert [asked for asked, _ in done] == [wanted]
    assert len(draws) == 3 + 2


def test_a_request_that_arrives_between_tokens_does_not_wait_for_a_reply_to_end(qwen35):
    long, late = request(qwen35, 20), request(qwen35, 2, 1)
    waiting = deque([long])
    arrivals = [[], [], [late]]
    qwen35.network.lm_head.register_forward_hook(
        lambda *_: waiting.extend(arrivals.pop(0) if arrivals else ())
    )
    done = TransformersPolicy(qwen35).as_completed(waiting, slots=2)
    assert [asked for asked, _ in done] == [late, long]


def write_in_place(model):
    with torch.no_grad():
        model.adapter.decoder.embed_tokens.weight.mul_(-1)


def take_fused_step(model):
    weight = model.adapter.decoder.embed_tokens.weight
    weight.grad = weight.detach().clone()
    torch.optim.AdamW([weight], lr=0.2, fused=True).step()


@pytest.mark.parametrize("change", [write_in_place, take_fused_step])
def test_nothing_cached_outlives_a_change_of_weights_at_a_yield(qwen35, change):
    running = request(qwen35, 9, seed=1)
    waiting = deque([request(qwen35, 3), running])
    results = TransformersPolicy(qwen35).as_completed(waiting, slots=2)
    later = [following(*next(results), 40), request(qwen35, 3, seed=2)]
    assert torch.is_grad_enabled()
    change(qwen35)
    waiting += later
    replies = dict(results)
    assert all(list(replies[own].logprobs) == scored(qwen35, own, replies[own]) for own in later)
    assert replies[running].logprobs[3:] == pytest.approx(
        scored(qwen35, running, replies[running]).expected[3:], abs=1e-4
    )


def test_the_engine_can_be_asked_again_while_it_waits_at_a_yield(qwen35):
    policy = TransformersPolicy(qwen35)
    long = request(qwen35, 6, 1)
    results = policy.as_completed(deque([request(qwen35, 2), long]), slots=2)
    next(results)
    (inner,) = policy.act([long.context], seeds=[long.seed])
    assert next(results)[1].ids == inner.ids
