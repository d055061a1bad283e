"""Multi-teacher on-policy distillation: the student plays, and a specialist scores each turn."""

from collections.abc import Mapping, Sequence
from typing import Literal

import torch
from pydantic import BaseModel, Field, PositiveInt
from torch import Tensor

from reframe_agents import Mark, Trajectory
from reframe_algos.algorithms.base import Algorithm, Loss, Score, Target, Teacher, Tokens
from reframe_algos.algorithms.objectives import policy_loss, sampler_weights
from reframe_env.rules.gate import routes
from reframe_env.rules.state import Mode

_STALE_CAP = 2.0


class Teachers(BaseModel, frozen=True, extra="forbid", coerce_numbers_to_str=True):
    """Both are needed, since a call can send any turn to either. They may be one model.

    Attributes:
        image: The hub id or folder of the model that scores turns on images, and crops.
        video: That of the model that scores turns on videos, until they crop a frame.
    """

    image: str
    video: str


class Mopd(Algorithm, frozen=True):
    """Pushes the student towards its teacher, at each token that it sampled.

    Attributes:
        teachers: The models that score image turns and video turns.
        divergence: `sampled` estimates the reverse KL from the sampled token alone. `reverse-kl`
            and `jsd` compare the two distributions over the whole vocabulary.
        advantage_clip: With `sampled`, the bound on the teacher's log-probability less the
            student's.
        clip: With `sampled`, how far from 1 the ratio is clipped.
    """

    teachers: Teachers
    mode: Mode | None = "mix"
    updates_per_batch: PositiveInt = 4
    divergence: Literal["sampled", "reverse-kl", "jsd"] = "sampled"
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
        weights = mean_weights(trajectories, Mark.SAMPLED, len(trajectories))
        if self.divergence != "sampled":
            return [
                Target(turn, {"sampled_weight": weight}, teacher=Teacher(route, self.divergence))
                for turn, route, weight in zip(turns, routed, weights, strict=True)
            ]
        scores = {}
        for name in self.frozen_models:
            own = [turn for turn, route in zip(turns, routed, strict=True) if route == name]
            scores[name] = iter(score(name, own))
        return [
            Target(turn, {"teacher": next(scores[route]), "sampled_weight": weight})
            for turn, route, weight in zip(turns, routed, weights, strict=True)
        ]

    def loss(self, tokens: Tokens) -> Loss:
        weights = tokens.values["sampled_weight"]
        sampled = weights > 0
        if tokens.divergences is not None:
            # No importance weight: these are exact at each position, whoever sampled its token.
            name = "jsd" if self.divergence == "jsd" else "kl"
            exact = tokens.divergences
            return Loss({"teacher": weights @ exact}, {name: exact[sampled]})
        gap = tokens.values["teacher"] - tokens.old_logprobs
        advantages = gap.clamp(-self.advantage_clip, self.advantage_clip)
        surrogate, clipped = policy_loss(
            "token-ratio", tokens, advantages, low=self.clip, high=self.clip
        )
        if tokens.stale:
            surrogate = surrogate * sampler_weights(tokens, cap=_STALE_CAP)
        metrics = {"kl": -gap[sampled], "clipped_rate": clipped[sampled]}
        return Loss({"teacher": weights @ surrogate}, metrics)


def mean_weights(trajectories: Sequence[Trajectory], mark: Mark, divisor: int) -> list[Tensor]:
    """Return each turn's weights: a trajectory's tokens with `mark` share 1 / `divisor`."""
    weights = []
    for trajectory in trajectories:
        count = sum(turn.marks.count(mark) for turn in trajectory.turns)
        share = 1 / (count * divisor) if count else 0.0
        for turn in trajectory.turns:
            weights.append(torch.tensor([share if own == mark else 0.0 for own in turn.marks]))
    return weights
