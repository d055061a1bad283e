"""Each loss against values worked out by hand."""

import math
import random
from dataclasses import replace

import numpy as np
import pytest
import torch

from reframe_agents import Mark, Reply, Turn
from reframe_algos import GdGrpo, Grpo, Mopd, OgMopd, Sft, Tokens
from reframe_algos.algorithms.advantages import group_advantages
from reframe_algos.algorithms.objectives import kl_estimate, policy_loss, sampler_weights
from reframe_env import EpisodeSpec, Evidence, InputError
from tests.helpers import IMAGES, VIDEOS, canonical, crop, play, select

TEACHERS = {"image": "a", "video": "b"}
SAMPLE = IMAGES[0]
RIGHT = SAMPLE.answers[0]
WRONG = "\\boxed{Z}"
CALL = crop(*SAMPLE.evidence.boxes[0])
S = Mark.SAMPLED
G = Mark.GLUE
J = Mark.INJECTED


def episode(turns, *marks, sample=SAMPLE, **spec):
    """A played episode whose turns have one token for each mark, or one sampled token."""
    (trajectory,) = play(None, [(EpisodeSpec(sample, **spec), turns)])
    call = canonical(sample)[:1]
    marked = [
        Turn(Reply(""), "", call[0] if J in m else None, (), (0,) * len(m), m)
        for m in marks or [(S,)] * len(turns)
    ]
    return replace(trajectory, turns=tuple(marked))


def loss_of(algorithm, trajectories, logprobs, *, old=None, sampler=None, frozen=None):
    targets = algorithm.targets(
        trajectories, lambda name, turns: [torch.full((len(t.ids),), frozen[name]) for t in turns]
    )
    sizes = [len(target.turn.ids) for target in targets]
    values = {
        key: torch.cat(
            [
                torch.as_tensor(t.values[key]).float().expand(size)
                for t, size in zip(targets, sizes, strict=True)
            ]
        )
        for key in targets[0].values
    }
    turns = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    tokens = Tokens(
        *map(torch.tensor, (logprobs, old or logprobs, sampler or old or logprobs)), turns, values
    )
    return {name: term.item() for name, term in algorithm.loss(tokens).terms.items()}


def advantages(algorithm, trajectories):
    return [target.values["advantage"] for target in algorithm.targets(trajectories, None)]


def test_advantages_are_standardised_within_a_subgroup():
    assert group_advantages([1.4, 0, 1, 0.5], [1, 1, 1, 0]) == pytest.approx(
        [0.8319, -1.1092, 0.2773, 0], abs=1e-4
    )


@pytest.mark.parametrize("rewards", [np.full(7, 0.9, np.float32), [0.1 + 0.2, 0.3], [1.7]])
def test_equal_rewards_give_exact_zeros(rewards):
    assert group_advantages(rewards, [0] * len(rewards)) == [0] * len(rewards)


def test_a_reward_that_is_not_a_number_names_its_question():
    class Broken(Grpo, frozen=True):
        def own_reward(self, trajectory):
            return math.nan

    with pytest.raises(InputError, match=f"{SAMPLE.id}' is nan"):
        advantages(Broken(), [episode([RIGHT])])


def test_an_episode_counts_once_in_its_baseline_however_many_turns_it_has():
    found = advantages(Grpo(kl_weight=0), [episode([CALL, CALL, RIGHT]), episode([WRONG])])
    size = 0.5 / (math.sqrt(0.5) + 1e-4)
    assert found == pytest.approx([size, size, size, -size])


def test_dropout_splits_a_group_even_when_no_call_was_made_but_not_on_unannotated_rows():
    def group(sample):
        return [
            episode([RIGHT], sample=sample, drop_original=True),
            episode([WRONG], sample=sample),
        ]

    assert advantages(GdGrpo(kl_weight=0), group(SAMPLE)) == [0, 0]
    assert advantages(GdGrpo(kl_weight=0), group(replace(SAMPLE, evidence=Evidence())))[0] > 0.7


def test_without_subgroups_a_question_has_one_baseline():
    group = [
        episode([RIGHT], drop_original=True),
        episode([WRONG]),
        episode([WRONG], sample=IMAGES[1]),
    ]
    size = 0.5 / (math.sqrt(0.5) + 1e-4)
    assert advantages(GdGrpo(kl_weight=0, subgroups=False), group) == pytest.approx(
        [size, -size, 0]
    )


def test_two_questions_with_one_id_are_not_one_group():
    assert advantages(
        Grpo(kl_weight=0),
        [episode([RIGHT]), episode([WRONG], sample=replace(IMAGES[1], id=SAMPLE.id))],
    ) == [0, 0]


def test_an_invalid_final_turn_is_never_reinforced_but_its_call_is():
    found = advantages(Grpo(kl_weight=0), [episode([CALL, RIGHT + "."]), episode([WRONG])])
    assert found[0] > 0 == found[1] > found[2]


def test_shaping_and_dropout_switch_off_separately():
    group = [episode([CALL, RIGHT]), episode([RIGHT])]
    assert advantages(GdGrpo(kl_weight=0), group)[0] > 0.7
    assert (
        advantages(GdGrpo(kl_weight=0, shaping=False), group)
        == advantages(Grpo(kl_weight=0), group)
        == [0, 0, 0]
    )
    for algorithm, low, high in [
        (GdGrpo(shaping=False), 170, 230),
        (GdGrpo(drop_probability=0), 0, 0),
        (Grpo(), 0, 0),
    ]:
        specs = algorithm.episodes(IMAGES[:50], progress=0.25, rng=random.Random(0))
        assert (len(specs), {spec.progress for spec in specs}) == (400, {0.25})
        assert low <= sum(spec.drop_original for spec in specs) <= high


def test_the_ratio_is_clipped_only_where_it_would_gain():
    logprobs = torch.tensor([1.5, 1.5, 0.5, 0.5]).log().requires_grad_()
    tokens = Tokens(logprobs, torch.zeros(4), torch.zeros(4), torch.arange(4), {})
    advantages = torch.tensor([2.0, -2, 2, -2])
    loss, clipped = policy_loss("token-ratio", tokens, advantages, low=0.2, high=0.2)
    assert clipped.tolist() == [True, False, False, True]
    loss.sum().backward()
    assert loss.tolist() == pytest.approx([-2.4, 3, -1, 1.6])
    assert logprobs.grad.tolist() == pytest.approx([0, 3, -1, 0])


def test_the_kl_estimate_and_its_cap():
    found = kl_estimate(torch.tensor([-1.0, -1, -2, -500]), torch.tensor([-1.0, -2, -1, 0]))
    assert found.tolist() == pytest.approx([0, 1 / math.e, math.e - 2, 10])


def test_the_sampler_weight_is_a_capped_geometric_mean_for_each_turn():
    ratios = torch.tensor([4, 0.5625, 9, 0.01]).log()
    tokens = Tokens(ratios, ratios, torch.zeros(4), torch.tensor([0, 0, 1, 2]), {})
    assert sampler_weights(tokens, cap=2).tolist() == pytest.approx([1.5, 1.5, 2, 0.01])


def test_gd_grpos_loss():
    # Rewards 1.7 and 0. The first episode has turns of 2 tokens and 1.
    # The second has 1 token, weighted by a half.
    group = [episode([CALL, RIGHT], (S, S), (S,)), episode([WRONG])]
    size = 0.85 / (0.85 * math.sqrt(2) + 1e-4)
    found = loss_of(
        GdGrpo(),
        group,
        [-1.0, -1, -2, -2],
        sampler=[-1.0, -1, -2, -2 + math.log(2)],
        frozen={"reference": -1.0},
    )
    assert found["policy"] == pytest.approx((-3 * size / 2 + 0.5 * size) / 2048 / 2, rel=1e-5)
    assert found["kl"] == pytest.approx(0.03 * (math.e - 2) * (1 / 2 + 0.5) / 2048 / 2, rel=1e-5)


def distilled():
    return [
        episode([CALL, RIGHT], (S, G, J, J), (S,), mode="mix"),
        episode([select(1), crop(0, 0, 500, 500, target=2), RIGHT], sample=VIDEOS[0], mode="mix"),
    ]


def test_mopds_loss_routes_clips_and_averages_by_trajectory():
    # The image teacher says -1 and the video teacher -9.
    # The video episode's crop hands its last two turns over.
    old = [-2.0, -7, -3, -5, -0.5, -1, -1, -4]
    found = loss_of(
        Mopd(teachers=TEACHERS), distilled(), old, frozen={"image": -1.0, "video": -9.0}
    )
    assert found == pytest.approx({"teacher": (-(1 - 0.5) / 2 - (-5 + 0 + 3) / 3) / 2})


def test_later_updates_keep_the_advantage_and_clip_the_ratio():
    found = loss_of(
        Mopd(teachers=TEACHERS), [episode([RIGHT])], [-2.0], old=[-3.0], frozen={"image": -1.0}
    )
    assert found["teacher"] == pytest.approx(-1.2 * 2)


def test_og_mopd_adds_the_nll_of_injected_tokens_over_repaired_trajectories():
    old = [-2.0, -7, -3, -5, -0.5, -1, -1, -4]
    frozen = {"image": -1.0, "video": -9.0}
    found = loss_of(OgMopd(teachers=TEACHERS, nll_weight=0.5), distilled(), old, frozen=frozen)
    assert found == pytest.approx(
        {
            "nll": 0.5 * (3 + 5) / 2,
            **loss_of(Mopd(teachers=TEACHERS), distilled(), old, frozen=frozen),
        }
    )
    assert loss_of(OgMopd(teachers=TEACHERS), [episode([RIGHT])], [-2.0], frozen=frozen)["nll"] == 0


def test_sfts_loss_is_the_mean_over_tokens():
    found = loss_of(
        Sft(), [episode([CALL, RIGHT], (J, J), (J,)), episode([RIGHT], (J,))], [-1.0, -2, -3, -6]
    )
    assert found == {"nll": 3}
    specs = Sft(other_modes=("mix", "direct")).episodes(
        IMAGES[:30], progress=0, rng=random.Random(0)
    )
    assert {spec.mode for spec in specs} == {None, "mix", "direct"}
