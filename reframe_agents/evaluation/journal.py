"""An evaluation's folder: what it is of, every prediction so far, and the results."""

import itertools
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from reframe_agents.evaluation.manifest import VERSION, Manifest
from reframe_agents.evaluation.predictions import Prediction
from reframe_env import InputError
from reframe_env.errors import error_context
from reframe_env.files.journal import Journal, append_lines
from reframe_env.files.text import read_text
from reframe_env.files.versions import check_version
from reframe_env.files.writing import hold_lock, write_whole

MANIFEST = "evaluation.json"
RESULTS = "results.json"
MARKDOWN = "results.md"
EARLIER = ".earlier"
_PREDICTIONS = "predictions.jsonl"
_VERDICTS = "verdicts.jsonl"
_IN_FLIGHT = ".in-flight.jsonl"
_TRAJECTORIES = "trajectories"
_WRITTEN = (RESULTS, MARKDOWN, "report.html", _PREDICTIONS, _VERDICTS, _TRAJECTORIES)
_MAX_MANIFEST_BYTES = 2**20


@dataclass(frozen=True, slots=True)
class _Line:
    """A line of predictions.jsonl.

    Attributes:
        trajectory_bytes: The size of the set's trajectories once this prediction's was among them.
    """

    prediction: Prediction
    trajectory_bytes: int


class _OptionalLog(Journal):
    """A log in the cache, where a full disk must not stop the run."""

    def append(self, entries: Iterable[Mapping[str, Any]], **options: bool) -> None:
        with suppress(OSError):
            super().append(entries, **options)


class EvaluationJournal:
    """The predictions of one evaluation. Without a path, they are held in memory alone.

    A batch's trajectories are written before its predictions, and any that a kill left without a
    prediction are cut off again.

    Args:
        optional: Go on in memory where a file cannot be written.

    Attributes:
        in_flight: Each reply of a run that has not finished, since some have no prediction yet.
    """

    def __init__(self, path: Path | None, *, optional: bool = False) -> None:
        self.path = path
        log = _OptionalLog if optional else Journal
        self._ignored = (OSError,) if optional else ()
        self._lines = log(path and path / _PREDICTIONS)
        self.verdicts = log(path and path / _VERDICTS)
        self.in_flight = log(path and path / _IN_FLIGHT)
        self.stored = read_manifest(path)
        self._pending: Manifest | None = None
        self.predictions: dict[tuple[str, int], Prediction] = {}
        self._trajectory_bytes: dict[str, int] = {}
        self._trajectory_ends: dict[tuple[str, int], int] = {}
        if self.stored:
            for line in self._lines.read(_Line):
                self._remember(line)

    @classmethod
    @contextmanager
    def locked(cls, path: Path, *, optional: bool = False) -> Iterator["EvaluationJournal"]:
        """Yield the journal in a folder, for this process alone to write."""
        if not (path / MANIFEST).exists():
            for name in (*_WRITTEN, "recipe.yaml"):
                if (path / name).exists():
                    raise InputError(
                        f"{path} already holds results ({name}). Give another --out, or remove it."
                    )
        path.mkdir(parents=True, exist_ok=True)
        busy = f"Another run is writing to {path}. Wait for it, or give another --out."
        with hold_lock(path / ".lock", busy):
            yield cls(path, optional=optional)

    @property
    def manifest(self) -> Manifest:
        """What the evaluation is of, once it has been started."""
        manifest = self._pending or self.stored
        assert manifest
        return manifest

    @property
    def has_answers(self) -> bool:
        return any(prediction.said for prediction in self.predictions.values())

    def begin(self, manifest: Manifest) -> None:
        """Start an evaluation in place of none, or of one in which nothing was ever answered."""
        # Under the same conditions the failures are kept, so that the run gets past them.
        if self.stored is None or self.stored.conditions != manifest.conditions:
            self.in_flight.clear()
            self._clear()
        self.describe(manifest)
        self._cut_trajectories()

    def extend(self, manifest: Manifest) -> None:
        """Go on with the stored evaluation, which `manifest` may add to.

        It is stored only once something has been answered: what was finished must stay so if the
        model turns out to be gone.
        """
        self._pending = manifest.model_copy(update={"judge": self.manifest.judge})
        self._cut_trajectories()

    def describe(self, manifest: Manifest) -> None:
        self.stored = manifest
        self._pending = None
        self.write(MANIFEST, json.dumps(manifest.model_dump(), indent=2) + "\n")

    def add(self, predictions: Sequence[Prediction], records: Mapping[int, str]) -> None:
        """Keep one set's predictions, with the stored line of each new trajectory by its index."""
        if self._pending and not all(prediction.failure for prediction in predictions):
            self.describe(self._pending)
        name = predictions[0].part
        texts = [records.get(prediction.index, "") for prediction in predictions]
        size = self._trajectory_bytes.get(name, 0)
        path = self._trajectories(name)
        if path and any(texts):
            with suppress(*self._ignored):
                path.parent.mkdir(exist_ok=True)
                size = append_lines(path, "".join(texts))
        lines = []
        for prediction, text in zip(predictions, texts, strict=True):
            size += len(text)
            lines.append(_Line(prediction, size))
        self._lines.append(map(_as_entry, lines))
        for line in lines:
            self._remember(line)

    def forget_replies(self) -> None:
        """Remove the single replies, once their questions' predictions are stored."""
        with suppress(*self._ignored):
            self.in_flight.clear()

    def keep_only(self, kept: Mapping[tuple[str, int], Prediction]) -> Path:
        """Put a copy of the evaluation aside, and go on with some of its predictions.

        Args:
            kept: What to store in place of each, by its set and its old index.

        Returns:
            Where the copy is.
        """
        assert self.path
        folders = (self.path / EARLIER / str(number) for number in itertools.count(1))
        aside = next(folder for folder in folders if not folder.exists())
        aside.mkdir(parents=True)
        for name in (MANIFEST, *_WRITTEN):
            source = self.path / name
            if source.is_dir():
                shutil.copytree(source, aside / name)
            elif source.exists():
                shutil.copy2(source, aside / name)

        batches = []
        for name in self.manifest.parts:
            lines = self.records(name)
            own = {key: prediction for key, prediction in kept.items() if key[0] == name}
            records = {new.index: lines.get(index, "") for (_, index), new in own.items()}
            batches.append((sorted(own.values(), key=lambda item: item.index), records))
        for name in (RESULTS, MARKDOWN, "report.html"):  # they describe the earlier rows
            (self.path / name).unlink(missing_ok=True)
        self._clear()
        self._cut_trajectories()
        for predictions, records in batches:
            if predictions:
                self.add(predictions, records)
        return aside

    def asked(self, name: str) -> list[Prediction]:
        """Return a set's predictions that hold every condition, and those that failed, in order."""
        manifest = self.manifest
        asked = []
        for index in range(manifest.parts[name].count):
            prediction = self.predictions.get((name, index))
            if prediction is None:
                continue
            if prediction.covers(manifest.extras):
                # Any failure was in a condition that the stored evaluation never came to include.
                asked.append(replace(prediction, failure=""))
            elif prediction.failure:
                asked.append(prediction)
        return asked

    def records(self, name: str) -> dict[int, str]:
        """Return the stored line of each of a set's trajectories, by its question's index."""
        path = self._trajectories(name)
        if path is None or not path.exists():
            return {}
        lines = path.read_bytes().splitlines(keepends=True)
        by_end = dict(zip(itertools.accumulate(map(len, lines)), lines, strict=True))
        return {
            index: by_end[end].decode()
            for (part, index), end in self._trajectory_ends.items()
            if part == name and end in by_end
        }

    def last_answered_ns(self) -> int:
        assert self.path
        return (self.path / _PREDICTIONS).stat().st_mtime_ns

    def write(self, name: str, text: str) -> None:
        if self.path:
            with suppress(*self._ignored):
                write_whole(self.path / name, text)

    def _remember(self, line: _Line) -> None:
        prediction = line.prediction
        key = (prediction.part, prediction.index)
        self.predictions[key] = prediction
        if "tools" in prediction.said:
            self._trajectory_ends.setdefault(key, line.trajectory_bytes)
        self._trajectory_bytes[prediction.part] = line.trajectory_bytes

    def _clear(self) -> None:
        self._lines.clear()
        self.predictions = {}
        self._trajectory_bytes = {}
        self._trajectory_ends = {}

    def _cut_trajectories(self) -> None:
        for name in self.manifest.parts:
            path = self._trajectories(name)
            whole = self._trajectory_bytes.get(name, 0)
            if path and path.exists() and path.stat().st_size > whole:
                os.truncate(path, whole)

    def _trajectories(self, name: str) -> Path | None:
        return self.path and self.path / _TRAJECTORIES / f"{name}.jsonl"


def require_evaluation(path: Path) -> None:
    if (path / MANIFEST).exists():
        return
    held = "no evaluation"
    if (path / RESULTS).exists():
        held = "results but not the predictions behind them"
    raise InputError(
        f"{path} holds {held}. Give a folder with {MANIFEST}, as `reframe eval --out` writes."
    )


def read_manifest(folder: Path | None) -> Manifest | None:
    """Return what the evaluation in a folder is of, if there is one."""
    if folder is None or not (folder / MANIFEST).exists():
        return None
    path = folder / MANIFEST
    text = read_text(path, _MAX_MANIFEST_BYTES)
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


def _as_entry(line: _Line) -> dict[str, Any]:
    """The first three keys are for the user's own scripts, and are not read back."""
    prediction = line.prediction
    answer, _ = prediction.said.get("tools", (None, None))
    return {
        "id": prediction.id,
        "answer": answer,
        "grade": prediction.grades.get("tools"),
        **asdict(line),
    }
