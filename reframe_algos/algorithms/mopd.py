"""Multi-teacher on-policy distillation: the student plays, and a specialist scores each turn."""

from collections.abc import Mapping, Sequence

import torch
from pydantic import BaseModel, Field, PositiveInt
from torch import Tensor

from reframe_agents import Mark, Trajectory, Turn
from reframe_algos.algorithms.base import Algorithm, Loss, Score, Target, Tokens
from reframe_algos.algorithms.objectives import policy_loss, sampler_weights
from reframe_env.rules.gate import routes
from reframe_env.rules.state import Mode

_STALE_CAP = 2.0


class Teachers(BaseModel, frozen=True, extra="forbid", coerce_numbers_to_str=True):
    """Both are needed, since a call can send any turn to either. They may be one model."""

    image: str
    video: str


class Mopd(Algorithm, frozen=True):
    """Pushes each sampled token towards its teacher's log-probability.

    Attributes:
        advantage_clip: The bound on the teacher's log-probability less the student's.
        clip: How far from 1 the ratio is clipped.
    """

    teachers: Teachers
    mode: Mode | None = "mix"
    updates_per_batch: PositiveInt = 4
    advantage_clip: float = Field(5.0, gt=0)
    clip: float = Field(0.2, gt=0)

    @property
    def corrects_staleness(self) -> bool:
        return True

    @property
    def frozen_models(self) -> Mapping[str, str | None]:
        return self.teachers.model_dump()

    def targets(self, trajectories: Sequence[Trajectory], score: Score) -> list[Target]:
        turns = [turn for trajectory in trajectories for turn in trajectory.turns]
        routed = [route for trajectory in trajectories for route in routes(trajectory.episode)]
        scores = {}
        for name in self.frozen_models:
            own = [turn for turn, route in zip(turns, routed, strict=True) if route == name]
            scores[name] = iter(score(name, own))
        weights = mean_weights(trajectories, Mark.SAMPLED, len(trajectories))
        return [
            Target(turn, {"teacher": next(scores[route]), "sampled_weight": weight})
            for turn, route, weight in zip(turns, routed, weights, strict=True)
        ]

    def loss(self, tokens: Tokens) -> Loss:
        weights = tokens.values["sampled_weight"]
        gap = tokens.values["teacher"] - tokens.old_logprobs
        advantages = gap.clamp(-self.advantage_clip, self.advantage_clip)
        surrogate, clipped = policy_loss(
            "token-ratio", tokens, advantages, low=self.clip, high=self.clip
        )
        if tokens.stale:
            surrogate = surrogate * sampler_weights(tokens, cap=_STALE_CAP)
        sampled = weights > 0
        metrics = {"kl": -gap[sampled], "clipped_rate": clipped[sampled]}
        return Loss({"teacher": weights @ surrogate}, metrics)


def mean_weights(trajectories: Sequence[Trajectory], mark: Mark, divisor: int) -> list[Tensor]:
    """Return each turn's weights: a trajectory's tokens with `mark` share 1 / `divisor`."""

    def weights(turn: Turn, count: int) -> Tensor:
        return torch.tensor([1 / (count * divisor) if own == mark else 0.0 for own in turn.marks])

    counts = [
        sum(turn.marks.count(mark) for turn in trajectory.turns) for trajectory in trajectories
    ]
    return [
        weights(turn, count)
        for t, count in zip(trajectories, counts, strict=True)
        for turn in t.turns
    ]
