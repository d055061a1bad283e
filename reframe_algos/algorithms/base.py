"""What an algorithm is. The trainer knows no more about one than this."""

import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from pydantic import BaseModel, PositiveInt
from torch import Tensor

from reframe_agents import Policy, Trajectory, Turn
from reframe_env import Call, Episode, EpisodeSpec, Move, Sample
from reframe_env.rules.state import Mode

Score = Callable[[str, Sequence[Turn]], list[Tensor]]
"""Returns the log-probability of each turn's ids, under a model named in `frozen_models`."""


@dataclass(frozen=True)
class Target:
    """A turn to train on, and what its loss needs: by name, a number for each id or one for all.

    Weights must already be divided by the batch's totals, so that micro-batches' losses add up.

    Attributes:
        sequence: Targets of one question that have the same number here make up one sequence, for
            `Tokens.sequence_log_ratios`.
    """

    turn: Turn
    values: Mapping[str, Tensor | float]
    sequence: int | None = None


@dataclass(frozen=True)
class Tokens:
    """The ids of a micro-batch's targets, side by side. Every tensor is [tokens].

    Attributes:
        logprobs: Under the weights being trained. Only this has a gradient.
        old_logprobs: Under the weights as they were before the batch's first update.
        sampler_logprobs: As the sampler reported them, or else `old_logprobs`.
        turns: Which target each token belongs to, from 0. A micro-batch holds only whole turns.
        values: The targets' values.
        stale: Whether older weights than those of `old_logprobs` played the episodes.
        sequence_log_ratios: The mean of `logprobs - old_logprobs` over the token's whole sequence,
            even where that spans micro-batches. None if the targets name no sequences.
    """

    logprobs: Tensor
    old_logprobs: Tensor
    sampler_logprobs: Tensor
    turns: Tensor
    values: Mapping[str, Tensor]
    stale: bool = False
    sequence_log_ratios: Tensor | None = None


@dataclass(frozen=True)
class Loss:
    """Scalar `terms`, whose sum is minimised, and per-token `metrics`, whose means are logged."""

    terms: Mapping[str, Tensor]
    metrics: Mapping[str, Tensor] = field(default_factory=dict)


class Algorithm(BaseModel, ABC, frozen=True, extra="forbid"):
    """Its fields are its keys in a recipe. Only `targets` and `loss` have to be written.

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
