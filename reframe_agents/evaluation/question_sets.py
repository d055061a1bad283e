"""A set of questions, and how its questions' grades add up: a dataset, or a benchmark."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from reframe_agents.evaluation.intervals import PERCENT, Bounds, Formula, Measure
from reframe_agents.evaluation.predictions import DATASET, Prediction
from reframe_agents.judge import Role
from reframe_agents.runtime.seeds import derive_seed
from reframe_env import ContextTooLongError, MediaError, Sample
from reframe_env.benchmarks import Benchmark
from reframe_env.benchmarks.metrics import Tally


class QuestionSet:
    """The first `count` rows of a dataset, which all weigh the same. Scoring needs no samples.

    Attributes:
        tolerated: A question's own errors that count as its failure. Any other stops the run, for
            the user to mend.
        modality: That of every question, where it is known beforehand.
        needs_judge: Whether the set's own rule leaves some answers to a judge.
    """

    name = DATASET
    tolerated: tuple[type[Exception], ...] = ()
    modality: str | None = None
    needs_judge = False

    def __init__(self, samples: Sequence[Sample] = (), count: int = 0) -> None:
        self.samples = samples
        self.count = count

    @property
    def seed(self) -> int:
        return derive_seed(self.name)

    def blank(self, index: int) -> Prediction:
        """Return what is known of a question before its media are opened."""
        return Prediction(self.name, index)

    def cells(self, prediction: Prediction) -> Mapping[str, object]:
        return prediction.cells()

    def judge_role(self, index: int) -> Role | None:
        return "verdict"

    def metric(self, grades: Mapping[int, float]) -> Measure:
        """Return the headline score of the graded questions."""
        return self.mean(grades)

    def mean(self, shares: Mapping[int, float]) -> Measure:
        """Return the mean of values from 0 to 1, in percent."""
        rows = {index: (share,) for index, share in shares.items()}
        return self.pool(rows, lambda means: 100 * means[..., 0])

    def pool(
        self,
        rows: Mapping[int, tuple[float, ...]],
        formula: Formula,
        bounds: Bounds | None = PERCENT,
    ) -> Measure:
        """Return a formula of the means over questions."""
        return Measure(rows, formula, self.seed, bounds)


class BenchmarkSet(QuestionSet):
    """A benchmark. Its rows are not the user's to mend, so a bad one does not stop the others."""

    tolerated = (MediaError, ContextTooLongError)

    def __init__(self, whole: Benchmark, limit: int | None) -> None:
        self.whole = whole
        self.benchmark = whole.first(limit)
        self.name = whole.name
        self.modality = whole.modality
        self.needs_judge = whole.needs_judge
        super().__init__(self.benchmark, len(self.benchmark))

    def blank(self, index: int) -> Prediction:
        question = self.benchmark.questions[index]
        return Prediction(
            self.name, index, question.id, question.text, (question.answer,), self.whole.modality
        )

    def cells(self, prediction: Prediction) -> Mapping[str, object]:
        question = self.benchmark.questions[prediction.index]
        return prediction.cells() | {"category": question.category}

    def judge_role(self, index: int) -> Role | None:
        return self.benchmark.questions[index].judge

    def tally(self, grades: Mapping[int, float]) -> Tally:
        return self.benchmark.tally([grades.get(index) for index in range(self.count)])

    def metric(self, grades: Mapping[int, float]) -> Measure:
        tally = self.tally(grades)
        return Measure(tally.rows, tally.formula, self.seed)

    def pool(
        self,
        rows: Mapping[int, tuple[float, ...]],
        formula: Formula,
        bounds: Bounds | None = PERCENT,
    ) -> Measure:
        """Questions on one picture or video are not independent, so they are resampled together."""
        units = defaultdict(list)
        for index, row in rows.items():
            units[self.benchmark.questions[index].unit].append((*row, 1))
        sums = {
            unit: tuple(map(sum, zip(*members, strict=True))) for unit, members in units.items()
        }
        # The last column counts a unit's questions.
        return Measure(
            sums, lambda means: formula(means[..., :-1] / means[..., -1:]), self.seed, bounds
        )
