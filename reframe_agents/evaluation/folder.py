"""An evaluation's folder: what it is of, every prediction so far, and the results."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from reframe_agents.evaluation.failures import Batch
from reframe_agents.evaluation.predictions import Prediction
from reframe_env import InputError
from reframe_env.errors import error_context
from reframe_env.files.journal import Journal, append_lines
from reframe_env.files.text import MAX_YAML_BYTES, read_text
from reframe_env.files.versions import check_version
from reframe_env.files.writing import hold_lock, write_whole

VERSION = 1
MANIFEST = "evaluation.json"
RESULTS = "results.json"
MARKDOWN = "results.md"
_PREDICTIONS = "predictions.jsonl"
_VERDICTS = "verdicts.jsonl"
_IN_FLIGHT = ".in-flight.jsonl"
_START_AGAIN = "Give another --out, or remove that folder to start again."


class Questions(BaseModel):
    """A part's `digest`, and the `count` of its first questions that the evaluation takes."""

    digest: str
    count: int


class JudgeNote(BaseModel):
    model: str
    served_model: str | None
    identity: str

    @property
    def name(self) -> str:
        return self.served_model or self.model


class Manifest(BaseModel):
    """Attributes:
    labels: The model and the data as the user named them, for the results.
    conditions: What a later run must share with this one.
    judge: The latest one, whose kept verdicts are used when no other is given.
    """

    version: int = VERSION
    labels: dict[str, str]
    conditions: dict[str, Any]
    parts: dict[str, Questions]
    root: str = ""
    tool_gain: bool = False
    dependence: bool = False
    judge: JudgeNote | None = None

    def require_continued_by(self, new: "Manifest", folder: Path) -> None:
        """A later run may ask for more than this one, but for nothing less, and under the same conditions."""
        for name, questions in self.parts.items():
            if name not in new.parts or new.parts[name].digest != questions.digest:
                before = self.labels.get("data") or ",".join(self.parts)
                raise InputError(
                    f"{folder} holds an evaluation on {before}, and these are other questions, or they have changed "
                    f"since. {_START_AGAIN}"
                )
            if new.parts[name].count < questions.count:
                raise InputError(
                    f"{folder} holds an evaluation on {questions.count} questions. Raise --limit, or change --out."
                )
        for (
            key,
            value,
        ) in self.conditions.items():  # a setting that a later release added has no old value
            if (now := new.conditions.get(key)) != value:
                raise InputError(
                    f"{folder} holds an evaluation in which {key} is {value}, not {now}. {_START_AGAIN}"
                )
        for flag in ("tool_gain", "dependence"):
            if getattr(self, flag) and not getattr(new, flag):
                option = "--" + flag.replace("_", "-")
                raise InputError(
                    f"{folder} holds an evaluation with {option}. Add that, or give another --out."
                )


@dataclass(frozen=True, slots=True)
class _Line:
    """`trajectory_bytes` is the size of the part's trajectories once this prediction's was among them."""

    prediction: Prediction
    trajectory_bytes: int


class Folder:
    """Without a path, the predictions are held in memory alone.

    A batch's trajectories are written before its predictions, and any that a kill left without one are cut off again.
    """

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self._predictions, self.verdicts, self.in_flight = (
            Journal(path and path / name) for name in (_PREDICTIONS, _VERDICTS, _IN_FLIGHT)
        )
        self.manifest = (
            _read_manifest(path / MANIFEST) if path and (path / MANIFEST).exists() else None
        )
        self._is_described = True  # whether the manifest on the disk is this one
        self.predictions: dict[tuple[str, int], Prediction] = {}
        self._trajectory_bytes: dict[str, int] = {}
        for line in self._predictions.read(_Line) if self.manifest else ():
            self.predictions[line.prediction.part, line.prediction.index] = line.prediction
            self._trajectory_bytes[line.prediction.part] = line.trajectory_bytes

    @classmethod
    @contextmanager
    def locked(cls, path: Path | None) -> Iterator["Folder"]:
        """Yield the folder, for this process alone to write."""
        if path is None:
            yield cls(None)
            return
        if not (path / MANIFEST).exists():
            for name in (RESULTS, "recipe.yaml", MARKDOWN, _PREDICTIONS, _VERDICTS):
                if (path / name).exists():
                    raise InputError(
                        f"{path} already holds results ({name}). Give another --out, or remove it."
                    )
        path.mkdir(parents=True, exist_ok=True)
        with hold_lock(
            path / ".lock", f"Another run is writing to {path}. Wait for it, or give another --out."
        ):
            yield cls(path)

    def start(self, manifest: Manifest) -> None:
        """Begin this evaluation, or go on with it. One in which nothing was ever answered binds no later run.

        Nor does a wish for more, until some of it is answered: what was finished must stay whole if the model is gone.
        """
        if (
            self.path
            and self.manifest
            and any(prediction.said for prediction in self.predictions.values())
        ):
            self.manifest.require_continued_by(manifest, self.path)
            manifest.judge = self.manifest.judge
            self.manifest = manifest
            self._is_described = False
        else:
            if self.manifest is None or self.manifest.conditions != manifest.conditions:
                self.in_flight.clear()
            self._predictions.clear()
            self.predictions = {}
            self._trajectory_bytes = {}
            self.describe(manifest)
        for name in manifest.parts:
            whole = self._trajectory_bytes.get(name, 0)
            if (path := self._trajectories(name)) and path.exists() and path.stat().st_size > whole:
                os.truncate(path, whole)

    def describe(self, manifest: Manifest) -> None:
        self.manifest = manifest
        self._is_described = True
        self.write(MANIFEST, json.dumps(manifest.model_dump(), indent=2) + "\n")

    def add(self, batch: Batch) -> None:
        name = batch.predictions[0].part
        if (
            self.manifest
            and not self._is_described
            and not all(p.failure for p in batch.predictions)
        ):
            self.describe(self.manifest)
        if path := self._trajectories(name):
            path.parent.mkdir(exist_ok=True)
            texts = [batch.records.get(prediction.index, "") for prediction in batch.predictions]
            _, *sizes = accumulate(map(len, texts), initial=append_lines(path, "".join(texts)))
            self._predictions.append(map(asdict, map(_Line, batch.predictions, sizes)))
            self.in_flight.clear()
        self.predictions |= {
            (name, prediction.index): prediction for prediction in batch.predictions
        }

    def answered(self, part: str) -> list[Prediction]:
        """Return a part's predictions that hold every condition of this evaluation, in order."""
        return [prediction for prediction, is_whole in self._listed(part) if is_whole]

    def failed(self, part: str) -> list[Prediction]:
        return [
            prediction
            for prediction, is_whole in self._listed(part)
            if prediction.failure and not is_whole
        ]

    def write(self, name: str, text: str) -> None:
        if self.path:
            write_whole(self.path / name, text)

    def _listed(self, part: str) -> Iterator[tuple[Prediction, bool]]:
        manifest = self.manifest
        assert manifest
        for index in range(manifest.parts[part].count):
            if prediction := self.predictions.get((part, index)):
                yield (
                    prediction,
                    prediction.covers(tool_gain=manifest.tool_gain, dependence=manifest.dependence),
                )

    def _trajectories(self, part: str) -> Path | None:
        return self.path and self.path / "trajectories" / f"{part}.jsonl"


def require_evaluation(path: Path) -> None:
    if not (path / MANIFEST).exists():
        why = (
            "results but not the predictions behind them"
            if (path / RESULTS).exists()
            else "no evaluation"
        )
        raise InputError(
            f"{path} holds {why}. Give a folder with {MANIFEST}, as `reframe eval --out` writes."
        )


def _read_manifest(path: Path) -> Manifest:
    text = read_text(path, MAX_YAML_BYTES)
    with error_context(str(path)):
        try:
            stored = json.loads(text)
            check_version(stored["version"], VERSION)
            return Manifest.model_validate(stored)
        except InputError:
            raise
        except (ValueError, TypeError, LookupError):
            raise InputError(
                "it is damaged, or not an evaluation's. Restore it, or give another --out."
            ) from None
