"""What an evaluation asks, and under which settings."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from reframe_agents.evaluation.predictions import Extras, Prediction, require_answer
from reframe_agents.evaluation.question_sets import BenchmarkSet, QuestionSet
from reframe_agents.evaluation.scores import require_column
from reframe_env import InputError, Settings, load_dataset
from reframe_env.benchmarks import load_benchmarks
from reframe_env.datasets import Data
from reframe_env.datasets.table_name import split_name

Batch = list[Prediction]
"""What is known so far of some questions of one set."""


@dataclass(frozen=True)
class Plan:
    """The first `limit` questions of `data`, or of each of `benchmarks` under `root`."""

    settings: Settings
    data: Data | None = None
    media_root: str | None = None
    benchmarks: tuple[str, ...] = ()
    root: str = ""
    limit: int | None = None
    extras: Extras = field(default_factory=Extras)
    seed: int = 0
    batch_size: int = 16

    def __post_init__(self) -> None:
        if self.batch_size < 1 or (self.limit is not None and self.limit < 1):
            raise InputError(
                f"limit is {self.limit} and batch_size is {self.batch_size}. Give numbers above 0."
            )

    @cached_property
    def sets(self) -> list[QuestionSet]:
        if self.data is None:
            benchmarks = load_benchmarks(self.benchmarks, self.root, self.settings)
            return [BenchmarkSet(benchmark, self.limit) for benchmark in benchmarks]
        samples = load_dataset(self.data, self.settings, media_root=self.media_root)
        return [QuestionSet(samples, min(len(samples), self.limit or len(samples)))]

    def set_named(self, name: str) -> QuestionSet:
        return next(questions for questions in self.sets if questions.name == name)

    def batches(self, known: Mapping[tuple[str, int], Prediction]) -> Iterator[Batch]:
        """Yield the questions that `known` does not cover, in batches that are stored whole."""
        for questions in self.sets:
            for start in range(0, questions.count, self.batch_size):
                indices = range(start, min(start + self.batch_size, questions.count))
                batch = [known.get((questions.name, i)) or questions.blank(i) for i in indices]
                batch = [prediction for prediction in batch if not prediction.covers(self.extras)]
                if batch:
                    yield batch

    def check(self, by: tuple[str, ...] = ()) -> None:
        """Refuse rows that are wrong throughout, or lack a column, before any model is loaded."""
        if self.data is not None:
            require_answer(self.sets[0].samples[0])
        for column in by:
            require_column(column, self._cells())

    def portable(self) -> "Plan":
        """Return a copy for a process with another working folder, which opens the rows itself."""
        return replace(
            self,
            settings=self.settings.replace(prompts=_if_file(self.settings.prompts)),
            data=_if_file(self.data) if isinstance(self.data, str) else self.data,
            media_root=self.media_root and _absolute(self.media_root),
            root=self.root and _absolute(self.root),
        )

    def _cells(self) -> Iterator[Mapping[str, object]]:
        for questions in self.sets:
            for index in range(questions.count):
                prediction = questions.blank(index)
                if self.data is not None:
                    prediction = prediction.about(questions.samples[index])
                yield questions.cells(prediction)


def _absolute(path: str) -> str:
    return str(Path(path).expanduser().absolute())


def _if_file(name: str) -> str:
    """Return a file's path as an absolute one, and any other name as it is."""
    path = split_name(Path(_absolute(name))).path
    return _absolute(name) if path.is_file() else name
