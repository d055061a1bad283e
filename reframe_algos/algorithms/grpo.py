"""Outcome GRPO: push a question's rollouts towards the better ones, judged by the answer alone."""

import random
from collections.abc import Hashable, Mapping, Sequence

from pydantic import Field, PositiveInt, field_validator

from reframe_agents import Trajectory
from reframe_algos.algorithms.advantages import group_advantages
from reframe_algos.algorithms.base import Algorithm, Loss, Score, Target, Tokens
from reframe_algos.algorithms.objectives import clipped_policy_loss, kl_estimate, sampler_weights
from reframe_algos.algorithms.rewards import checked_reward
from reframe_env import EpisodeSpec, Sample
from reframe_env.plugins import load_object


class Grpo(Algorithm, frozen=True):
    """Group-relative policy optimisation, with a divergence from the starting model.

    Attributes:
        rollouts: Episodes for each question.
        reward: Your own function from a trajectory to a number, as `module:function`.
        kl_weight: On the divergence from the starting model. At 0 no reference is loaded.
        token_divisor: Divides each turn's summed loss, in place of its own length.
        sampler_cap: The most that a turn is weighted up where sampler and trainer differ.
    """

    rollouts: int = Field(8, ge=2)
    reward: str | None = None
    kl_weight: float = Field(0.03, ge=0)
    clip: float = Field(0.2, gt=0)
    token_divisor: PositiveInt = 2048
    sampler_cap: float = Field(2.0, ge=1)

    @field_validator("reward")
    @classmethod
    def _can_be_called(cls, name: str | None) -> str | None:
        if name is not None and not callable(load_object(name, "reward")):
            raise ValueError(
                f"{name!r} is not a function. Name one that takes a trajectory and returns a number"
            )
        return name

    @property
    def frozen_models(self) -> Mapping[str, str | None]:
        return {"reference": None} if self.kl_weight else {}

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

    def _group(self, trajectory: Trajectory) -> Hashable:
        """Return what a rollout shares with those that it is compared with."""
        # Rollouts that lose their originals face a harder task, so they form their own group.
        return trajectory.episode.sample, trajectory.episode.mode, trajectory.episode.spec.drops

    def targets(self, trajectories: Sequence[Trajectory], score: Score) -> list[Target]:
        function = load_object(self.reward, "reward") if self.reward else self.own_reward
        rewards = [checked_reward(function, trajectory) for trajectory in trajectories]
        groups = list(map(self._group, trajectories))
        targets = []
        for trajectory, advantage in zip(
            trajectories, group_advantages(rewards, groups), strict=True
        ):
            turns = [turn for turn in trajectory.turns if turn.ids]
            for turn in turns:
                # A badly formed final turn is never reinforced, however well its episode did.
                is_invalid = turn is trajectory.turns[-1] and trajectory.outcome.faults
                values = {
                    "advantage": min(advantage, 0) if is_invalid else advantage,
                    "weight": 1 / (len(trajectories) * len(turns) * self.token_divisor),
                }
                targets.append(Target(turn, values))
        if not self.kl_weight:
            return targets
        references = score("reference", [target.turn for target in targets])
        return [
            Target(t.turn, {**t.values, "reference": r})
            for t, r in zip(targets, references, strict=True)
        ]

    def loss(self, tokens: Tokens) -> Loss:
        correction = sampler_weights(
            tokens.old_logprobs, tokens.sampler_logprobs, tokens.turns, cap=self.sampler_cap
        )
        weights = correction * tokens.values["weight"]
        policy = clipped_policy_loss(
            tokens.logprobs, tokens.old_logprobs, tokens.values["advantage"], clip=self.clip
        )
        if not self.kl_weight:
            return Loss({"policy": weights @ policy})
        kl = kl_estimate(tokens.logprobs, tokens.values["reference"])
        return Loss({"policy": weights @ policy, "kl": self.kl_weight * (weights @ kl)}, {"kl": kl})
