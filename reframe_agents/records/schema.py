"""Trajectories as JSON Lines: the one schema that runs, evaluations, replay and the report share.

A record is all that is needed to play its episode again. It holds what a tool returned unless the
rules alone would give that, so reading one never runs or imports a user's code.
"""

import json
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import astuple
from functools import cache
from pathlib import Path
from typing import Any, Self, TypeVar

from pydantic import BaseModel, Field, FiniteFloat, TypeAdapter, ValidationError, model_validator

from reframe_agents.trajectory import Trajectory, Turn
from reframe_env import Call, Episode, EpisodeSpec, InputError, Sample, Settings, Source
from reframe_env.datasets import fields
from reframe_env.errors import explain
from reframe_env.files.fingerprint import fingerprint
from reframe_env.files.versions import check_version
from reframe_env.rules.actions import Finish
from reframe_env.rules.attempt import Attempt, Picture
from reframe_env.rules.settings import RELEASED_DEFAULTS, Scope, from_storage, keys_of
from reframe_env.rules.state import Mode
from reframe_env.rules.toolbox import SHIPPED
from reframe_env.rules.tools import Arguments, Render, Tool, ToolResult

# Version 1 left out default settings, and had no `sample.extra`, `media`, `tools` or `result`.
VERSION = 2
_SAMPLE = TypeAdapter(Sample)
_ATTEMPT = TypeAdapter(Attempt)
_Model = TypeVar("_Model", bound=BaseModel)

Annotate = Callable[[Turn], Mapping[str, Any]]
"""Gives further keys for a turn's record."""


class StoredTurn(BaseModel):
    """One turn. Only the first four keys decide how it plays.

    Attributes:
        injected: The call that replaced the turn's own.
        result: What the call gave, if its tool is not pure.
        marks: The first letter of each token's `Mark`; `pieces` has each token's text.
        values: What the algorithm worked out for the turn, such as its advantage.
    """

    text: str
    finish: Finish = "stop"
    injected: Call | None = None
    result: Attempt | None = None
    marks: str = ""
    pieces: list[str] = []
    logprobs: list[float | None] = []
    values: dict[str, Any] = {}


class Reward(BaseModel):
    """The reward's terms. `answer` is the grade."""

    answer: float = Field(ge=0, le=1)
    call: FiniteFloat
    observation: FiniteFloat
    penalty: FiniteFloat
    total: FiniteFloat


class Log(BaseModel):
    """How an episode was played. A row of a dataset can have these keys too."""

    turns: list[StoredTurn] = Field(min_length=1)
    mode: Mode | None = None
    drop: bool = False
    progress: FiniteFloat = 0.0
    gate: bool = False

    def spec(self, sample: Sample) -> EpisodeSpec:
        mode = self.mode or ("mix" if self.gate else None)
        return EpisodeSpec(sample, mode, self.drop, self.progress)


class Record(Log):
    """A stored trajectory.

    Attributes:
        media: The fingerprint of the sample's pictures or frames, by which a copy is known.
        tools: The names of the tools that were on offer.
    """

    sample: Sample
    media: str = ""
    settings: dict[str, Any] = {}
    tools: list[str] = []
    stop_reason: str = ""
    prediction: str = ""
    reward: Reward | None = None

    @model_validator(mode="after")
    def _pictures_can_be_placed(self) -> Self:
        count = len(self.sample.sources)
        if not count:
            raise ValueError("its sample has no pictures")
        for turn in self.turns:
            for picture in turn.result.pictures if turn.result else ():
                if not 0 <= picture.root <= count or picture.view.degrees % 90:
                    raise ValueError("a result is damaged. Use the file as the run wrote it")
        return self

    def played_under(self, changes: Mapping[str, Any]) -> Settings:
        """Return the settings of its episode, with the user's `changes` on top."""
        stored = {**RELEASED_DEFAULTS, **from_storage(self.settings)}
        if stored.get("tools") is not None:
            # A shipped tool that was listed but not offered still decides a call's error.
            listed = [entry for entry in stored["tools"] if entry in SHIPPED]
            names = dict.fromkeys([*self.tools, *listed])
            stored["tools"] = [name if name in SHIPPED else _recorded(name) for name in names]
        return Settings().replace(**stored | dict(changes))


class _RecordedTool(Tool):
    """Takes the place of a user's tool, whose results are in the record."""

    def __init__(self, name: str) -> None:
        self.name = name

    @property
    def entry(self) -> str:
        return f"recorded:{self.name}"

    def check(self, episode: Episode, arguments: Arguments) -> tuple[Picture, ...]:
        return ()

    def run(self, episode: Episode, arguments: Arguments, render: Render) -> ToolResult:
        raise InputError(
            f"a call to {self.name!r:.80} has no stored result. "
            "If you trust that tool, name it with env.tools=[...]."
        )

    def example(self, rng: random.Random, episode: Episode | None = None) -> Call:
        return Call(self.name, {})


_recorded = cache(_RecordedTool)


def read_log(row: Mapping[str, Any]) -> Log:
    """Return how a dataset's row says that it was played."""
    return _validate(Log, row)


def read_record(row: Mapping[str, Any]) -> Record:
    """Return a stored trajectory, of this version or an earlier one."""
    check_version(row.get("version"), VERSION)
    try:
        stored = row["sample"]
        sources = [
            Source(kind, location, tuple(size), *rest)
            for kind, location, size, *rest in stored["sources"]
        ]
    except (KeyError, TypeError, ValueError):
        raise InputError("sample is damaged. Use the file as the run wrote it.") from None
    return _validate(Record, {**row, "sample": stored | {"sources": sources}})


def _validate(model: type[_Model], row: Mapping[str, Any]) -> _Model:
    given = {key: row[key] for key in model.model_fields if row.get(key) not in (None, "")}
    turns = [{"text": t} if isinstance(t, str) else t for t in fields.items(row, "turns")]
    if not turns:
        raise InputError(
            'turns is missing. Give the assistant\'s turns, as a list of {"text", "finish"}.'
        )
    try:
        return model.model_validate(given | {"turns": turns})
    except ValidationError as error:
        raise InputError(explain(error)) from None


def to_record(trajectory: Trajectory, annotate: Annotate | None = None) -> dict[str, Any]:
    episode = trajectory.episode
    sample = episode.sample
    apart = {"sources", "extra", "benchmark_rule"}
    stored = _SAMPLE.dump_python(sample, exclude_defaults=True, exclude=apart)
    if sample.extra:
        stored["extra"] = {name: value for name, value in sample.extra.items() if _is_json(value)}
    turns = [
        {**_turn_record(turn), **(annotate(turn) if annotate else {})} for turn in trajectory.turns
    ]
    for turn, attempt in zip(turns, episode.attempts, strict=False):
        if not attempt.pure:
            turn["result"] = _ATTEMPT.dump_python(attempt, exclude_defaults=True)
    return {
        "version": VERSION,
        "id": sample.id,
        "sample": stored | {"sources": list(map(astuple, sample.sources))},
        "media": media_fingerprint(sample.sources),
        "settings": episode.settings.model_dump(exclude={"prompts", *keys_of(Scope.MACHINE)}),
        "mode": episode.mode,
        "tools": episode.tools,
        "drop": episode.spec.drop_original,
        "progress": episode.spec.progress,
        "turns": turns,
        "stop_reason": trajectory.stop_reason,
        "prediction": trajectory.outcome.prediction,
        "reward": trajectory.outcome.terms(),
    }


def write_records(
    path: Path, trajectories: Iterable[Trajectory], *, annotate: Annotate | None = None
) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8") as file:
        file.writelines(
            json.dumps(to_record(trajectory, annotate)) + "\n" for trajectory in trajectories
        )


def media_fingerprint(sources: Sequence[Source]) -> str:
    """Return the fingerprint of a question's media, or nothing if they are drawn or have gone."""
    if all(source.kind == "drawn" for source in sources):
        return ""
    try:
        return fingerprint(sources)
    except InputError:
        return ""


def _is_json(value: object) -> bool:
    """Return whether a record can hold a value. A table's column may hold bytes, dates or NaN."""
    try:
        json.dumps(value, allow_nan=False)
    except (TypeError, ValueError):
        return False
    return True


def _turn_record(turn: Turn) -> dict[str, Any]:
    record: dict[str, Any] = {"text": turn.reply.text, "finish": turn.reply.finish}
    if turn.injected:
        record["injected"] = {"name": turn.injected.name, "arguments": turn.injected.arguments}
    if turn.ids:
        record |= {"ids": turn.ids, "marks": "".join(mark.name[0] for mark in turn.marks)}
    if turn.reply.weights_version is not None:
        record["weights_version"] = turn.reply.weights_version
    if turn.reply.logprobs:
        record["logprobs"] = [round(value, 6) for value in turn.reply.logprobs]
    return record
