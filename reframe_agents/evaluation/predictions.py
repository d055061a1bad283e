"""What is kept of the replies to a question: all that scoring needs."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from decimal import Decimal
from pathlib import PurePath
from typing import Any

from reframe_agents.evaluation.aim import Aim
from reframe_env import Episode, EpisodeSpec, InputError, Move, Sample, Settings
from reframe_env.graders.registry import load_grader
from reframe_env.rules.rewards import prediction_of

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
        seconds: The time of that episode, shared equally with whatever ran beside it.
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
            f"Question {sample.id!r} has no answer to be scored against. Fill in its answer field, "
            "or name the column after the file, like rows.jsonl,answer=COLUMN"
        )


def _as_json(value: object) -> object:
    """A table's cell may also hold bytes or a picture, which are too large to keep."""
    return str(value) if isinstance(value, date | Decimal | PurePath) else None
