"""What an algorithm is. The trainer knows no more about one than this."""

import random
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, Self, get_args

from pydantic import BaseModel, PositiveInt
from torch import Tensor

from reframe_agents import Policy, Rollouts, Trajectory, Turn
from reframe_agents.models.segments import Segment
from reframe_algos.algorithms.divergences import Divergence
from reframe_env import Call, Episode, EpisodeSpec, InputError, Move, Sample, Settings
from reframe_env.rules.state import Mode

AVERAGE = "average"
"""The name of the student's moving average, as a model that scores or teaches."""


class Score(Protocol):
    """What the trainer lends an algorithm while it makes targets."""

    @property
    def rollouts(self) -> Rollouts:
        """The trainer's own, for writing other contexts in the model's tokens. Do not play them."""

    def __call__(self, name: str, turns: Sequence[Turn], /) -> list[Tensor]:
        """Return the log-probability of each turn's ids, under a frozen model or `AVERAGE`."""


@dataclass(frozen=True)
class Teacher:
    """A model whose whole next-token distribution the student's is compared with, at each token.

    Attributes:
        name: One of `frozen_models`, or `AVERAGE`.
        divergence: `reverse-kl` or `jsd`.
        context: What it is shown before the turn, if not what the student was.
    """

    name: str
    divergence: Divergence
    context: tuple[Segment, ...] | None = None

    def __post_init__(self) -> None:
        if self.divergence not in get_args(Divergence):
            raise InputError(
                f"A teacher's divergence is {self.divergence!r}. Give reverse-kl or jsd."
            )


@dataclass(frozen=True)
class Target:
    """A turn to train on, and what its loss needs: by name, a number for each id or one for all.

    Weights must already be divided by the batch's totals, so that micro-batches' losses add up.

    Attributes:
        sequence: Targets of one question that have the same number here make up one sequence, for
            `Tokens.sequence_log_ratios`.
        teacher: Whom the turn is compared with, for `Tokens.divergences`.
    """

    turn: Turn
    values: Mapping[str, Tensor | float]
    sequence: int | None = None
    teacher: Teacher | None = None


@dataclass(frozen=True)
class Tokens:
    """The ids of a micro-batch's targets, side by side. Every tensor is [tokens].

    Attributes:
        logprobs: Under the weights being trained. Only this and `divergences` have a gradient.
        old_logprobs: Under the weights as they were before the batch's first update.
        sampler_logprobs: As the sampler reported them, or else `old_logprobs`.
        turns: Which target each token belongs to, from 0. A micro-batch holds only whole turns.
        values: The targets' values.
        stale: Whether older weights than those of `old_logprobs` played the episodes.
        sequence_log_ratios: The mean of `logprobs - old_logprobs` over the token's whole sequence,
            even where that spans micro-batches. None if the targets name no sequences.
        divergences: From each token's teacher, or 0 where it has none. None if no target of the
            batch has one.
    """

    logprobs: Tensor
    old_logprobs: Tensor
    sampler_logprobs: Tensor
    turns: Tensor
    values: Mapping[str, Tensor]
    stale: bool = False
    sequence_log_ratios: Tensor | None = None
    divergences: Tensor | None = None


@dataclass(frozen=True)
class Loss:
    """Scalar `terms`, whose sum is minimised, and per-token `metrics`, whose means are logged."""

    terms: Mapping[str, Tensor]
    metrics: Mapping[str, Tensor] = field(default_factory=dict)


class Algorithm(BaseModel, ABC, frozen=True, extra="forbid"):
    """A way to learn. Its fields are its recipe keys. Only `targets` and `loss` have to be written.

    Attributes:
        mode: Which tools are offered; by default, the one for each row's modality.
        updates_per_batch: Optimiser steps taken on each batch of episodes.
    """

    mode: Mode | None = None
    updates_per_batch: PositiveInt = 1

    @property
    def frozen_models(self) -> Mapping[str, str | None]:
        """The models that `targets` scores with: a hub id or folder, or None for the first one."""
        return {}

    @property
    def moving_average(self) -> float | None:
        """How far the model `AVERAGE` moves towards the student after each step, if it is kept."""
        return None

    @property
    def needs_answers(self) -> bool:
        """Whether a row that has no answer is unfit to train on."""
        return True

    @property
    def demonstrator(self) -> Policy | None:
        """Who plays the episodes, if not the model being trained."""
        return None

    @property
    def corrects_staleness(self) -> bool:
        """Whether `loss` weights `stale` tokens by their importance, as `overlap` needs."""
        return False

    @property
    def extra_rounds(self) -> int:
        """The most rounds of rollouts that a batch may take to replace its `silent` episodes."""
        return 0

    def for_rows(self, samples: Sequence[Sample], settings: Settings) -> Self:
        """Return the algorithm whose `targets` and `loss` suit a run on these rows."""
        return self

    def episodes(
        self, samples: Sequence[Sample], *, progress: float, rng: random.Random
    ) -> list[EpisodeSpec]:
        """Say which episodes to play on a batch. Keep those of one question together."""
        return [EpisodeSpec(sample, self.mode, progress=progress) for sample in samples]

    def intervene(self, episode: Episode, move: Move) -> Call | None:
        """Return a call to run in place of the policy's move, if any."""
        return None

    def rewarded(self, trajectories: Sequence[Trajectory]) -> list[Trajectory]:
        """Fill in each `reward` that is missing. The methods below are given what this returns."""
        return list(trajectories)

    def silent(self, trajectories: Sequence[Trajectory]) -> list[bool]:
        """Say of each episode whether its group teaches nothing."""
        return [False] * len(trajectories)

    def measure(self, trajectories: Sequence[Trajectory]) -> dict[str, float]:
        """Return the algorithm's own metrics of a batch."""
        return {}

    @abstractmethod
    def targets(self, trajectories: Sequence[Trajectory], score: Score) -> list[Target]:
        """Turn a batch of trajectories into things to train on, in the same order."""

    @abstractmethod
    def loss(self, tokens: Tokens) -> Loss:
        """Return a micro-batch's share of the batch's loss."""
