"""The real vLLM in this process, against the plain scorer."""

import json
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import count, groupby
from pathlib import Path

import pytest
import torch

from reframe_agents import Mark, Rollouts
from reframe_agents.engines.sampling import Sampling
from reframe_agents.engines.transformers_engine import TransformersPolicy
from reframe_agents.engines.vllm import VllmPolicy
from reframe_agents.models.loading import Lora, load_model
from reframe_agents.models.segments import visuals_in
from reframe_agents.scoring.scorer import Scorer
from reframe_env import ContextTooLongError, Episode, EpisodeSpec, InputError
from tests.agents.engines.forced_calls import call_twice, specs
from tests.checkpoints import edit_weights
from tests.deep import DEEP, deep_plays
from tests.helpers import IMAGES, SMALL, turns_of
from tests.vllm.tiny import OPTIONS, write_for_vllm

pytestmark = pytest.mark.vllm
LONG = SMALL.replace(
    prompts="default"
)  # the prefix cache holds whole blocks only, which a short prompt does not fill
VERSIONS = count(1)


@contextmanager
def started(folder, sampling=None, **keys):
    model = load_model(folder, SMALL, device="cpu", train=True, **keys)
    with closing(VllmPolicy(model, sampling or Sampling(), OPTIONS, train=True)) as policy:
        yield policy


def sample(policy, sampling=None, *, settings=SMALL, batch_size=64, seed=0, sync=False):
    version = next(VERSIONS) if sync else int(policy.llm.llm_engine.get_weight_version())
    with policy.playing(version, sampling or Sampling()):
        played = Rollouts(policy, settings, batch_size=batch_size).play(
            specs(), seed=seed, intervene=call_twice
        )
        turns = turns_of(played)
    assert {turn.reply.weights_version for turn in turns} == {version}
    return turns


@torch.no_grad()
def gaps(model, turns, temperature=1.0):
    found = []
    for turn in turns:
        sampled = turn.marks.count(Mark.SAMPLED)
        scored = Scorer(temperature, tree=False)(model, [turn])[:sampled]
        found += (scored - torch.tensor(turn.reply.logprobs[:sampled])).abs().tolist()
    assert len(found) > 100
    print(f"gap: largest {max(found):.2g}, mean {sum(found) / len(found):.2g}")
    return torch.tensor(found)


@torch.no_grad()
def disturb(weights, scale):
    generator = torch.Generator().manual_seed(next(VERSIONS))
    for weight in weights:
        weight.add_(scale * torch.randn(weight.shape, generator=generator))


def first_context(policy, sample=IMAGES[0], settings=SMALL, **keys):
    rollouts = Rollouts(policy, settings)
    episode = Episode(EpisodeSpec(sample), settings)
    return rollouts.context(episode, rollouts.dialect.conversation(episode, ()), **keys)


@pytest.fixture
def submitted(policy, monkeypatch):
    """What vLLM says of each request that it has finished."""
    outputs = []
    step = policy.llm.llm_engine.step
    monkeypatch.setattr(
        policy.llm.llm_engine, "step", lambda: (found := step(), outputs.extend(found))[0]
    )
    return outputs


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
        greedy = Sampling(temperature=0)
        with policy.playing(0, greedy):
            replies = policy.act(contexts, seeds=[0, 1])
        expected = TransformersPolicy(policy.model, greedy).act(contexts, seeds=[2, 3])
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

    def test_a_context_beyond_the_engines_length_is_named(self, policy):
        with pytest.raises(ContextTooLongError, match=r"Set env\.context_tokens=2048"):
            policy.act([first_context(policy, replace(IMAGES[0], question="? " * 3000))], seeds=[0])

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


def test_a_large_adapter_syncs_twice_leaves_the_base_alone_and_a_stray_name_is_an_error(tmp_path):
    with started(
        write_for_vllm(tmp_path, "qwen3_vl"), lora=Lora(rank=4), train_vision=True
    ) as policy:
        model = policy.model
        base = {
            name: weight.clone()
            for name, weight in model.network.named_parameters()
            if not weight.requires_grad
        }
        for _ in range(2):
            disturb(model.trained_parameters().values(), 0.05)
            assert gaps(model, sample(policy)).mean() > 1e-2
            assert gaps(model, sample(policy, sync=True)).max() < 1e-4
        assert all(
            torch.equal(model.network.get_parameter(name), weight) for name, weight in base.items()
        )

        mlp = model.adapter.decoder.layers[1].mlp
        mlp.stray_proj = mlp._modules.pop("down_proj")
        with pytest.raises(InputError, match=r"cannot take the weights.*stray_proj"):
            policy.sync(next(VERSIONS))


def test_a_float32_adapter_reaches_qwen35_in_bfloat16(tmp_path):
    with started(write_for_vllm(tmp_path, "qwen3_5"), lora=Lora(rank=4)) as policy:
        disturb(policy.model.trained_parameters().values(), 0.1)
        assert gaps(policy.model, sample(policy)).mean() > 0.3
        assert gaps(policy.model, sample(policy, sync=True)).mean() < 0.05
    load_model(
        str(tmp_path), SMALL, device="cpu"
    )  # with transformers' own configuration class, not vLLM's
