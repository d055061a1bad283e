"""What an evaluation's journal adds to a report: it is up to date where results.json may not be."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from reframe_agents.evaluation.journal import EvaluationJournal
from reframe_agents.evaluation.manifest import Manifest
from reframe_agents.evaluation.predictions import DATASET, Prediction
from reframe_agents.evaluation.question_sets import QuestionSet
from reframe_agents.evaluation.results import (
    counts_of,
    kept_judge,
    predictions_of,
    results_of,
    stored_set,
)
from reframe_agents.evaluation.scores import grades_of, in_set
from reframe_agents.records.schema import Record
from reframe_cli.report.runs import Run
from reframe_env import InputError

Answer = tuple[str, str, tuple[str, ...], str]  # the set, the question, the gold, and the last turn


@dataclass
class Evaluation:
    """A stored evaluation, finished or not.

    Attributes:
        results: What results.json would hold if it were written now.
        unanswered: The questions that were asked, and have no episode.
        grades: Each answer's grade as the scores count it, which a judge may have changed.
        categories: Of a benchmark's questions, by the benchmark and the question's id.
    """

    manifest: Manifest
    results: dict[str, Any]
    unanswered: list[Prediction] = field(default_factory=list)
    grades: dict[Answer, float] = field(default_factory=dict)
    categories: dict[tuple[str, str], object] = field(default_factory=dict)

    @property
    def total(self) -> int:
        return sum(questions.count for questions in self.manifest.parts.values())

    @property
    def is_benchmark(self) -> bool:
        return DATASET not in self.manifest.parts

    def grade_of(self, part: str, record: Record) -> float | None:
        """Return a record's grade, where a judge or a benchmark's rule may have overruled it."""
        if not (self.manifest.judge or self.is_benchmark):
            return None
        return self.grades.get(_answer_in(part, record))

    def benchmark_cells(self, part: str, question_id: str) -> dict[str, object]:
        if not self.is_benchmark:
            return {}
        return {"benchmark": part, "category": self.categories.get((part, question_id))}


def read_evaluation(run: Run, stored: Mapping[str, Any]) -> Evaluation | None:
    """Return the evaluation in a run's folder, if it has one. `stored` is its results.json."""
    try:
        journal = EvaluationJournal(run.path)
    except InputError as error:
        run.note(f"Its predictions cannot be read, so the scores may be out of date. {error}")
        return None
    if journal.stored is None:
        return None
    manifest = journal.manifest

    asked = [prediction for name in manifest.parts for prediction in journal.asked(name)]
    sizes = [QuestionSet((), questions.count) for questions in manifest.parts.values()]
    counts = counts_of(asked, sizes)
    has_same_counts = all(stored.get(key, 0) == count for key, count in counts.items())
    is_current = has_same_counts and bool(stored.get("judge")) == bool(manifest.judge)
    results = dict(stored) if stored and is_current else counts | manifest.labels
    evaluation = Evaluation(manifest, results)
    evaluation.unanswered = [prediction for prediction in asked if "tools" not in prediction.said]

    try:
        sets = [stored_set(journal, name) for name in manifest.parts]
    except InputError as error:  # a benchmark's annotations have gone
        run.note(f"Its questions cannot be scored again, or split by category. {error}")
        return evaluation
    predictions = predictions_of(journal, sets)
    judge = kept_judge(journal)
    if not is_current and counts["n"]:
        evaluation.results = results_of(manifest, sets, predictions, judge)
    for questions in sets:
        own = in_set(predictions, questions)
        grades = grades_of(own, "tools", questions, judge.accepts if judge else None)
        for prediction in own:
            if evaluation.is_benchmark:
                category = questions.cells(prediction)["category"]
                evaluation.categories[questions.name, prediction.id] = category
            if not prediction.failure:
                _, last_turn = prediction.said["tools"]
                answer = (questions.name, prediction.question, prediction.answers, last_turn)
                evaluation.grades[answer] = grades[prediction.index]
    return evaluation


def _answer_in(part: str, record: Record) -> Answer:
    """A record's id will not do: a row's id may be its number, which changes as rows are mended."""
    return part, record.sample.question, record.sample.answers, record.turns[-1].text
