"""Running logged turns through the rules again. No model is needed, and no pixel is decoded."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from reframe_agents.records.schema import sample_of
from reframe_env import Call, Episode, EpisodeSpec, InputError, Move, Reply, Settings
from reframe_env.datasets import fields
from reframe_env.datasets.files import FileDataset
from reframe_env.dialects.base import Dialect, Repair
from reframe_env.dialects.registry import load_dialect
from reframe_env.errors import error_context, explain
from reframe_env.graders.registry import load_grader
from reframe_env.rules import gate
from reframe_env.rules.actions import Finish
from reframe_env.rules.episode import step
from reframe_env.rules.rewards import prediction_of, reward_of
from reframe_env.rules.settings import RELEASED_DEFAULTS, from_storage
from reframe_env.rules.state import Mode


class _Turn(BaseModel):
    text: str
    finish: Finish = "stop"
    injected: Call | None = None


class _Reward(BaseModel):
    answer: float = Field(ge=0, le=1)


class _Graded(BaseModel):
    """A record's answer, and the grade that it was given."""

    prediction: str
    reward: _Reward


class Log(BaseModel):
    """What a row or a record says about how its episode was played."""

    turns: list[_Turn] = Field(min_length=1)
    mode: Mode | None = None
    drop: bool = False
    progress: float = Field(0.0, allow_inf_nan=False)
    gate: bool = False
    settings: dict[str, Any] = {}


@dataclass(frozen=True, slots=True)
class Played:
    """A turn as it was `proposed`, its `repair` if it had one, and the episode on either side of it."""

    before: Episode
    proposed: Move
    repair: Repair | None
    after: Episode


def replay(
    path: Path, changes: Mapping[str, Any], media_root: Path | None = None
) -> Iterator[dict[str, Any]]:
    """Yield the reward and the calls of each row that has `turns`, or of each stored trajectory.

    Turns left over when the episode ends are not used. If they run out first, it is scored as cut off.
    A stored trajectory keeps its grade, unless `changes` name a grader or alter its answer.
    """
    dialects = {(base := Settings().replace(**changes)): load_dialect(base)}
    grader_for = cache(load_grader)
    dataset = FileDataset(path, base, media_root)
    if not len(dataset):
        raise InputError(f"{path} has no rows. Give rows with `turns`, or a run's trajectories.")
    for index, (place, row) in enumerate(dataset.rows):
        with error_context(place):
            stored = sample_of(row) if isinstance(row.get("sample"), dict) else None
            log = read_log(row)
            settings = base
            if stored:
                settings = base.replace(
                    **{**RELEASED_DEFAULTS, **from_storage(log.settings), **changes}
                )
        if settings not in dialects:
            dialects[settings] = load_dialect(settings)
        spec = EpisodeSpec(
            stored or dataset[index],
            log.mode or ("mix" if log.gate else None),
            log.drop,
            log.progress,
        )
        played = play_log(Episode(spec, settings), log, dialects[settings])
        ended = played[-1].after
        grade = _stored_grade(row, ended) if stored and "grader" not in changes else None
        if grade is None:
            with error_context(place):
                [grade] = grader_for(settings)([ended])
        yield _summary(played, grade)


def read_log(row: Mapping[str, Any]) -> Log:
    given = {key: row[key] for key in Log.model_fields if row.get(key) not in (None, "")}
    turns = [
        {"text": turn} if isinstance(turn, str) else turn for turn in fields.items(row, "turns")
    ]
    if not turns:
        raise InputError(
            'turns is missing. Give the assistant\'s turns, as a list of {"text", "finish"}.'
        )
    try:
        return Log.model_validate(given | {"turns": turns})
    except ValidationError as error:
        raise InputError(explain(error)) from None


def play_log(episode: Episode, log: Log, dialect: Dialect) -> list[Played]:
    if log.gate and not dialect.repairs:
        raise InputError(
            f"Row {episode.sample.id!r} asks for the gate, but the {episode.settings.dialect} dialect cannot put a "
            "call into a turn. Set the row's gate to false."
        )
    played = []
    for turn in log.turns:
        move = dialect.read(Reply(turn.text, turn.finish), episode)
        call = turn.injected or (gate.review(episode, move).replacement if log.gate else None)
        repair = dialect.inject(move.text, call) if call else None
        played.append(
            Played(episode, move, repair, episode := step(episode, repair.move if repair else move))
        )
        if episode.done:
            break
    return played


def _stored_grade(record: Mapping[str, Any], episode: Episode) -> float | None:
    """Return the record's grade, if it has one and it is for the answer that `episode` gives."""
    try:
        graded = _Graded.model_validate(record)
    except ValidationError:
        return None
    return graded.reward.answer if graded.prediction == prediction_of(episode) else None


def _summary(played: Sequence[Played], grade: float) -> dict[str, Any]:
    episode = played[-1].after
    calls = [
        {
            "error": attempt.error,
            "repaired": turn.repair is not None,
            "views": [
                {
                    "id": picture.id,
                    "pixel_box": list(picture.view.pixel_box),
                    "size": list(picture.view.size),
                }
                for picture in attempt.pictures
            ],
        }
        for attempt, turn in zip(episode.attempts, played, strict=False)
    ]
    return {"id": episode.sample.id, "reward": reward_of(episode, grade).terms(), "calls": calls}
