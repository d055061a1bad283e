"""Finding runs in folders, and reading their results and curves."""

import json
import math
import os
from array import array
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from reframe_agents.evaluation.scores import VERSION as RESULTS_VERSION
from reframe_cli.report.values import is_number, label
from reframe_env import InputError
from reframe_env.errors import error_context
from reframe_env.files.text import read_text
from reframe_env.files.versions import check_version

MAX_RUNS = 256
_VERSION = 1  # of metrics.jsonl
RECIPE = "recipe.yaml"
_MARKS = ("metrics.jsonl", "results.json", "evaluation.json", "trajectories", "trajectory.jsonl")
_MAX_DEPTH = 3
_MAX_RESULTS_BYTES = 2**24
_MAX_SERIES = 100
_MAX_NOTES = 5


@dataclass
class Run:
    """A folder that a command wrote.

    Attributes:
        notes: What the reader should know is missing.
    """

    path: Path
    name: str
    notes: list[str] = field(default_factory=list)

    def note(self, text: str) -> None:
        text = text[:500]
        if text not in self.notes and len(self.notes) < _MAX_NOTES:
            self.notes.append(text)


def find_runs(folders: Sequence[Path]) -> list[Run]:
    """Return the runs in or under `folders`, each named by enough of its path to be unique."""
    paths: list[Path] = []
    for folder in folders:
        if not folder.is_dir():
            cause = "is a file" if folder.exists() else "does not exist"
            raise InputError(
                f"{folder} {cause}. Give the folder that train, eval, demo or ask wrote."
            )
        found = _runs_under(folder.resolve(), _MAX_DEPTH)
        if not found:
            marks = ", ".join([RECIPE, *_MARKS])
            raise InputError(f"{folder} holds no run: it has none of {marks}. Give a run's folder.")
        paths += found
    paths = list(dict.fromkeys(paths))
    if len(paths) > MAX_RUNS:
        raise InputError(
            f"There are {len(paths)} runs, and a report takes {MAX_RUNS}. Give fewer folders."
        )
    return [Run(path, name) for path, name in zip(paths, unique_names(paths), strict=True)]


def unique_names(paths: Sequence[Path]) -> list[str]:
    """Name each of some different paths by the shortest end of it that no other has."""
    endings = [[path.parts[-count:] for count in range(1, len(path.parts) + 1)] for path in paths]
    uses = Counter(ending for own in endings for ending in own)
    names = []
    for own in endings:
        shortest = next(ending for ending in own if uses[ending] == 1)
        names.append(label("/".join(shortest)))
    return names


def read_results(run: Run) -> dict[str, Any]:
    """Return what results.json holds, or nothing if there is none or it is damaged."""
    path = run.path / "results.json"
    if not path.is_file():
        return {}
    try:
        results = json.loads(read_text(path, _MAX_RESULTS_BYTES))
        version = results["version"]
    except (ValueError, KeyError, TypeError):
        run.note("results.json is damaged, so its scores are left out.")
        return {}
    with error_context(str(path)):
        check_version(version, RESULTS_VERSION)
    return results


def read_curves(run: Run, max_points: int) -> dict[str, list[tuple[float, float]]]:
    """Return each metric's steps and values. Past `max_points`, neighbours are averaged."""
    path = run.path / "metrics.jsonl"
    if not path.is_file():
        return {}
    series: dict[str, tuple[array[float], array[float]]] = defaultdict(
        lambda: (array("d"), array("d"))
    )
    with path.open("rb") as file, error_context(str(path)):
        for number, line in enumerate(file, 1):
            try:
                row = json.loads(line)
                version = row.pop("version")
                step = float(row.pop("step"))
            except (ValueError, KeyError, TypeError, AttributeError):
                if line.strip() and line.endswith(b"\n"):  # a last line may still be being written
                    run.note(f"Line {number} of metrics.jsonl is damaged, and is left out.")
                continue
            check_version(version, _VERSION)
            for name, value in row.items():
                has_room = name in series or len(series) < _MAX_SERIES
                if has_room and is_number(value) and is_number(step):
                    series[name][0].append(step)
                    series[name][1].append(value)
    most = max(2, min(400, max_points // max(1, len(series))))
    return {label(name): _thin(steps, values, most) for name, (steps, values) in series.items()}


def _runs_under(folder: Path, depth: int) -> list[Path]:
    marks = [mark for mark in _MARKS if (folder / mark).exists()]
    found = [folder] if marks else []
    # A demo has results of its own, and a run for each stage.
    if depth and marks in ([], ["results.json"]):
        for path in sorted(folder.glob("[!.]*")):
            if path.is_dir() and os.access(path, os.R_OK | os.X_OK):
                found += _runs_under(path, depth - 1)
    # A run that has only just started has nothing else. Beside runs, it is the user's own recipe.
    if not found and (folder / RECIPE).is_file():
        return [folder]
    return found


def _thin(steps: Sequence[float], values: Sequence[float], most: int) -> list[tuple[float, float]]:
    width = math.ceil(len(steps) / most)
    points = []
    for start in range(0, len(steps), width):
        last_step = steps[min(start + width, len(steps)) - 1]
        mean = fmean(values[start : start + width])
        points.append((last_step, float(f"{mean:.5g}")))
    return points
