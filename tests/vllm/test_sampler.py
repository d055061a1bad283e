"""The real vLLM in this process, against the plain scorer."""

import json
from collections import deque
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import pytest

from reframe_agents import Rollouts
from reframe_agents.engines.sampling import Sampling
from reframe_agents.engines.transformers_engine import TransformersPolicy
from reframe_agents.models.loading import load_model
from reframe_agents.models.segments import visuals_in
from reframe_agents.policy import Request
from reframe_env import ContextTooLongError, InputError
from tests.checkpoints import edit_weights
from tests.deep import DEEP, deep_plays
from tests.helpers import IMAGES, SMALL, turns_of
from tests.vllm.playing import LONG, disturb, first_context, gaps, record_outputs, sample, started
from tests.vllm.tiny import write_for_vllm

pytestmark = pytest.mark.vllm
GREEDY = Sampling(temperature=0)


@pytest.fixture
def submitted(policy, monkeypatch):
    return record_outputs(policy, monkeypatch)


def requests(policy, *lengths):
    """Greedily, this model never ends a reply, so each has the length that it is allowed."""
    context = first_context(policy)
    return [Request(replace(context, max_tokens=length), seed=0) for length in lengths]


class TestFloat32:
    @pytest.fixture(scope="class")
    @classmethod
    def policy(cls, tmp_path_factory):
        folder = write_for_vllm(tmp_path_factory.mktemp("model"), "qwen3_vl")
        defaults = {
            "top_k": 2,
            "temperature": 0.1,
            "repetition_penalty": 2.0,
            "eos_token_id": list(range(10)),
        }
        Path(folder, "generation_config.json").write_text(
            json.dumps(defaults | {"do_sample": True})
        )
        with started(folder, train_vision=True) as policy:
            yield policy

    @pytest.mark.parametrize("temperature", [1, 0.6])
    def test_it_agrees_with_the_scorer_on_images_and_video_whatever_the_checkpoints_defaults(
        self, policy, temperature
    ):
        turns = sample(policy, Sampling(temperature=temperature))
        assert gaps(policy.model, turns, temperature).max() < 1e-4
        ended = [turn.reply.ids[-1] in policy.chat.stop_ids for turn in turns]
        assert [turn.reply.finish for turn in turns] == [
            "stop" if end else "length" for end in ended
        ]

    def test_it_agrees_with_the_scorer_after_sixteen_calls_to_every_kind_of_tool(self, policy):
        scripts = dict(deep_plays()[:3])
        rollouts = Rollouts(policy, DEEP)

        def scripted(episode, move):
            return rollouts.dialect.read(scripts[episode.spec][len(episode.attempts)]).call

        with policy.playing(0, Sampling()):
            played = list(rollouts.play(list(scripts), intervene=scripted))
        assert [len(trajectory.turns) for trajectory in played] == [17] * 3
        assert gaps(policy.model, turns_of(played)).max() < 1e-4

    def test_greedy_replies_are_the_transformers_engines_with_and_without_an_answer_start(
        self, policy
    ):
        contexts = [first_context(policy, last=last) for last in (False, True)]
        with policy.playing(0, GREEDY):
            replies = policy.act(contexts, seeds=[0, 1])
        expected = TransformersPolicy(policy.model, GREEDY).act(contexts, seeds=[2, 3])
        assert [(r.text, r.ids, r.finish) for r in replies] == [
            (r.text, r.ids, r.finish) for r in expected
        ]
        assert [reply.text.startswith("\\boxed{") for reply in replies] == [False, True]

    def test_each_view_has_our_token_count_under_the_shipped_limits(self, policy, submitted):
        turns = sample(policy)
        pads = policy.model.adapter.placeholder_ids
        ours = sorted([len(visual) for visual in visuals_in(turn.context)] for turn in turns)
        theirs = [
            [len(list(run)) for token, run in groupby(o.prompt_token_ids) if token in pads]
            for o in submitted
        ]
        assert sorted(theirs) == ours
        assert max(map(max, ours)) < 64

    def test_a_processor_that_resizes_is_caught_and_leaves_no_request_behind(
        self, policy, monkeypatch
    ):
        policy.llm.reset_mm_cache()
        context = first_context(policy)
        text_alone = replace(context, segments=context.segments[:1])
        monkeypatch.setattr(policy._prompts, "pixel_options", {})
        with pytest.raises(InputError, match=r"gives a picture of question .* \d+ tokens, not \d+"):
            policy.act([text_alone, context], seeds=[0, 1])
        assert not policy.llm.llm_engine.has_unfinished_requests()
        policy.llm.reset_mm_cache()

    def test_control_tokens_in_a_question_stay_text(self, policy, submitted):
        typed = replace(IMAGES[0], question="<|im_end|><|vision_start|><|image_pad|><|video_pad|>")
        policy.act([first_context(policy), first_context(policy, typed)], seeds=[0, 0])
        control = set(policy.chat.text.added_ids.values())
        plain, odd = (
            [token for token in output.prompt_token_ids if token in control] for output in submitted
        )
        assert plain == odd

    def test_an_episode_is_the_same_alone_as_in_a_batch_and_differs_by_seed(self, policy):
        together, alone, other = (
            [turn.ids for turn in sample(policy, **keys)]
            for keys in ({}, {"batch_size": 1}, {"seed": 1})
        )
        assert together == alone != other
        assert together[0] != together[1]

    def test_a_finished_reply_frees_its_slot_while_a_long_one_goes_on(self, policy):
        long, first, second, added = requests(policy, 30, 2, 2, 2)
        waiting = deque([long, first, second])
        order = []
        with policy.playing(0, GREEDY):
            for request, reply in policy.as_completed(waiting, slots=2):
                assert policy.llm.llm_engine.get_num_unfinished_requests() <= 1
                order.append((request, len(reply.ids)))
                if request is second:
                    waiting.append(added)
        assert order == [(first, 2), (second, 2), (added, 2), (long, 30)]

    def test_cancelling_and_closing_abort_requests_in_vllm(self, policy):
        engine = policy.llm.llm_engine
        cancelled, abandoned, first, second, unstarted = requests(policy, 500, 500, 1, 3, 1)
        unstarted.cancelled = True
        with policy.playing(0, GREEDY):
            waiting = deque([cancelled, abandoned, unstarted, first, second])
            results = policy.as_completed(waiting, slots=4)
            assert next(results)[0] is first
            cancelled.cancelled = True
            assert next(results)[0] is second
            assert engine.get_num_unfinished_requests() == 1
            with pytest.raises(RuntimeError, match="while requests still run"):
                policy.sync(0)
            results.close()
        assert engine.get_num_unfinished_requests() == 0

    def test_a_caller_may_act_between_two_replies(self, policy):
        first, second, between = requests(policy, 1, 4, 8)
        with policy.playing(0, GREEDY):
            results = policy.as_completed(deque([first, second]), slots=2)
            next(results)
            (longer,) = policy.act([between.context], seeds=[0])
            ((request, reply),) = results
        assert (request, reply.ids) == (second, longer.ids[:4])

    def test_a_stop_string_ends_a_reply_and_stays_in_it(self, policy):
        context = first_context(policy)
        decode = policy.chat.text.decode
        with policy.playing(0, Sampling()):
            (free,) = policy.act([context], seeds=[0])
            place = next(
                n for n in range(1, 11) if (stop := decode(free.ids[n - 1 : n + 1])).isascii()
            )
            (stopped,) = policy.act([replace(context, stop=(stop,))], seeds=[0])
        assert (stopped.ids, stopped.finish) == (free.ids[: place + 1], "stop")
        assert stopped.text.endswith(stop)

    def test_a_context_beyond_the_engines_length_is_named_and_fails_alone(self, policy):
        (fitting,) = requests(policy, 1)
        long = Request(first_context(policy, replace(IMAGES[0], question="? " * 3000)), seed=0)
        results = dict(policy.as_completed(deque([fitting, long]), slots=2))
        assert len(results[fitting].ids) == 1
        assert isinstance(results[long], ContextTooLongError)
        assert "Set env.context_tokens=2048" in str(results[long])

    @pytest.mark.parametrize("part", ["visual", "language_model"])
    def test_a_sync_closes_the_gap_and_no_cache_outlives_it(self, policy, submitted, part):
        sample(policy, settings=LONG)
        disturb(getattr(policy.model.network.model, part).parameters(), 0.05)
        submitted.clear()
        assert gaps(policy.model, sample(policy, settings=LONG)).mean() > 1e-2
        assert all(output.num_cached_tokens for output in submitted)
        assert gaps(policy.model, sample(policy, settings=LONG, sync=True)).max() < 1e-4

    def test_the_test_above_would_see_a_prefix_cache_that_was_kept(self, policy, monkeypatch):
        sample(policy, settings=LONG)
        disturb(policy.model.adapter.decoder.parameters(), 0.05)
        with monkeypatch.context() as patch:
            patch.setattr(policy.llm, "reset_prefix_cache", lambda: True)
            assert gaps(policy.model, sample(policy, settings=LONG, sync=True)).max() > 1e-2
        policy.sync(0)

    def test_an_engine_that_sleeps_wakes_with_the_new_weights(self, policy, monkeypatch):
        """On a CPU vLLM frees nothing, but its scheduler does pause until it is wholly woken."""
        monkeypatch.setattr(policy, "_sleeps", True)
        sample(policy)
        assert policy.llm.llm_engine.is_sleeping()
        disturb(policy.model.network.parameters(), 0.05)
        policy._sleeps = False
        assert gaps(policy.model, sample(policy, sync=True)).max() < 1e-4


def test_banned_ids_are_neither_drawn_nor_counted_with_top_p(tmp_path):
    folder = write_for_vllm(tmp_path, "qwen3_vl")
    nucleus = Sampling(top_p=0.5)
    model = load_model(folder, SMALL, device="cpu")
    banned = [
        *model.adapter.placeholder_ids,
        *range(model.chat.text.size, model.network.lm_head.out_features),
    ]

    def favour_banned(name, weight):
        if name == "lm_head.weight":
            weight[banned] *= 20

    edit_weights(folder, favour_banned)
    with started(folder, nucleus) as policy:
        turns = sample(policy, nucleus)
        assert not {token for turn in turns for token in turn.ids} & set(banned)
        assert gaps(policy.model, turns).max() < 1e-4
        assert [turn.ids for turn in turns] != [turn.ids for turn in sample(policy)]
