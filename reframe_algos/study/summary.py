"""The study's tables: means over seeds and paired differences, each with its t interval."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product, starmap
from statistics import fmean, stdev

from scipy import stats

from reframe_algos.study.protocol import BASES, CONDITIONS, CONTRASTS, TEACHERS
from reframe_algos.study.results import Results, RunScores

MEASURES = {
    "accuracy": "Accuracy",
    "curve": "Mean of the learning curve",
    "tool_gain": "Tool gain",
    "dependence": "Dependence",
    "iou": "IoU of the calls made",
    "call_rate": "Call rate",
    "repair_rate": "Repair rate in training",
}
_LABELS = {"base": "Base"} | {
    name: condition.label
    + (f" ({TEACHERS[condition.teacher]} teacher)" if condition.teacher else "")
    for name, condition in CONDITIONS.items()
}
Column = dict[str, list[RunScores]]
"""The runs on one task and base, by condition. Every list has the same seeds in the same order."""


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]

    def markdown(self) -> str:
        header, *rows = (f"| {' | '.join(row)} |" for row in (self.header, *self.rows))
        return "\n".join([header, "|---" * len(self.header) + "|", *rows]) + "\n"


def mean_and_margin(values: Sequence[float]) -> tuple[float, float]:
    """Return the mean and half the width of its 95% t interval, which is NaN for one value."""
    if len(values) < 2:
        return fmean(values), math.nan
    quantile = float(stats.t.ppf(0.975, df=len(values) - 1))
    return fmean(values), quantile * stdev(values) / math.sqrt(len(values))


def columns(results: Results) -> dict[str, Column]:
    """Arrange the runs by task and base. A seed counts once all its runs on a task are done."""
    runs = {(run.task, run.seed, run.base, run.condition): run for run in results.runs}
    names = ("base", *CONDITIONS)
    found = {}
    for task in dict.fromkeys(run.task for run in results.runs):
        seeds = sorted({run.seed for run in results.runs})
        whole = [
            seed
            for seed in seeds
            if all(key in runs for key in product([task], [seed], BASES, names))
        ]
        for base in BASES if whole else ():
            found[f"{task}, {base}"] = {
                name: [runs[task, seed, base, name] for seed in whole] for name in names
            }
    return found


def tables(found: dict[str, Column], measure: str) -> tuple[Table, Table]:
    """Return each condition's mean, and the differences that the protocol names."""

    def values(column: Column, name: str) -> list[float | None]:
        return [_measure(run, measure) for run in column[name]]

    def differences(column: Column, first: str, second: str) -> list[float | None]:
        pairs = zip(values(column, first), values(column, second), strict=True)
        return [None if a is None or b is None else a - b for a, b in pairs]

    means = [
        [label, *(_cell(values(column, name)) for column in found.values())]
        for name, label in _LABELS.items()
    ]
    gaps = [
        [
            label,
            *(_cell(differences(column, first, second), signed=True) for column in found.values()),
        ]
        for label, first, second in CONTRASTS
    ]
    title = MEASURES[measure]
    of_means = Table(title, ["Condition", *found], means)
    of_gaps = Table(f"{title}: differences", ["Difference", *found], gaps)
    return of_means, of_gaps


def by_seed(title: str, column: Column) -> Table:
    rows = [
        [label, *(_cell([_measure(run, "accuracy")]) for run in column[name])]
        for name, label in _LABELS.items()
    ]
    return Table(
        f"Accuracy by seed: {title}",
        ["Condition", *(str(run.seed) for run in column["base"])],
        rows,
    )


def legend(found: dict[str, Column]) -> str:
    seeds = {
        column["base"][0].task: ", ".join(str(run.seed) for run in column["base"])
        for column in found.values()
    }
    listed = "; ".join(f"{numbers} on {task}" for task, numbers in seeds.items())
    return (
        f"Percent: the mean over seeds ± its 95% t interval. Seeds: {listed}.\n"
        "Differences are paired by seed, and † marks an interval that leaves out zero. "
        "A dash: some seed has no value."
    )


def markdown(found: dict[str, Column]) -> str:
    every = [
        *(table for measure in MEASURES for table in tables(found, measure)),
        *starmap(by_seed, found.items()),
    ]
    sections = [f"## {table.title}\n\n{table.markdown()}" for table in every]
    return "\n".join(
        [f"# The study's tables\n\nWritten by `reframe study`.\n{legend(found)}\n", *sections]
    )


def _measure(run: RunScores, measure: str) -> float | None:
    if measure != "curve":
        return run.scores.get(measure)
    learning = [accuracy for step, accuracy in run.curve.items() if step]
    return fmean(learning) if learning else None


def _cell(values: Sequence[float | None], *, signed: bool = False) -> str:
    known = [value for value in values if value is not None]
    # A mean over the other seeds would be over the ones that did better.
    if len(known) < len(values):
        return "-"
    mean, margin = mean_and_margin(known)
    text = f"{mean:+z.1f}" if signed else f"{mean:z.1f}"
    if math.isnan(margin):
        return text
    text += f" ± {margin:.1f}"
    if signed and abs(mean) > margin:
        text += "†"
    return text
