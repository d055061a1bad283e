"""Self-distillation from a privileged view, after Vision-OPD (arXiv 2605.18740).

The student answers from the whole picture, with no tool. The teacher is its own moving average, and
scores the same tokens with the evidence in view. There is no reward and no second model.

Vision-OPD shows the crop in the picture's place, and compares the top 100 tokens. Here the evidence
follows the picture as a tool's result, so that videos work too, and every token is compared.
"""

import random
from collections.abc import Sequence
from typing import Literal

from pydantic import Field, PositiveInt

from reframe_agents import Trajectory, forced_contexts
from reframe_algos.algorithms.base import AVERAGE, Algorithm, Loss, Score, Target, Teacher, Tokens
from reframe_env import EpisodeSpec, InputError, Sample


class SelfDistillation(Algorithm, frozen=True):
    """Teaches the model to answer at a glance as it would after a closer look.

    Attributes:
        mode: Always `direct`: a teacher that has the evidence would teach it never to call a tool.
        rollouts: Answers sampled for each question.
        divergence: `jsd` or `reverse-kl`, over the whole vocabulary.
        teacher_rate: How far the teacher moves towards the student after each step. At 0 it stays
            the starting model.
    """

    mode: Literal["direct"] = "direct"
    rollouts: PositiveInt = 8
    divergence: Literal["jsd", "reverse-kl"] = "jsd"
    teacher_rate: float = Field(0.05, ge=0, le=1)

    @property
    def moving_average(self) -> float:
        return self.teacher_rate

    @property
    def needs_answers(self) -> bool:
        return False

    @property
    def corrects_staleness(self) -> bool:
        return True  # a divergence is exact at each position, whoever sampled its token

    def episodes(
        self, samples: Sequence[Sample], *, progress: float, rng: random.Random
    ) -> list[EpisodeSpec]:
        specs = super().episodes(samples, progress=progress, rng=rng)
        return [spec for spec in specs for _ in range(self.rollouts)]

    def targets(self, trajectories: Sequence[Trajectory], score: Score) -> list[Target]:
        samples = dict.fromkeys(trajectory.episode.sample for trajectory in trajectories)
        views = {sample: forced_contexts(score.rollouts, sample).get("gt") for sample in samples}
        lessons = []
        for trajectory in trajectories:
            view = views[trajectory.episode.sample]
            if view is not None:
                teacher = Teacher(AVERAGE, self.divergence, view.segments)
                lessons.append((trajectory.turns[0], teacher))

        first = trajectories[0].episode
        if not lessons and first.spec.progress == 0:
            raise InputError(
                f"No question of the first batch, such as {first.sample.id!r}, has evidence that "
                "one call can show the teacher within env.context_tokens. Give the rows `boxes_px` "
                "or `spans_s`, as `reframe ground` does, or leave out those that have none."
            )
        num_tokens = sum(len(turn.ids) for turn, _ in lessons)
        return [
            Target(turn, {"weight": 1 / num_tokens}, teacher=teacher) for turn, teacher in lessons
        ]

    def loss(self, tokens: Tokens) -> Loss:
        assert tokens.divergences is not None
        return Loss({"teacher": tokens.values["weight"] @ tokens.divergences})
