"""OG-MOPD: distillation in which a bad call is replaced by the canonical one, which is imitated.

The teachers then score an answer given with the evidence in view, and not one given without it.
"""

from collections.abc import Sequence
from dataclasses import replace

from pydantic import Field

from reframe_agents import Mark, Trajectory
from reframe_algos.algorithms.base import Loss, Score, Target, Tokens
from reframe_algos.algorithms.mopd import Mopd, mean_weights
from reframe_env import Call, Episode, Move
from reframe_env.rules.gate import review


class OgMopd(Mopd, frozen=True):
    """MOPD with the gate on.

    Attributes:
        nll_weight: On the negative log-likelihood of the injected calls.
    """

    nll_weight: float = Field(1.0, ge=0)

    def intervene(self, episode: Episode, move: Move) -> Call | None:
        return review(episode, move).replacement

    def targets(self, trajectories: Sequence[Trajectory], score: Score) -> list[Target]:
        repaired = sum(
            any(turn.injected for turn in trajectory.turns) for trajectory in trajectories
        )
        weighted = zip(
            super().targets(trajectories, score),
            mean_weights(trajectories, Mark.INJECTED, repaired),
            strict=True,
        )
        return [
            replace(target, values={**target.values, "injected_weight": weight})
            for target, weight in weighted
        ]

    def loss(self, tokens: Tokens) -> Loss:
        distilled = super().loss(tokens)
        nll = -(tokens.values["injected_weight"] @ tokens.logprobs)
        return Loss({**distilled.terms, "nll": self.nll_weight * nll}, distilled.metrics)
