"""The objectives against TRL's, on a real model whose weights have moved, and their keys."""

from collections import defaultdict
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

from reframe_agents import Reply, Scorer, load_model
from reframe_algos import GdGrpo, Grpo, Mopd, Tokens, load_recipe
from reframe_algos.algorithms.overlong import length_penalty
from reframe_algos.algorithms.registry import describe_algorithm
from reframe_algos.training.update import Update, score_turns
from reframe_env import EpisodeSpec, InputError
from tests.algos.algorithms.test_losses import CALL, RIGHT, SAMPLE, WRONG, episode, loss_of
from tests.helpers import IMAGES, SMALL, VIDEOS, play, relative_error, take_gradient, turns_of

# Each objective in TRL's words.
TRL = {
    "dapo": {"loss_type": "dapo", "epsilon_high": 0.28},
    "dr-grpo": {"loss_type": "dr_grpo"},
    "gspo": {
        "loss_type": "grpo",
        "importance_sampling_level": "sequence",
        "epsilon_low": 3e-4,
        "epsilon_high": 4e-4,
    },
    "cispo": {"loss_type": "cispo", "epsilon_high": 5.0},
}
GROUP = 4


def trl_loss(objective, logprobs, old, reference, advantages, trained, sampler=None):
    """Return TRL's loss and metrics. The log-probabilities are lists with an episode in each."""
    from trl import GRPOTrainer

    def padded(rows):
        return pad_sequence(rows, batch_first=True)

    def unchanged(value, **_):
        return value

    mask = padded([torch.ones_like(row) * keep for row, keep in zip(old, trained, strict=True)])
    trainer = object.__new__(GRPOTrainer)
    vars(trainer).update(
        _get_per_token_logps_and_entropies=lambda *_, **__: (padded(logprobs), mask, None),
        _metrics={"train": defaultdict(list)},
        _entropy_bonus_enabled=False,
        accelerator=SimpleNamespace(
            num_processes=1, device="cpu", reduce=unchanged, gather=unchanged
        ),
        args=SimpleNamespace(delta=None, use_bias_correction_kl=False, steps_per_generation=1),
        model=SimpleNamespace(training=True),
        aux_loss_enabled=False,
        top_entropy_quantile=1.0,
        off_policy_mask_threshold=None,
        current_gradient_accumulation_steps=1,
        max_completion_length=2048,
        importance_sampling_level="token",
        epsilon_low=0.2,
        epsilon_high=0.2,
        beta=0.03 if reference else 0.0,
        use_vllm=sampler is not None,
        vllm_importance_sampling_correction=True,
        vllm_importance_sampling_mode="token_truncate",
        vllm_importance_sampling_clip_min=None,
        vllm_importance_sampling_clip_max=2.0,
    )
    vars(trainer).update(TRL[objective])
    inputs = dict.fromkeys(("prompt_ids", "prompt_mask", "completion_ids", "completion_mask"), mask)
    inputs |= {
        "advantages": advantages,
        "num_items_in_batch": mask.sum(),
        "old_per_token_logps": padded(old),
        "ref_per_token_logps": reference and padded(reference),
        "sampling_per_token_logps": sampler and padded(sampler),
    }
    return trainer._compute_loss(None, inputs), trainer._metrics["train"]


def trl_advantages(objective, rewards):
    grouped = torch.tensor(rewards).view(-1, GROUP)
    centred = grouped - grouped.mean(1, keepdim=True)
    scale = 1 if objective == "dr-grpo" else grouped.std(1, keepdim=True) + 1e-4
    return (centred / scale).flatten()


@pytest.fixture(scope="module")
def models(checkpoints):
    """A model, and the same after a step large enough for every bound to be met."""
    before, after = (
        load_model(checkpoints["qwen3_vl"], SMALL, device="cpu", train=True) for _ in range(2)
    )
    generator = torch.Generator().manual_seed(0)
    for weight in after.trained_parameters().values():
        weight.data += 0.04 * torch.randn(weight.shape, generator=generator)
    return before, after


@pytest.fixture(scope="module")
def batch(models):
    """Two groups of episodes with one to three turns. The last one runs out of tokens."""

    def said(text, seed):
        ids = torch.randint(40, 200, (3 + seed % 5,), generator=torch.Generator().manual_seed(seed))
        return Reply(text, ids=tuple(ids.tolist()))

    other = IMAGES[1].answers[0]
    scripts = [[CALL, RIGHT], [WRONG], [CALL, CALL, WRONG], [RIGHT]]
    scripts += [[CALL, other], [CALL, WRONG], [other], [CALL, WRONG]]
    plays = [
        (EpisodeSpec(IMAGES[n // GROUP]), [said(text, 7 * n + k) for k, text in enumerate(script)])
        for n, script in enumerate(scripts)
    ]
    *whole, last = play(models[0], plays)
    return [*whole, replace(last, stop_reason="turn_limit")]


def by_episode(model, batch):
    sizes = [sum(len(turn.ids) for turn in trajectory.turns) for trajectory in batch]
    return list(Scorer()(model, turns_of(batch)).split(sizes))


def second_update(algorithm, batch, models, max_tokens, **keys):
    before, after = models
    targets = algorithm.targets(batch, lambda _, turns: score_turns(Scorer(), before, turns, 10**6))
    update = Update(targets, Scorer(), max_tokens, **keys)
    assert update.backward(before, algorithm)["clipped_rate"] == 0
    take_gradient(before)
    return update.backward(after, algorithm), take_gradient(after)


@pytest.mark.parametrize(("kind", "masks"), [(Grpo, False), (GdGrpo, True)])
@pytest.mark.parametrize("objective", TRL)
def test_values_and_gradients_equal_trls_at_any_micro_batch_size(
    models, batch, objective, kind, masks
):
    algorithm = kind(objective=objective, mask_overlong=masks)
    rewards = [t.outcome.total if kind is GdGrpo else t.outcome.answer for t in batch]
    with torch.no_grad():
        old = by_episode(models[0], batch)
    trained = [True] * (len(batch) - 1) + [not masks]
    advantages = trl_advantages(objective, rewards)
    loss, theirs = trl_loss(objective, by_episode(models[1], batch), old, old, advantages, trained)
    loss.backward()
    expected = take_gradient(models[1])

    for max_tokens in (10**6, 1):  # at 1, each turn of an episode is in another micro-batch
        metrics, gradient = second_update(algorithm, batch, models, max_tokens)
        assert metrics["loss"] == pytest.approx(loss.item(), rel=1e-4)
        assert relative_error(gradient, expected) < 1e-4
        assert 0 < metrics["clipped_rate"] < 1
        if objective in ("dapo", "dr-grpo"):  # TRL counts the others' otherwise
            assert [metrics["clipped_rate"]] == pytest.approx(theirs["clip_ratio/region_mean"])


@pytest.mark.parametrize("objective", TRL)
def test_a_stale_batch_has_trls_truncated_importance_weights(models, batch, objective, monkeypatch):
    if objective == "gspo":
        # TRL spreads the weights' mean over the episode. Ours stay on their own tokens, so while
        # the ratio is 1 the gradient is that of TRL's token ratios, under the same reduction.
        monkeypatch.setitem(TRL["gspo"], "importance_sampling_level", "token")
        models = (models[0], models[0])
    generator = torch.Generator().manual_seed(0)

    def from_older_weights(turn):
        logprobs = Scorer()(models[0], [turn]) + torch.randn(len(turn.ids), generator=generator)
        return replace(turn, reply=replace(turn.reply, logprobs=tuple(logprobs.tolist())))

    with torch.no_grad():
        batch = [replace(t, turns=tuple(map(from_older_weights, t.turns))) for t in batch[:GROUP]]
        old = by_episode(models[0], batch)
    sampler = [torch.tensor([p for turn in t.turns for p in turn.reply.logprobs]) for t in batch]
    advantages = trl_advantages(objective, [t.outcome.answer for t in batch])
    now = by_episode(models[1], batch)
    loss, _ = trl_loss(objective, now, old, None, advantages, [True] * GROUP, sampler)
    algorithm = Grpo(objective=objective, kl_weight=0)
    metrics, gradient = second_update(algorithm, batch, models, 10**6, stale=True)
    assert metrics["loss"] == pytest.approx(loss.item(), rel=1e-4)
    loss.backward()
    assert relative_error(gradient, take_gradient(models[1])) < 1e-4


def test_a_stale_batch_is_weighted_in_distillation_too():
    old = torch.tensor([-2.0, -2.0])
    values = {"teacher": old + 1, "sampled_weight": torch.ones(2)}
    tokens = Tokens(old, old, old - torch.tensor([0.25, 9]).log(), torch.zeros(2).long(), values)
    algorithm = Mopd(teachers={"image": "a", "video": "b"})
    assert algorithm.loss(tokens).terms["teacher"] == -2
    assert algorithm.loss(replace(tokens, stale=True)).terms["teacher"] == pytest.approx(-2.25)


def test_entropy_is_that_of_the_whole_distribution(models, batch):
    model = models[0]
    with torch.no_grad():
        logits = Scorer(tree=False).read(model, turns_of(batch), lambda logits, *_: logits)
    algorithm = Grpo(kl_weight=0)
    metrics = Update(algorithm.targets(batch, None), Scorer(), 300).backward(model, algorithm)
    take_gradient(model)
    expected = torch.distributions.Categorical(logits=logits).entropy().mean()
    assert metrics["entropy"] == pytest.approx(expected.item(), rel=1e-5)


def test_a_key_beside_the_objective_overrides_its_preset():
    def algorithm(*overrides):
        return load_recipe("demo/image-rl", overrides).algorithm

    own = algorithm("algorithm.objective=gspo", "algorithm.clip=0.2")
    assert (own.clip, own.clip_high, own.reduction) == (0.2, 4e-4, "episode-mean")
    spelt_out = algorithm("algorithm.reduction=token-mean", "algorithm.clip_high=0.28")
    assert spelt_out.model_copy(update={"objective": "dapo"}) == GdGrpo(
        objective="dapo", token_divisor=8
    )
    with pytest.raises(InputError, match=r"algorithm\.objective.*dr-grpo"):
        algorithm("algorithm.objective=drgrpo")


def test_clip_alone_bounds_ppos_ratio_on_both_sides():
    group = [episode([RIGHT]), episode([WRONG])]
    algorithm = Grpo(kl_weight=0, clip=0.5, token_divisor=1, scale_advantages=False)
    found = loss_of(algorithm, group, [-1.0, -5.0], old=[-3.0, -3.0])
    assert found["policy"] == pytest.approx(-(1.5 * 0.5 - 0.5 * 0.5) / 2)


@pytest.mark.parametrize("stored", ["ppo", "gspo"])
def test_a_runs_own_recipe_does_not_hold_on_to_its_preset(stored):
    recipe = {"data": "drawn:image", "algorithm": describe_algorithm(Grpo(objective=stored))}
    assert load_recipe(recipe, ["algorithm.objective=cispo"]).algorithm == Grpo(objective="cispo")


def test_a_reward_is_asked_for_once_and_is_the_one_that_is_shown():
    asked = []

    class Counted(GdGrpo, frozen=True):
        def own_reward(self, trajectory):
            asked.append(trajectory)
            return 10 * trajectory.outcome.answer

    algorithm = Counted(kl_weight=0)
    batch = [episode([RIGHT]), episode([WRONG]), episode([RIGHT], drop_original=True)]
    batch += [episode([WRONG], sample=IMAGES[1])] * 2
    rewarded = algorithm.rewarded(algorithm.rewarded(batch))
    assert algorithm.silent(rewarded) == [False, False, True, True, True]
    assert algorithm.measure(rewarded) == {"reward/trained": 4, "silent_rate": 2 / 3}
    assert [t.values["reward"] for t in algorithm.targets(rewarded, None)] == [10, 0, 10, 0, 0]
    assert len(asked) == len(batch)


def lasting(*lengths, sample=SAMPLE, **settings):
    replies = [Reply(CALL, ids=(0,) * length) for length in lengths]
    replies[-1] = replace(replies[-1], text=RIGHT)
    return play(None, [(EpisodeSpec(sample), replies)], settings=SMALL.replace(**settings))[0]


def test_the_length_penalty_is_trls_at_whichever_limit_is_nearest():
    from trl.rewards import get_soft_overlong_punishment

    lengths = range(2, 23)
    expected = get_soft_overlong_punishment(20, 8)([[0] * length for length in lengths])
    for make in (
        lambda n: lasting(2, n, turn_tokens=20),
        lambda n: lasting(n, sample=VIDEOS[0], video_turn_tokens=20),
        lambda n: lasting(n // 2, n - n // 2, turn_tokens=20, episode_tokens=20),
    ):
        assert [length_penalty(make(n), 8) for n in lengths] == pytest.approx(expected)
    rewarded = Grpo(overlong_buffer=8).rewarded([lasting(14, turn_tokens=20)])
    assert rewarded[0].reward == 0.75


def test_an_episode_that_runs_over_has_no_loss_but_stays_in_the_baseline():
    out_of_calls = episode([CALL] * (SMALL.max_calls + 1))
    out_of_tokens = episode([Reply("So", "length")])
    algorithm = Grpo(kl_weight=0, scale_advantages=False, mask_overlong=True)
    targets = algorithm.targets([out_of_calls, episode([RIGHT]), out_of_tokens], None)
    assert [target.values["advantage"] for target in targets] == pytest.approx([2 / 3])
    shaped = GdGrpo(kl_weight=0, objective="dapo", mask_overlong=True)
    assert shaped.targets([out_of_calls, out_of_tokens], None) == []
    assert shaped.silent([out_of_calls, out_of_tokens]) == [True, True]
