"""95% intervals by the percentile bootstrap. They are seeded, and do not depend on the order of the values."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

RESAMPLES = 10_000
_CELLS_AT_A_TIME = 2**22

Formula = Callable[[NDArray[np.float64]], Any]


def interval(values: Sequence[float]) -> list[float] | None:
    """Return [low, high] for the mean of the values, if there are any."""
    if not len(values):
        return None
    return central_range(
        resampled_means(np.asarray(values)[:, None], np.random.default_rng(0))[:, 0]
    )


@dataclass(frozen=True)
class Measure:
    """A score, in a form that can be resampled and paired.

    Attributes:
        rows: The numbers of each unit: a question, or questions that are scored together.
        formula: From [..., columns], the columns' means, to the score. It is not finite where that is undefined.
        seed: For the resamples. Measures that are to be averaged need different ones.
    """

    rows: Mapping[Any, tuple[float, ...]]
    formula: Formula
    seed: int = 0

    @cached_property
    def value(self) -> float | None:
        if not self.rows:
            return None
        value = float(
            self._apply(
                np.array([fmean(column) for column in zip(*self.rows.values(), strict=True)])
            )
        )
        return value if np.isfinite(value) else None

    @cached_property
    def draws(self) -> NDArray[np.float64]:
        return self._apply(
            resampled_means(np.array(list(self.rows.values())), np.random.default_rng(self.seed))
        )

    def minus(self, other: "Measure") -> "Measure":
        """Return the paired difference, over the units that both have."""
        width = len(next(iter(self.rows.values()), ()))
        rows = {key: row + other.rows[key] for key, row in self.rows.items() if key in other.rows}
        return Measure(
            rows, lambda m: self.formula(m[..., :width]) - other.formula(m[..., width:]), self.seed
        )

    def _apply(self, means: NDArray[np.float64]) -> NDArray[np.float64]:
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.asarray(self.formula(means), dtype=np.float64)


def mean_value(measures: Sequence[Measure]) -> float | None:
    """Return the equal-weight mean of several sets' scores, if each has one."""
    values = [measure.value for measure in measures if measure.value is not None]
    return fmean(values) if values and len(values) == len(measures) else None


def mean_interval(measures: Sequence[Measure]) -> list[float] | None:
    """Return the interval of `mean_value`, resampling each set by itself."""
    return (
        None
        if mean_value(measures) is None
        else central_range(np.mean([m.draws for m in measures], axis=0))
    )


def resampled_means(rows: NDArray[Any], rng: np.random.Generator) -> NDArray[np.float64]:
    """Return [RESAMPLES, columns], the means of resamples of [questions, columns].

    Most scores take few distinct values, so it draws how often each distinct row comes up, and not each question.
    """
    distinct, counts = np.unique(rows.astype(np.float64), axis=0, return_counts=True)
    step = max(1, _CELLS_AT_A_TIME // len(distinct))
    sums = [
        rng.multinomial(len(rows), counts / len(rows), min(step, RESAMPLES - start)) @ distinct
        for start in range(0, RESAMPLES, step)
    ]
    return np.concatenate(sums) / len(rows)


def central_range(draws: NDArray[np.float64]) -> list[float] | None:
    defined = draws[np.isfinite(draws)]
    if len(defined) < 0.975 * len(draws):
        return None
    return [round(float(end), 9) + 0.0 for end in np.percentile(defined, [2.5, 97.5])]
