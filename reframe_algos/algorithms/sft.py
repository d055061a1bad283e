"""Supervised training on canonical trajectories: a warm-up for models that cannot call tools yet."""

import random
from collections.abc import Sequence

from reframe_agents import OraclePolicy, Policy, Trajectory
from reframe_algos.algorithms.base import Algorithm, Loss, Score, Target, Tokens
from reframe_env import EpisodeSpec, Sample
from reframe_env.rules.state import Mode


class Sft(Algorithm, frozen=True):
    """Imitates the oracle's turns.

    Attributes:
        other_modes: Modes to draw from beside `mode`, so that the model meets every prompt that it will be given.
    """

    other_modes: tuple[Mode, ...] = ()

    @property
    def demonstrator(self) -> Policy:
        return OraclePolicy()

    def episodes(
        self, samples: Sequence[Sample], *, progress: float, rng: random.Random
    ) -> list[EpisodeSpec]:
        return [
            EpisodeSpec(sample, rng.choice([self.mode, *self.other_modes]), progress=progress)
            for sample in samples
        ]

    def targets(self, trajectories: Sequence[Trajectory], score: Score) -> list[Target]:
        turns = [turn for trajectory in trajectories for turn in trajectory.turns]
        weight = 1 / sum(len(turn.ids) for turn in turns)
        return [Target(turn, {"weight": weight}) for turn in turns]

    def loss(self, tokens: Tokens) -> Loss:
        return Loss({"nll": -(tokens.values["weight"] @ tokens.logprobs)})
