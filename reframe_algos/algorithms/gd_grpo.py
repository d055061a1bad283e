"""GD-GRPO: GRPO that pays for grounded calls, and sometimes takes the originals away after one.

On one modality's data it trains that modality's specialist. With `mode: mix` on both, it is Mix-RL.
"""

import random
from collections.abc import Hashable, Sequence
from dataclasses import replace

from pydantic import Field

from reframe_agents import Trajectory
from reframe_algos.algorithms.grpo import Grpo
from reframe_env import EpisodeSpec, Sample


class GdGrpo(Grpo, frozen=True):
    """GRPO with grounded rewards and dropout, each of which can be switched off.

    Attributes:
        shaping: Reward all four terms. Otherwise only the answer.
        fine_unannotated: Fine mistakes on rows without evidence too, as the paper does. No call is
            paid for there, so if most rows are such, the fines can teach the model not to call.
        drop_probability: The chance that a rollout loses its originals after a successful call.
        subgroups: Compare a rollout only with those of its question that share its dropout.
    """

    shaping: bool = True
    fine_unannotated: bool = True
    drop_probability: float = Field(0.5, ge=0, le=1)
    subgroups: bool = True

    def episodes(
        self, samples: Sequence[Sample], *, progress: float, rng: random.Random
    ) -> list[EpisodeSpec]:
        specs = super().episodes(samples, progress=progress, rng=rng)
        return [replace(spec, drop_original=rng.random() < self.drop_probability) for spec in specs]

    def own_reward(self, trajectory: Trajectory) -> float:
        is_annotated = trajectory.episode.sample.evidence.applicability != "unannotated"
        if self.shaping and (is_annotated or self.fine_unannotated):
            return trajectory.outcome.total
        return trajectory.outcome.answer

    def _group(self, trajectory: Trajectory) -> Hashable:
        if self.subgroups:
            return super()._group(trajectory)
        return trajectory.episode.sample, trajectory.episode.mode
