"""From the questions' scores to a benchmark's figure.

Each is a weighted mean of means, so it is cheap to resample.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from statistics import fmean

import numpy as np
from numpy.typing import ArrayLike, NDArray

from reframe_env.benchmarks.question import Question

Floats = NDArray[np.float64]

_SQUARES = (0, 1 / 16, 4 / 16, 9 / 16, 1)
GROUP_SCORES = {
    "relevance": _SQUARES,
    "logic [1,2,3,4]": _SQUARES,
    "logic [1,[2,3],4]": (0, 1 / 12, 4 / 12, 7 / 12, 1),
    "logic [[1,2],3,4]": (0, 0.1, 0.2, 0.5, 1),
}


@dataclass(frozen=True)
class Tally:
    """A run's scores, summed by unit.

    An unanswered question is left out, with the rest of its group.

    Attributes:
        n: How many questions count.
        rows: For each unit, the sum of its values in each category, then how many there are in
            each.
        weights: What each category's mean counts for. None pools the questions into one.
        breakdown: Each category's mean, and any secondary figures, in percent.
    """

    n: int
    rows: dict[str, tuple[float, ...]]
    weights: Floats | None
    breakdown: dict[str, float]

    def score(self) -> float | None:
        """Return the benchmark's figure in percent, or None if no question counts."""
        return float(self.formula(np.sum(list(self.rows.values()), axis=0))) if self.rows else None

    def formula(self, totals: ArrayLike) -> Floats:
        """Return the figure for each sum, or mean, of rows in `totals`, [..., columns]."""
        sums, counts = np.split(np.asarray(totals, dtype=np.float64), 2, axis=-1)
        # An empty category is left out.
        weights = (1 if self.weights is None else self.weights) * (counts > 0)
        return 100 * (weights * sums / np.where(counts > 0, counts, 1)).sum(-1) / weights.sum(-1)


class Metric:
    """Accuracy over all questions. The other metrics change one of its steps."""

    name = "accuracy"

    def tally(self, questions: Sequence[Question], scores: Sequence[float | None]) -> Tally:
        if len(scores) != len(questions):
            raise ValueError(
                f"There are {len(scores)} scores for {len(questions)} questions. Give one for each."
            )
        pairs = list(zip(questions, scores, strict=True))
        broken = {question.group for question, score in pairs if score is None and question.group}
        counted = [
            (question, score)
            for question, score in pairs
            if score is not None and question.group not in broken
        ]
        kept = [question for question, _ in counted]
        marks = [score for _, score in counted]

        categories = sorted({question.category for question in questions})
        column = {name: place for place, name in enumerate(categories)}
        tables: dict[str, Floats] = defaultdict(lambda: np.zeros((2, len(categories))))
        for question, value in zip(kept, self._values(kept, marks), strict=True):
            tables[question.unit][:, column[question.category]] += value, 1
        sums, counts = sum(tables.values(), np.zeros((2, len(categories)))).tolist()
        means = {
            name: 100 * sums[place] / counts[place]
            for name, place in column.items()
            if counts[place]
        }

        weights = self._weights(categories)
        rows = {
            unit: tuple((t.ravel() if weights else t.sum(1)).tolist()) for unit, t in tables.items()
        }
        breakdown = means | self._secondary(means, marks) if kept else {}
        return Tally(len(kept), rows, np.array(weights) if weights else None, breakdown)

    def _values(self, questions: Sequence[Question], scores: Sequence[float]) -> Sequence[float]:
        return scores

    def _weights(self, categories: Sequence[str]) -> list[float] | None:
        return None

    def _secondary(self, means: Mapping[str, float], scores: Sequence[float]) -> dict[str, float]:
        return {}


class TaskMean(Metric):
    """MLVU: every task counts the same, whatever its size."""

    name = "M-Avg"

    def _weights(self, categories: Sequence[str]) -> list[float]:
        return [1.0] * len(categories)

    def _secondary(self, means: Mapping[str, float], scores: Sequence[float]) -> dict[str, float]:
        return {"pooled accuracy": 100 * fmean(scores)}


class SpatialMean(Metric):
    """VSI-Bench: the mean of eight types, of which direction is the mean of its three grades."""

    name = "accuracy/MRA"
    _DIRECTION = "object_rel_direction"

    def _weights(self, categories: Sequence[str]) -> list[float]:
        types = [
            self._DIRECTION if name.startswith(self._DIRECTION) else name for name in categories
        ]
        sizes = Counter(types)
        return [1 / sizes[name] for name in types]

    def _secondary(self, means: Mapping[str, float], scores: Sequence[float]) -> dict[str, float]:
        grades = [mean for name, mean in means.items() if name.startswith(self._DIRECTION)]
        return {self._DIRECTION: fmean(grades)} if grades else {}


class GroupScore(Metric):
    """Video-MME-v2: a video's four questions earn one score, which each of them then carries."""

    name = "Non-Lin"

    def _values(self, questions: Sequence[Question], scores: Sequence[float]) -> list[float]:
        values = []
        for _, pairs in groupby(
            zip(questions, scores, strict=True), key=lambda pair: pair[0].group
        ):
            members, marks = zip(*pairs, strict=True)
            value = group_score(members[-1].category, [mark == 1 for mark in marks])
            values += [value] * len(members)
        return values

    def _secondary(self, means: Mapping[str, float], scores: Sequence[float]) -> dict[str, float]:
        return {"plain accuracy": 100 * fmean(scores)}


def group_score(kind: str, right: Sequence[bool]) -> float:
    """A logic group counts its opening run of right answers. Either of a parallel pair will do."""
    step = sum(right) if kind == "relevance" else [*right, False].index(False)
    if (kind, step) in (("logic [1,[2,3],4]", 1), ("logic [[1,2],3,4]", 0)) and right[step + 1]:
        step += 1
    return GROUP_SCORES[kind][step]


class ChainMean(Metric):
    """V-STaR: the mean over two chains of the mean of what, when and where.

    Both chains share the "what".
    """

    name = "mAM"

    def _weights(self, categories: Sequence[str]) -> list[float]:
        return [2.0 if name == "what" else 1.0 for name in categories]

    def _secondary(self, means: Mapping[str, float], scores: Sequence[float]) -> dict[str, float]:
        first, second = (
            [means["what"], means[f"when_{chain}"], means[f"where_{chain}"]] for chain in (1, 2)
        )
        # A perfect score stays finite.
        logs = [-math.log(max(1 - mean / 100, 1e-12)) for mean in first + second]
        return {"AM_1": fmean(first), "AM_2": fmean(second), "mLGM": 100 * fmean(logs)}
