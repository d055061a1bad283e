"""Finding runs in folders, and reading their results, curves and recipes."""

import json
import math
import os
import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any

from reframe_agents.evaluation.scores import VERSION as RESULTS_VERSION
from reframe_env import InputError
from reframe_env.errors import error_context
from reframe_env.files.overrides import flatten
from reframe_env.files.text import read_text
from reframe_env.files.versions import check_version
from reframe_env.files.yaml_files import read_yaml

MAX_RUNS = 256
_VERSION = 1  # of metrics.jsonl
_MARKS = ("metrics.jsonl", "results.json", "trajectories", "trajectory.jsonl")
_MAX_DEPTH = 3
_MAX_RESULTS_BYTES = 2**24
_MAX_SERIES = 100
_MAX_SETTINGS = 200
_MAX_LABEL_CHARS = 200
_PASSWORD = re.compile(r"(?<=://)[^/\s]*@")


@dataclass
class Run:
    """A folder that a command wrote.

    Attributes:
        notes: What the reader should know is missing.
        records_read: How many of its logged episodes have been looked at.
    """

    path: Path
    name: str
    notes: list[str] = field(default_factory=list)
    records_read: int = 0

    def note(self, text: str) -> None:
        text = text[:500]
        if text not in self.notes and len(self.notes) < 5:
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
        found = list(_runs_under(folder.resolve(), _MAX_DEPTH))
        if not found:
            raise InputError(
                f"{folder} holds no run: it has none of {', '.join(_MARKS)}. Give a run's folder."
            )
        paths += found
    paths = list(dict.fromkeys(paths))
    if len(paths) > MAX_RUNS:
        raise InputError(
            f"There are {len(paths)} runs, and a report takes {MAX_RUNS}. Give fewer folders."
        )
    uses = Counter(path.parts[-count:] for path in paths for count in range(1, len(path.parts) + 1))
    tails = [[path.parts[-count:] for count in range(1, len(path.parts) + 1)] for path in paths]
    names = ["/".join(next(tail for tail in choices if uses[tail] == 1)) for choices in tails]
    return [Run(path, label(name)) for path, name in zip(paths, names, strict=True)]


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
                if (
                    is_number(value)
                    and is_number(step)
                    and (name in series or len(series) < _MAX_SERIES)
                ):
                    series[name][0].append(step)
                    series[name][1].append(value)
    most = max(2, min(400, max_points // max(1, len(series))))
    return {label(name): _thin(steps, values, most) for name, (steps, values) in series.items()}


def read_recipe(run: Run) -> dict[str, str]:
    """Return the recipe by dotted key, without the engine's options, which can hold a secret."""
    path = run.path / "recipe.yaml"
    if not path.is_file():
        return {}
    try:
        recipe = read_yaml(path)
    except InputError:
        run.note("recipe.yaml is damaged, so its settings are left out.")
        return {}
    shown = {
        key: value
        for key, value in recipe.items()
        if key not in ("version", "out", "engine_options")
    }
    return {label(key): label(value) for key, value in islice(flatten(shown), _MAX_SETTINGS)}


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and abs(value) < 1e300


def label(value: object) -> str:
    """Return a name or a setting as short text, without the password of an address."""
    text = value if isinstance(value, str) else json.dumps(value, default=str)
    return _PASSWORD.sub("", text)[:_MAX_LABEL_CHARS]


def _runs_under(folder: Path, depth: int) -> Iterator[Path]:
    marks = [mark for mark in _MARKS if (folder / mark).exists()]
    if marks:
        yield folder
    # A demo has results of its own, and a run for each stage.
    if depth and marks in ([], ["results.json"]):
        for path in sorted(folder.glob("[!.]*")):
            if path.is_dir() and os.access(path, os.R_OK | os.X_OK):
                yield from _runs_under(path, depth - 1)


def _thin(steps: Sequence[float], values: Sequence[float], most: int) -> list[tuple[float, float]]:
    width = math.ceil(len(steps) / most)
    return [
        (
            steps[min(start + width, len(steps)) - 1],
            float(f"{fmean(values[start : start + width]):.5g}"),
        )
        for start in range(0, len(steps), width)
    ]
