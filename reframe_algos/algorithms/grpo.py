"""Outcome GRPO: push a question's rollouts towards the better ones, judged by the answer alone."""

import random
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from reframe_agents import Trajectory, Turn
from reframe_algos.algorithms.advantages import group_advantages
from reframe_algos.algorithms.base import Algorithm, Loss, Score, Target, Tokens
from reframe_algos.algorithms.objectives import (
    PRESETS,
    Objective,
    Reduction,
    Surrogate,
    kl_estimate,
    policy_loss,
    sampler_weights,
    token_weights,
)
from reframe_algos.algorithms.overlong import length_penalty, ran_over
from reframe_algos.algorithms.rewards import checked_reward
from reframe_env import EpisodeSpec, Sample
from reframe_env.plugins import load_object

_USUAL_ROUNDS = 4


class Grpo(Algorithm, frozen=True):
    """Group-relative policy optimisation, with a divergence from the starting model.

    Attributes:
        rollouts: Episodes for each question.
        reward: Your own function from a trajectory to a number, as `module:function`.
        kl_weight: On the divergence from the starting model. At 0 no reference is loaded.
        objective: `ppo`, `dapo`, `dr-grpo`, `gspo` or `cispo`. It sets `scale_advantages`,
            `reduction`, `surrogate`, `clip` and `clip_high`, except those that you set yourself.
        scale_advantages: Divide a group's advantages by the standard deviation of its rewards.
        reduction: How tokens add up. `turn-sum` sums each turn and averages an episode's turns.
            `episode-sum` and `episode-mean` sum or average an episode's tokens. All three then
            average the episodes. `token-mean` averages all the tokens of the batch.
        surrogate: `token-ratio` is PPO's. `episode-ratio` clips the geometric mean of an episode's
            ratios instead. `clipped-weight` weights each log-probability by its clipped ratio.
        clip: How far below 1 the ratio is clipped.
        clip_high: How far above 1 it is clipped. With none, as far as `clip`.
        token_divisor: Divides the sums of `turn-sum` and `episode-sum`, in place of their lengths.
        sampler_cap: The most that a token is weighted up where sampler and trainer differ.
        resample: The most extra rounds of rollouts that a batch takes to replace the groups that
            teach nothing. `true` is 4.
        overlong_buffer: Take up to 1 off the reward over this many tokens before `env.turn_tokens`
            or `env.episode_tokens`. At 0 there is no such penalty.
        mask_overlong: Do not train on an episode that ran out of tokens or of calls. Its reward
            still counts in its group's baseline.
    """

    rollouts: int = Field(8, ge=2)
    reward: str | None = None
    kl_weight: float = Field(0.03, ge=0)
    objective: Objective = "ppo"
    scale_advantages: bool = True
    reduction: Reduction = "turn-sum"
    surrogate: Surrogate = "token-ratio"
    clip: float = Field(0.2, gt=0)
    clip_high: float | None = Field(None, gt=0)
    token_divisor: PositiveInt = 2048
    sampler_cap: float = Field(2.0, ge=1)
    resample: NonNegativeInt = 0
    overlong_buffer: NonNegativeInt = 0
    mask_overlong: bool = False

    @model_validator(mode="before")
    @classmethod
    def _over_the_preset(cls, keys: Any) -> Any:
        if not isinstance(keys, Mapping):
            return keys
        objective = keys.get("objective", cls.model_fields["objective"].default)
        # Only what differs from `ppo`, so that a subclass's own defaults hold under that.
        preset = PRESETS.get(str(objective), {}).items() - PRESETS["ppo"].items()
        return {**dict(preset), **keys}

    @field_validator("resample", mode="before")
    @classmethod
    def _true_is_usual(cls, rounds: Any) -> Any:
        return _USUAL_ROUNDS if rounds is True else rounds

    @field_validator("reward")
    @classmethod
    def _can_be_called(cls, name: str | None) -> str | None:
        if name is not None and not callable(load_object(name, "reward")):
            raise ValueError(
                f"{name!r} is not a function. Name one that takes a trajectory and returns a number"
            )
        return name

    @property
    def corrects_staleness(self) -> bool:
        return True

    @property
    def frozen_models(self) -> Mapping[str, str | None]:
        return {"reference": None} if self.kl_weight else {}

    @property
    def extra_rounds(self) -> int:
        return self.resample

    def episodes(
        self, samples: Sequence[Sample], *, progress: float, rng: random.Random
    ) -> list[EpisodeSpec]:
        return [
            spec
            for spec in super().episodes(samples, progress=progress, rng=rng)
            for _ in range(self.rollouts)
        ]

    def own_reward(self, trajectory: Trajectory) -> float:
        return trajectory.outcome.answer

    def rewarded(self, trajectories: Sequence[Trajectory]) -> list[Trajectory]:
        rewards = self._rewards(trajectories)
        return [replace(t, reward=reward) for t, reward in zip(trajectories, rewards, strict=True)]

    def silent(self, trajectories: Sequence[Trajectory]) -> list[bool]:
        advantages = self._advantages(trajectories)
        teaching = {
            self._group(trajectory)
            for trajectory, advantage in zip(trajectories, advantages, strict=True)
            if advantage and self._trained_turns(trajectory)
        }
        return [self._group(trajectory) not in teaching for trajectory in trajectories]

    def measure(self, trajectories: Sequence[Trajectory]) -> dict[str, float]:
        if not trajectories:
            return {}
        trajectories = self.rewarded(trajectories)
        groups = dict(zip(map(self._group, trajectories), self.silent(trajectories), strict=True))
        return {
            "reward/trained": fmean(self._rewards(trajectories)),
            "silent_rate": fmean(groups.values()),
        }

    def targets(self, trajectories: Sequence[Trajectory], score: Score) -> list[Target]:
        trajectories = self.rewarded(trajectories)
        rewards = self._rewards(trajectories)
        advantages = self._advantages(trajectories)
        turns = list(map(self._trained_turns, trajectories))
        lengths = [[len(turn.ids) for turn in own] for own in turns]
        weights = token_weights(self.reduction, lengths, self.token_divisor)

        targets = []
        for place, trajectory in enumerate(trajectories):
            advantage = advantages[place]
            sequence = place if self.surrogate == "episode-ratio" else None
            for turn in turns[place]:
                # A badly formed final turn is never reinforced, however well its episode did.
                is_invalid = turn is trajectory.turns[-1] and trajectory.outcome.faults
                values = {
                    "reward": rewards[place],
                    "advantage": min(advantage, 0) if is_invalid else advantage,
                    "weight": weights[place],
                }
                targets.append(Target(turn, values, sequence))
        if not self.kl_weight:
            return targets
        references = score("reference", [target.turn for target in targets])
        return [
            replace(target, values={**target.values, "reference": reference})
            for target, reference in zip(targets, references, strict=True)
        ]

    def loss(self, tokens: Tokens) -> Loss:
        weights = sampler_weights(tokens, cap=self.sampler_cap) * tokens.values["weight"]
        policy, clipped = policy_loss(
            self.surrogate,
            tokens,
            tokens.values["advantage"],
            low=self.clip,
            high=self.clip_high or self.clip,
        )
        terms = {"policy": weights @ policy}
        metrics = {"clipped_rate": clipped}
        if self.kl_weight:
            metrics["kl"] = kl_estimate(tokens.logprobs, tokens.values["reference"])
            terms["kl"] = self.kl_weight * (weights @ metrics["kl"])
        return Loss(terms, metrics)

    def _group(self, trajectory: Trajectory) -> Hashable:
        """Return what a rollout shares with those that it is compared with."""
        # Rollouts that lose their originals face a harder task, so they form their own group.
        return trajectory.episode.sample, trajectory.episode.mode, trajectory.episode.spec.drops

    def _rewards(self, trajectories: Sequence[Trajectory]) -> list[float]:
        """Return each episode's reward. One that has been worked out is not asked for again."""
        function = load_object(self.reward, "reward") if self.reward else self.own_reward
        rewards = []
        for trajectory in trajectories:
            reward = trajectory.reward
            if reward is None:
                reward = checked_reward(function, trajectory)
                if self.overlong_buffer:
                    reward += length_penalty(trajectory, self.overlong_buffer)
            rewards.append(reward)
        return rewards

    def _advantages(self, trajectories: Sequence[Trajectory]) -> list[float]:
        groups = list(map(self._group, trajectories))
        return group_advantages(self._rewards(trajectories), groups, scale=self.scale_advantages)

    def _trained_turns(self, trajectory: Trajectory) -> list[Turn]:
        if self.mask_overlong and ran_over(trajectory):
            return []
        return [turn for turn in trajectory.turns if turn.ids]
