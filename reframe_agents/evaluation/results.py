"""The results of a journal: its scores, what is missing from them, and what they are of."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from reframe_agents.evaluation import released
from reframe_agents.evaluation.journal import EvaluationJournal
from reframe_agents.evaluation.manifest import Manifest, benchmark_digest
from reframe_agents.evaluation.predictions import DATASET, Prediction
from reframe_agents.evaluation.question_sets import BenchmarkSet, QuestionSet
from reframe_agents.evaluation.scores import (
    VERSION,
    Verdicts,
    count_undecided,
    grades_of,
    in_set,
    score,
)
from reframe_agents.judge import Judge
from reframe_env import InputError, Settings
from reframe_env.benchmarks import SUITES, load_benchmark, paper

_FAILURES_SHOWN = 5


def stored_set(journal: EvaluationJournal, name: str, root: str | None = None) -> QuestionSet:
    """Return a stored evaluation's set, for scoring. A benchmark's annotations are read again."""
    manifest = journal.manifest
    stored = manifest.parts[name]
    if name == DATASET:
        return QuestionSet((), stored.count)
    questions = BenchmarkSet(load_benchmark(name, root or manifest.root, Settings()), stored.count)
    if benchmark_digest(questions) != stored.digest:
        raise InputError(
            f"{name}'s questions are not those that {journal.path} answers. Give --root as it was."
        )
    if manifest.version == released.VERSION:
        released.restore_rules(questions)
    return questions


def predictions_of(journal: EvaluationJournal, sets: Sequence[QuestionSet]) -> list[Prediction]:
    """Return the graded predictions of the questions that were asked, failures included."""
    manifest = journal.manifest
    predictions = []
    for questions in sets:
        asked = journal.asked(questions.name)
        if manifest.version == released.VERSION:
            asked = [released.upgraded(prediction, questions, manifest) for prediction in asked]
        predictions += asked
    return predictions


def kept_judge(journal: EvaluationJournal) -> Judge | None:
    """Return the journal's latest judge, which knows only the verdicts that were kept."""
    note = journal.manifest.judge
    return Judge(note.identity, None, journal.verdicts) if note else None


def results_of(
    manifest: Manifest,
    sets: Sequence[QuestionSet],
    predictions: Sequence[Prediction],
    judge: Judge | None = None,
    by: Sequence[str] = (),
) -> dict[str, Any]:
    """Return what results.json holds."""
    named = {questions.name: questions for questions in sets}
    verdicts = judge.accepts if judge else None

    def over(names: Sequence[str], by: Sequence[str] = ()) -> dict[str, Any]:
        chosen = [named[name] for name in names]
        own = [prediction for prediction in predictions if prediction.part in names]
        scores = score(own, chosen, manifest.extras, verdicts=verdicts, intervals=True, by=by)
        times = [prediction.seconds for prediction in own if prediction.seconds is not None]
        seconds = fmean(times) if times else None
        if DATASET not in named:
            scores["undecided"] = 0 if manifest.other_grader else count_undecided(own, chosen)
        return counts_of(own, chosen) | scores | {"seconds": seconds}

    results = {"version": VERSION, **over(list(named), by), **manifest.labels}
    dialect = manifest.conditions.get("env.dialect", "qwen")
    if dialect != "qwen":
        results["dialect"] = dialect
    failed = [prediction for prediction in predictions if prediction.failure]
    if failed:
        results["failures"] = [
            {"part": prediction.part, "index": prediction.index, "cause": prediction.failure}
            for prediction in failed[:_FAILURES_SHOWN]
        ]
    if manifest.judge and judge:
        results["judge"] = manifest.judge.name
        if results["judge_failed"]:
            results["judge_failure"] = judge.last_failure
    if DATASET not in named:
        results["benchmark"] = ",".join(named)
        if manifest.other_grader:
            results["other_grader"] = manifest.other_grader
        results["benchmarks"] = {
            name: over([name]) | _about(questions, in_set(predictions, questions), verdicts)
            for name, questions in named.items()
        }
        results["suites"] = {
            name: over(names) | _papers(name) for name, names in whole_suites(named).items()
        }
    return results


def counts_of(predictions: Sequence[Prediction], sets: Sequence[QuestionSet]) -> dict[str, int]:
    failed = sum(bool(prediction.failure) for prediction in predictions)
    total = sum(questions.count for questions in sets)
    return {"n": len(predictions) - failed, "failed": failed, "unasked": total - len(predictions)}


def is_complete(results: Mapping[str, Any]) -> bool:
    """Return whether every question has its answer, and every answer any verdict that it needs."""
    return not any(results.get(key) for key in ("failed", "unasked", "judge_failed"))


def whole_suites(names: Mapping[str, Any]) -> dict[str, Sequence[str]]:
    return {
        suite: SUITES[suite] for suite in ("image", "video") if set(SUITES[suite]) <= names.keys()
    }


def _about(
    questions: QuestionSet, predictions: Sequence[Prediction], verdicts: Verdicts | None
) -> dict[str, Any]:
    assert isinstance(questions, BenchmarkSet)
    benchmark = questions.benchmark
    tally = questions.tally(grades_of(predictions, "tools", questions))
    notices = list(benchmark.notices)
    if benchmark.left_out:
        notices.append(
            f"{benchmark.title}: unlike its leaderboard, this score and the paper's leave out "
            f"{benchmark.left_out}."
        )
    about = {
        "title": benchmark.title,
        "metric": benchmark.metric.name,
        "scored": tally.n,
        "notices": notices,
        "breakdown": tally.breakdown,
    }
    if verdicts:
        judged = grades_of(predictions, "tools", questions, verdicts)
        about["judged_breakdown"] = questions.tally(judged).breakdown
    return about | _papers(questions.name)


def _papers(name: str) -> dict[str, Any]:
    figures: dict[str, Any] = {
        "paper": {model: scores[name] for model, scores in paper.SCORES.items()}
    }
    if name == "image":
        figures["paper_tool_gain"] = paper.TOOL_GAIN
    if name == "vstar":
        figures["paper_dependence"] = paper.DEPENDENCE
    return figures
