"""Trajectories as JSON Lines. A record holds no pixels, and is all that is needed to play its episode again."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import astuple
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from reframe_agents.trajectory import Trajectory, Turn
from reframe_env import InputError, Sample, Source
from reframe_env.errors import explain
from reframe_env.files.versions import check_version
from reframe_env.rules.settings import Scope, keys_of

# Version 1 left out default settings, and had no `sample.extra`.
VERSION = 2
_SAMPLE = TypeAdapter(Sample)

Annotate = Callable[[Turn], Mapping[str, Any]]
"""Gives further keys for a turn's record."""


def to_record(trajectory: Trajectory, annotate: Annotate | None = None) -> dict[str, Any]:
    episode = trajectory.episode
    sample = trajectory.episode.sample
    apart = {"sources", "extra", "benchmark_rule"}
    stored = _SAMPLE.dump_python(sample, exclude_defaults=True, exclude=apart)
    if sample.extra:
        stored["extra"] = {name: value for name, value in sample.extra.items() if _is_json(value)}
    return {
        "version": VERSION,
        "id": sample.id,
        "sample": stored | {"sources": list(map(astuple, sample.sources))},
        "settings": episode.settings.model_dump(exclude={"prompts", *keys_of(Scope.MACHINE)}),
        "mode": episode.mode,
        "drop": episode.spec.drop_original,
        "progress": episode.spec.progress,
        "turns": [
            {**_turn_record(turn), **(annotate(turn) if annotate else {})}
            for turn in trajectory.turns
        ],
        "stop_reason": trajectory.stop_reason,
        "prediction": trajectory.outcome.prediction,
        "reward": trajectory.outcome.terms(),
    }


def sample_of(record: Mapping[str, Any]) -> Sample:
    check_version(record.get("version"), VERSION)
    try:
        stored = record["sample"]
        sources = [
            Source(kind, location, tuple(size), *rest)
            for kind, location, size, *rest in stored["sources"]
        ]
        return _SAMPLE.validate_python(stored | {"sources": sources})
    except ValidationError as error:
        raise InputError(explain(error, prefix="sample.")) from None
    except (KeyError, TypeError, ValueError):
        raise InputError("sample is damaged. Use the file as the run wrote it.") from None


def write_records(
    path: Path, trajectories: Iterable[Trajectory], *, annotate: Annotate | None = None
) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8") as file:
        file.writelines(
            json.dumps(to_record(trajectory, annotate)) + "\n" for trajectory in trajectories
        )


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
