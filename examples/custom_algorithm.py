"""Rejection sampling as an algorithm, and a reward for the shipped ones.

export PYTHONPATH=examples
reframe train RECIPE algorithm.name=custom_algorithm:BestOfGroup algorithm.rollouts=4
reframe train RECIPE algorithm.reward=custom_algorithm:brief
"""

import random
from collections.abc import Sequence

from reframe_agents import Trajectory
from reframe_algos import Algorithm, Loss, Target, Tokens
from reframe_env import EpisodeSpec, Sample


class BestOfGroup(Algorithm, frozen=True):
    """Play each question several times, and imitate its best episode."""

    rollouts: int = 8  # a field is a recipe key

    def episodes(
        self, samples: Sequence[Sample], *, progress: float, rng: random.Random
    ) -> list[EpisodeSpec]:
        return [
            EpisodeSpec(sample, self.mode, progress=progress)
            for sample in samples
            for _ in range(self.rollouts)
        ]

    def targets(self, trajectories: Sequence[Trajectory], score: object) -> list[Target]:
        groups = [
            trajectories[start : start + self.rollouts]
            for start in range(0, len(trajectories), self.rollouts)
        ]
        turns = [turn for group in groups for turn in max(group, key=brief).turns]
        # The whole batch's total, so that micro-batches add up.
        weight = 1 / sum(len(turn.ids) for turn in turns)
        return [Target(turn, {"weight": weight}) for turn in turns]

    def loss(self, tokens: Tokens) -> Loss:
        return Loss({"nll": -(tokens.values["weight"] @ tokens.logprobs)})


def brief(trajectory: Trajectory) -> float:
    """The paper's reward, less a little for each character written."""
    return trajectory.outcome.total - 0.001 * sum(len(turn.text) for turn in trajectory.turns)
