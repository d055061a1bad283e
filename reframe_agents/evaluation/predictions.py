"""Asking a batch of questions, and what is kept of the replies: all that scoring needs."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from reframe_agents.evaluation.dependence import study, study_rollouts
from reframe_agents.models.segments import num_tokens, visuals_in
from reframe_agents.rollout import Rollouts
from reframe_agents.trajectory import Trajectory
from reframe_env import EpisodeSpec, InputError, Sample
from reframe_env.dialects.base import UNREADABLE
from reframe_env.rules.rewards import reward_of
from reframe_env.rules.state import Mode
from reframe_env.rules.view import count_tokens


@dataclass(slots=True)
class Prediction:
    """What a policy made of one question.

    Attributes:
        part: The benchmark's name, or "eval" for a dataset.
        index: The question's place there, from 0. Ids need not be unique.
        said: The extracted answer and the whole last turn, for each condition played: "tools", "no_tools", and the
            study's. Its "natural" and "direct" are here only if the dialect plays them by other rules.
        studied: Whether the study has seen the question, even if it could not use it.
        calls: The attempts in the episode with tools, which the next four fields also describe.
        failure: Why the question has no whole prediction. It is then left out of the scores, and asked again.
    """

    part: str
    index: int
    id: str = ""
    question: str = ""
    answers: tuple[str, ...] = ()
    modality: str = "image"
    said: dict[str, tuple[str, str]] = field(default_factory=dict)
    studied: bool = False
    calls: int = 0
    unreadable_calls: int = 0
    iou: float | None = None
    invalid: bool = False
    visual_tokens: int = 0
    failure: str = ""

    def covers(self, *, tool_gain: bool, dependence: bool) -> bool:
        return (
            "tools" in self.said
            and ("no_tools" in self.said or not tool_gain)
            and (self.studied or not dependence)
        )


def require_answer(sample: Sample) -> None:
    if not sample.answers:
        raise InputError(
            f"Question {sample.id!r} has no answer to be scored against. Fill in its answer field."
        )


class Asker:
    """Plays questions under every condition that the evaluation calls for."""

    def __init__(
        self,
        rollouts: Rollouts,
        *,
        tool_gain: bool = False,
        dependence: bool = False,
        seed: int = 0,
    ) -> None:
        self.rollouts = rollouts
        self.studied = study_rollouts(rollouts)
        self.tool_gain = tool_gain
        self.dependence = dependence
        self.seed = seed

    def ask(
        self, samples: Sequence[Sample], earlier: Sequence[Prediction]
    ) -> tuple[list[Prediction], list[Trajectory]]:
        """Return `earlier` with whatever each one lacks, and the new trajectories that were played with tools."""
        cases = []
        for sample, known in zip(samples, earlier, strict=True):
            require_answer(sample)
            about = replace(known, id=sample.id, question=sample.question, answers=sample.answers)
            cases.append(
                (
                    sample,
                    replace(about, modality=sample.modality, said=dict(known.said), failure=""),
                )
            )

        fresh = [case for case in cases if "tools" not in case[1].said]
        played = self._play(self.rollouts, fresh, "tools", None)
        for (_, prediction), trajectory in zip(fresh, played, strict=True):
            _describe(prediction, trajectory)
        if self.dependence:
            self._study([case for case in cases if not case[1].studied])
        without_tools = [
            (sample, p)
            for sample, p in cases
            if "no_tools" not in p.said
            and (self.tool_gain or ("gt" in p.said and "direct" not in p.said))
        ]
        self._play(self.rollouts, without_tools, "no_tools", "direct")
        return [prediction for _, prediction in cases], played

    def _study(self, cases: Sequence[tuple[Sample, Prediction]]) -> None:
        forced = study(self.studied, [sample for sample, _ in cases], self.seed)
        for (_, prediction), conditions in zip(cases, forced, strict=True):
            prediction.said |= conditions
            prediction.studied = True
        if self.studied is not self.rollouts:
            usable = [case for case in cases if "gt" in case[1].said]
            self._play(self.studied, usable, "natural", None)
            self._play(self.studied, usable, "direct", "direct")

    def _play(
        self,
        rollouts: Rollouts,
        cases: Sequence[tuple[Sample, Prediction]],
        condition: str,
        mode: Mode | None,
    ) -> list[Trajectory]:
        played = list(
            rollouts.play([EpisodeSpec(sample, mode) for sample, _ in cases], seed=self.seed)
        )
        for (_, prediction), trajectory in zip(cases, played, strict=True):
            prediction.said[condition] = trajectory.outcome.prediction, trajectory.turns[-1].text
        return played


def _describe(prediction: Prediction, trajectory: Trajectory) -> None:
    episode = trajectory.episode
    outcome = trajectory.outcome
    prediction.calls = len(episode.attempts)
    prediction.unreadable_calls = sum(attempt.error == UNREADABLE for attempt in episode.attempts)
    if (
        outcome.valid_calls
    ):  # the reward may add up the overlaps with several boxes, and a percentage must not
        averaging = episode.settings.model_copy(update={"average_instances": True})
        prediction.iou = reward_of(replace(episode, settings=averaging), outcome.answer).iou
    prediction.invalid = bool(outcome.faults)
    if contexts := [turn.context for turn in trajectory.turns if turn.context]:
        prediction.visual_tokens = num_tokens(visuals_in(contexts[-1]))
    else:  # without the model's tokenizer, only the environment's count is known
        views = (*episode.originals, *(picture.view for picture in episode.returned))
        prediction.visual_tokens = sum(count_tokens(view, episode.settings) for view in views)
