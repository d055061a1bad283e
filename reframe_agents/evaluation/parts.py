"""A set of questions and its way of marking them: a dataset, or a benchmark."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Literal

from reframe_agents.evaluation.intervals import Formula, Measure
from reframe_agents.evaluation.predictions import Prediction
from reframe_agents.runtime.seeds import derive_seed
from reframe_env import ContextTooLongError, MediaError, Sample
from reframe_env.benchmarks import Benchmark
from reframe_env.benchmarks.metrics import Tally
from reframe_env.graders.paper import matches

DATASET = "eval"


class Part:
    """A dataset, marked by the training rules and pooled.

    Attributes:
        tolerated: A question's own errors that count as its failure. Any other stops the run, for the user to mend.
        modality: That of every question, where it is known beforehand.
    """

    name = DATASET
    tolerated: tuple[type[Exception], ...] = ()
    modality: str | None = None

    def __init__(self, samples: Sequence[Sample], count: int) -> None:
        self.samples = samples
        self.count = count

    @property
    def seed(self) -> int:
        return derive_seed(self.name)

    def score(self, prediction: Prediction, condition: str) -> float:
        return float(
            any(
                matches(prediction.said[condition][0], g, prediction.question)
                for g in prediction.answers
            )
        )

    def judge_role(self, prediction: Prediction) -> Literal["verdict", "rating"] | None:
        return "verdict"

    def metric(self, marks: Mapping[int, float]) -> Measure:
        """Return the headline score of the marked questions."""
        return self.mean(marks)

    def mean(self, values: Mapping[int, float], scale: int = 100) -> Measure:
        return self.pool(
            {index: (value,) for index, value in values.items()},
            lambda means: scale * means[..., 0],
        )

    def pool(self, rows: Mapping[int, tuple[float, ...]], formula: Formula) -> Measure:
        """Return a formula of the means over questions."""
        return Measure(rows, formula, self.seed)


class BenchmarkPart(Part):
    """Its rows are not the user's to mend, so one that cannot be shown to the model does not stop the others."""

    tolerated = (MediaError, ContextTooLongError)

    def __init__(self, whole: Benchmark, limit: int | None) -> None:
        self.whole = whole
        benchmark = whole.first(limit)
        super().__init__(benchmark, len(benchmark))
        self.benchmark = benchmark
        self.name = benchmark.name
        self.modality = benchmark.modality

    def score(self, prediction: Prediction, condition: str) -> float:
        return self.benchmark.questions[prediction.index].score(*prediction.said[condition])

    def judge_role(self, prediction: Prediction) -> Literal["verdict", "rating"] | None:
        return self.benchmark.questions[prediction.index].judge

    def tally(self, marks: Mapping[int, float]) -> Tally:
        return self.benchmark.tally([marks.get(index) for index in range(self.count)])

    def metric(self, marks: Mapping[int, float]) -> Measure:
        tally = self.tally(marks)
        return Measure(tally.rows, tally.formula, self.seed)

    def pool(self, rows: Mapping[int, tuple[float, ...]], formula: Formula) -> Measure:
        """Questions on one picture or video are not independent, so they are resampled together."""
        units = defaultdict(list)
        for index, row in rows.items():
            units[self.benchmark.questions[index].unit].append((*row, 1))
        sums = {
            unit: tuple(map(sum, zip(*members, strict=True))) for unit, members in units.items()
        }
        return Measure(sums, lambda means: formula(means[..., :-1] / means[..., -1:]), self.seed)
