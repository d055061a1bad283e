"""The study's tables: means over seeds and paired differences, each with its t interval."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from statistics import fmean, stdev

from scipy import stats

from reframe_algos.study.design import Design
from reframe_algos.study.results import Results, RunScores

MEASURES = {
    "accuracy": "Accuracy",
    "curve": "Mean of the learning curve",
    "tool_gain": "Tool gain",
    "dependence": "Dependence",
    "iou": "IoU of the calls made",
    "call_rate": "Call rate",
    "repair_rate": "Repair rate in training",
    "silent_rate": "Silent groups in training",
    "entropy": "Entropy in the last quarter of training, in hundredths of a nat",
    "cpu_seconds": "CPU seconds of training, the curve's scores included",
}
Column = dict[str, list[RunScores]]
"""The runs on one task and variant, by condition. Each list has the same seeds in one order."""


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
    """Arrange the runs by task and variant. A seed counts once all its runs on a task are done."""
    runs = {(run.task, run.seed, run.base, run.condition): run for run in results.runs}
    design = results.protocol.design
    names = design.labels
    found = {}
    for task in dict.fromkeys(run.task for run in results.runs):
        seeds = sorted({run.seed for run in results.runs})
        whole = [
            seed
            for seed in seeds
            if all(key in runs for key in product([task], [seed], design.variants, names))
        ]
        if not whole:
            continue
        for variant in design.variants:
            found[f"{task}, {variant}"] = {
                name: [runs[task, seed, variant, name] for seed in whole] for name in names
            }
    return found


def tables(design: Design, found: dict[str, Column], measure: str) -> tuple[Table, Table]:
    """Return each condition's mean, and the differences that the protocol names."""

    def values(column: Column, name: str) -> list[float | None]:
        return [_measure(run, measure) for run in column[name]]

    def differences(column: Column, first: str, second: str) -> list[float | None]:
        pairs = zip(values(column, first), values(column, second), strict=True)
        return [None if a is None or b is None else a - b for a, b in pairs]

    means = [
        [label, *(_cell(values(column, name)) for column in found.values())]
        for name, label in design.labels.items()
    ]
    gaps = [
        [
            label,
            *(_cell(differences(column, first, second), signed=True) for column in found.values()),
        ]
        for label, first, second in design.contrasts
    ]
    title = MEASURES[measure]
    of_means = Table(title, ["Condition", *found], means)
    of_gaps = Table(f"{title}: differences", ["Difference", *found], gaps)
    return of_means, of_gaps


def by_seed(design: Design, title: str, column: Column) -> Table:
    rows = [
        [label, *(_cell([_measure(run, "accuracy")]) for run in column[name])]
        for name, label in design.labels.items()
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


def markdown(design: Design, found: dict[str, Column]) -> str:
    runs = [run for column in found.values() for some in column.values() for run in some]
    taken = {"curve", *(key for run in runs for key in run.scores)}
    every: list[Table] = []
    for measure in MEASURES:
        if measure in taken:
            every += tables(design, found, measure)
    every += [by_seed(design, title, column) for title, column in found.items()]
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
