"""95% intervals. They are seeded, and do not depend on the order of the values.

An interval is the percentile bootstrap's, widened where that is known to be too narrow. The
bootstrap can only draw what was seen, so it finds no doubt at all in three right out of three.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

RESAMPLES = 10_000
PERCENT = (0.0, 100.0)
_TAIL = 0.025
_CELLS_AT_A_TIME = 2**22

Formula = Callable[[NDArray[np.float64]], Any]
Bounds = tuple[float, float]


@dataclass(frozen=True)
class Measure:
    """A score, in a form that can be resampled and paired.

    Attributes:
        rows: The numbers of each unit: a question, or questions that are scored together.
        formula: From the columns' means, [..., columns], to the score. It is not finite where
            the score is undefined.
        seed: For the resamples. Measures that are to be averaged need different ones.
        bounds: The least and the most that the score can be, if it is bounded.
    """

    rows: Mapping[Any, tuple[float, ...]]
    formula: Formula
    seed: int = 0
    bounds: Bounds | None = PERCENT

    @cached_property
    def value(self) -> float | None:
        if not self.rows:
            return None
        means = np.array([fmean(column) for column in zip(*self.rows.values(), strict=True)])
        value = float(self._apply(means))
        return value if math.isfinite(value) else None

    @cached_property
    def draws(self) -> NDArray[np.float64]:
        rows = np.array(list(self.rows.values()))
        return self._apply(_resampled_means(rows, np.random.default_rng(self.seed)))

    def unseen_margins(self) -> Bounds:
        """Return how far the score could fall and rise through units unlike any that were seen.

        n draws miss a kind of unit once in 40 times if it makes up 1 - 0.025 ** (1 / n) of all.
        With that share at either bound, this is Clopper and Pearson's interval at 0 and 100%.
        """
        if self.bounds is None or self.value is None:
            return 0.0, 0.0
        share = 1 - _TAIL ** (1 / len(self.rows))
        least, most = self.bounds
        return share * max(0.0, self.value - least), share * max(0.0, most - self.value)

    def minus(self, other: "Measure") -> "Measure":
        """Return the paired difference, over the units that both have."""
        width = len(next(iter(self.rows.values()), ()))
        rows = {key: row + other.rows[key] for key, row in self.rows.items() if key in other.rows}
        bounds = None
        if self.bounds and other.bounds:
            bounds = (self.bounds[0] - other.bounds[1], self.bounds[1] - other.bounds[0])

        def difference(means: NDArray[np.float64]) -> Any:
            return self.formula(means[..., :width]) - other.formula(means[..., width:])

        return Measure(rows, difference, self.seed, bounds)

    def _apply(self, means: NDArray[np.float64]) -> NDArray[np.float64]:
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.asarray(self.formula(means), dtype=np.float64)


def interval(percentages: Sequence[float]) -> list[float] | None:
    """Return [low, high] for the mean of values from 0 to 100, if there are any."""
    rows = {place: (value,) for place, value in enumerate(percentages)}
    return mean_interval([Measure(rows, lambda means: means[..., 0])])


def mean_value(measures: Sequence[Measure]) -> float | None:
    """Return the equal-weight mean of several sets' scores, if each has one."""
    values = [measure.value for measure in measures if measure.value is not None]
    return fmean(values) if values and len(values) == len(measures) else None


def mean_interval(measures: Sequence[Measure]) -> list[float] | None:
    """Return the interval of `mean_value`, unless the score is too often undefined."""
    value = mean_value(measures)
    if value is None:
        return None
    draws = np.mean([measure.draws for measure in measures], axis=0)
    defined = draws[np.isfinite(draws)]
    if len(defined) < (1 - _TAIL) * len(draws):
        return None
    low, high = np.percentile(defined, [100 * _TAIL, 100 * (1 - _TAIL)])
    # The sets are independent, so their margins add in squares.
    below, above = zip(*(measure.unseen_margins() for measure in measures), strict=True)
    low = min(low, value - math.hypot(*below) / len(measures))
    high = max(high, value + math.hypot(*above) / len(measures))
    return [round(float(end), 9) + 0.0 for end in (low, high)]  # adding 0.0 turns -0.0 into 0.0


def _resampled_means(rows: NDArray[Any], rng: np.random.Generator) -> NDArray[np.float64]:
    """Return [RESAMPLES, columns], the means of resamples of [units, columns].

    Most scores take few distinct values, so it draws how often each distinct row comes up.
    """
    distinct, counts = np.unique(rows.astype(np.float64), axis=0, return_counts=True)
    step = max(1, _CELLS_AT_A_TIME // len(distinct))
    sums = [
        rng.multinomial(len(rows), counts / len(rows), min(step, RESAMPLES - start)) @ distinct
        for start in range(0, RESAMPLES, step)
    ]
    return np.concatenate(sums) / len(rows)
