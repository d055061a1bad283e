"""Asking a batch of questions, and what is kept of the replies: all that scoring needs."""

import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from decimal import Decimal
from pathlib import PurePath
from typing import Any

from reframe_agents.evaluation.aim import Aim, aim_of
from reframe_agents.evaluation.dependence import study, study_rollouts
from reframe_agents.models.segments import num_tokens, visuals_in
from reframe_agents.rollout import Rollouts
from reframe_agents.trajectory import Trajectory
from reframe_env import Episode, EpisodeSpec, InputError, Move, Sample, Settings
from reframe_env.dialects.base import UNREADABLE
from reframe_env.graders.registry import load_grader
from reframe_env.rules.rewards import prediction_of, reward_of
from reframe_env.rules.state import Mode
from reframe_env.rules.view import count_tokens

DATASET = "eval"


@dataclass(frozen=True, slots=True)
class Extras:
    """What an evaluation plays beside each question with its tools."""

    tool_gain: bool = False
    dependence: bool = False

    @property
    def conditions(self) -> tuple[str, ...]:
        """The conditions that have an accuracy of their own."""
        if self.tool_gain:
            return ("tools", "no_tools")
        return ("tools",)


@dataclass(slots=True)
class Prediction:
    """What a policy made of one question.

    Attributes:
        part: The benchmark's name, or "eval" for a dataset.
        index: The question's place there, from 0. Ids need not be unique.
        media: The name of its first picture or its video.
        columns: The row's other columns.
        row_fingerprint: Of all that the question consists of, in a stored evaluation.
        media_fingerprint: Of its pictures or frames alone.
        said: The extracted answer and the whole last turn, for each condition played: "tools",
            "no_tools", and the study's. The study's "natural" and "direct" are here only if the
            dialect plays them by other rules.
        grades: The grade in each of those conditions, from 0 to 1.
        studied: Whether the study has seen the question, even if it could not use it.
        calls: The attempts in the episode with tools, which the fields below also describe.
        call_errors: The error code of each failed call. The first release did not keep them.
        unreadable_calls: Counted only in a rival's dialect, whose calls are interpreted.
        seconds: The question's share of the time that its batch took.
        failure: Why the question has no whole prediction. It is then asked again.
    """

    part: str
    index: int
    id: str = ""
    question: str = ""
    answers: tuple[str, ...] = ()
    modality: str = "image"
    media: str = ""
    columns: dict[str, Any] = field(default_factory=dict)
    row_fingerprint: str = ""
    media_fingerprint: str = ""
    said: dict[str, tuple[str, str]] = field(default_factory=dict)
    grades: dict[str, float] = field(default_factory=dict)
    studied: bool = False
    calls: int = 0
    call_errors: tuple[str, ...] | None = None
    unreadable_calls: int | None = None
    iou: float | None = None
    aim: Aim | None = None
    invalid: bool = False
    visual_tokens: int = 0
    seconds: float | None = None
    failure: str = ""

    def covers(self, extras: Extras) -> bool:
        """Return whether nothing is left to ask."""
        if extras.dependence and not self.studied:
            return False
        return all(condition in self.said for condition in extras.conditions)

    def about(self, sample: Sample) -> "Prediction":
        """Return a copy that describes `sample`, to which conditions can be added."""
        return replace(
            self,
            id=sample.id,
            question=sample.question,
            answers=sample.answers,
            modality=sample.modality,
            media=PurePath(sample.sources[0].location).name if sample.sources else "",
            columns=json.loads(json.dumps(dict(sample.extra), default=_as_json)),
            said=dict(self.said),
            grades=dict(self.grades),
            failure="",
        )

    def cells(self) -> dict[str, Any]:
        """Return the row's value in each column that scores can be grouped by."""
        own = {
            "id": self.id,
            "question": self.question,
            "answer": self.answers[0] if self.answers else None,
            "modality": self.modality,
            self.modality: self.media,
        }
        return own | self.columns

    def add(self, condition: str, episode: Episode, reply: str) -> None:
        """Keep the answer of a finished episode, and the grade that it was given."""
        self.said[condition] = (prediction_of(episode), reply)
        self.grades[condition] = episode.grade


Case = tuple[Sample, Prediction]


class Predictor:
    """Plays questions under every condition that the evaluation calls for."""

    def __init__(self, rollouts: Rollouts, extras: Extras, seed: int = 0) -> None:
        self.rollouts = rollouts
        self.study_rollouts = study_rollouts(rollouts)
        self.extras = extras
        self.seed = seed

    def ask(self, known: Sequence[Case]) -> tuple[list[Prediction], dict[int, Trajectory]]:
        """Return the predictions with whatever each lacked, and the new trajectories with tools.

        The trajectories are keyed by their questions' indices.
        """
        cases = []
        for sample, prediction in known:
            require_answer(sample)
            cases.append((sample, prediction.about(sample)))

        fresh = [case for case in cases if "tools" not in case[1].said]
        started = time.perf_counter()
        played = self._play(self.rollouts, fresh, "tools", None)
        elapsed_s = time.perf_counter() - started
        trajectories = {}
        for (_, prediction), trajectory in zip(fresh, played, strict=True):
            self._describe(prediction, trajectory)
            prediction.seconds = elapsed_s / len(fresh)
            trajectories[prediction.index] = trajectory

        if self.extras.dependence:
            self._study([case for case in cases if not case[1].studied])
        without_tools = [case for case in cases if self._lacks_no_tools(case[1])]
        self._play(self.rollouts, without_tools, "no_tools", "direct")
        return [prediction for _, prediction in cases], trajectories

    def _lacks_no_tools(self, prediction: Prediction) -> bool:
        study_needs_it = "gt" in prediction.said and "direct" not in prediction.said
        return "no_tools" not in prediction.said and (self.extras.tool_gain or study_needs_it)

    def _study(self, cases: Sequence[Case]) -> None:
        forced = study(self.study_rollouts, [sample for sample, _ in cases], self.seed)
        for (_, prediction), episodes in zip(cases, forced, strict=True):
            for condition, episode in episodes.items():
                assert episode.final
                prediction.add(condition, episode, episode.final.text)
            prediction.studied = True
        if self.study_rollouts is not self.rollouts:
            usable = [case for case in cases if "gt" in case[1].said]
            self._play(self.study_rollouts, usable, "natural", None)
            self._play(self.study_rollouts, usable, "direct", "direct")

    def _play(
        self, rollouts: Rollouts, cases: Sequence[Case], condition: str, mode: Mode | None
    ) -> list[Trajectory]:
        specs = [EpisodeSpec(sample, mode) for sample, _ in cases]
        played = list(rollouts.play(specs, seed=self.seed))
        for (_, prediction), trajectory in zip(cases, played, strict=True):
            prediction.add(condition, trajectory.episode, trajectory.turns[-1].text)
        return played

    def _describe(self, prediction: Prediction, trajectory: Trajectory) -> None:
        episode = trajectory.episode
        outcome = trajectory.outcome
        errors = tuple(attempt.error for attempt in episode.attempts if attempt.error)
        prediction.calls = len(episode.attempts)
        prediction.call_errors = errors
        if self.rollouts.dialect.rival:
            prediction.unreadable_calls = errors.count(UNREADABLE)
        if outcome.valid_calls:
            # The reward may add up the overlaps with several boxes, and a percentage must not.
            averaging = episode.settings.model_copy(update={"average_instances": True})
            prediction.iou = reward_of(replace(episode, settings=averaging), outcome.answer).iou
        prediction.aim = aim_of(episode)
        prediction.invalid = bool(outcome.faults)
        prediction.visual_tokens = _visual_tokens(trajectory)


def predict(
    rollouts: Rollouts,
    samples: Sequence[Sample],
    indices: Sequence[int],
    on_batch: Callable[[Sequence[Trajectory]], None] | None = None,
) -> list[Prediction]:
    """Return the predictions for some of a dataset's rows, played with their tools.

    Those of several processes can be joined in any order, and given to `score`.
    """
    predictor = Predictor(rollouts, Extras())
    predictions = []
    for start in range(0, len(indices), rollouts.batch_size):
        batch = indices[start : start + rollouts.batch_size]
        answered, played = predictor.ask([(samples[i], Prediction(DATASET, i)) for i in batch])
        predictions += answered
        if on_batch:
            on_batch(list(played.values()))
    return predictions


def regrade(predictions: Sequence[Prediction], settings: Settings) -> list[Prediction]:
    """Return the predictions as another grader grades them. It is shown no picture."""
    regraded = [replace(prediction, grades={}) for prediction in predictions]
    places = []
    episodes = []
    for prediction in regraded:
        sample = Sample(
            prediction.id,
            prediction.question,
            prediction.answers,
            (),
            "video" if prediction.modality == "video" else "image",
            extra=prediction.columns,
        )
        for condition, (answer, reply) in prediction.said.items():
            places.append((prediction, condition))
            episodes.append(
                Episode(EpisodeSpec(sample), settings, final=Move(reply, answer=answer))
            )
    for (prediction, condition), grade in zip(places, load_grader(settings)(episodes), strict=True):
        prediction.grades[condition] = grade
    return regraded


def require_answer(sample: Sample) -> None:
    if not sample.answers:
        raise InputError(
            f"Question {sample.id!r} has no answer to be scored against. Fill in its answer field."
        )


def _visual_tokens(trajectory: Trajectory) -> int:
    contexts = [turn.context for turn in trajectory.turns if turn.context]
    if contexts:
        return num_tokens(visuals_in(contexts[-1]))
    # Without the model's tokenizer, only the environment's count is known.
    episode = trajectory.episode
    views = (*episode.originals, *(picture.view for picture in episode.returned))
    return sum(count_tokens(view, episode.settings) for view in views)


def _as_json(value: object) -> object:
    """A table's cell may also hold bytes or a picture, which are too large to keep."""
    return str(value) if isinstance(value, date | Decimal | PurePath) else None
