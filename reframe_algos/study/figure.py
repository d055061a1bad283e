"""The study's learning curves. This needs matplotlib, from the `study` extra."""

from pathlib import Path
from statistics import fmean

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from reframe_algos.study.design import Design
from reframe_algos.study.results import RunScores
from reframe_algos.study.summary import Column

# Okabe and Ito's colours, with a marker each, so that the lines can be told apart without them too.
_STYLES = (("#0072B2", "o"), ("#D55E00", "s"), ("#009E73", "^"), ("#CC79A7", "D"), ("#555555", "x"))


def draw_curves(design: Design, found: dict[str, Column], path: Path) -> None:
    """Save a panel for each family of conditions, on each task and variant.

    There are no bands: they would show how much the seeds' bases differ, which all the lines share.
    """
    figure = Figure(
        figsize=(2.7 * len(found) + 3.2, 2.7 * len(design.families)), layout="constrained"
    )
    grid = figure.subplots(
        len(design.families), len(found), sharex="col", sharey=True, squeeze=False
    )
    for panels, (family, names) in zip(grid, design.families.items(), strict=True):
        for panel, column in zip(panels, found.values(), strict=True):
            for name, style in zip(names, _STYLES, strict=False):
                _draw_curve(panel, column[name], design.labels[name], *style)
            panel.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
            panel.grid(alpha=0.25)
            panel.spines[["top", "right"]].set_visible(False)
        panels[0].set_ylabel("Mean accuracy, %")
        panels[-1].legend(
            title=family,
            loc="center left",
            bbox_to_anchor=(1, 0.5),
            frameon=False,
            alignment="left",
        )
    for top, bottom, title in zip(grid[0], grid[-1], found, strict=True):
        top.set_title(title)
        bottom.set_xlabel("Step")
    figure.savefig(path, dpi=110)


def _draw_curve(panel: Axes, runs: list[RunScores], label: str, colour: str, marker: str) -> None:
    steps = sorted(set.intersection(*(set(run.curve) for run in runs)))
    means = [fmean(run.curve[step] for run in runs) for step in steps]
    panel.plot(steps, means, color=colour, marker=marker, markersize=4, linewidth=1.4, label=label)
