"""The paired differences between two stored evaluations."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from reframe_agents.evaluation import released
from reframe_agents.evaluation.intervals import mean_interval, mean_value
from reframe_agents.evaluation.journal import EvaluationJournal, require_evaluation
from reframe_agents.evaluation.predictions import DATASET, Prediction
from reframe_agents.evaluation.question_sets import QuestionSet
from reframe_agents.evaluation.results import (
    counts_of,
    kept_judge,
    predictions_of,
    stored_set,
    whole_suites,
)
from reframe_agents.evaluation.scores import (
    VERSION,
    Measures,
    Verdicts,
    count_undecided,
    gather,
    in_set,
    judge_cases,
    measures_of,
)
from reframe_env import InputError

Pair = tuple[Prediction, Prediction]
_DIGESTS = ("the model", "env.prompts")  # which the two formats work out in different ways


class _Side:
    """One of the two evaluations, on the sets that both have."""

    def __init__(self, journal: EvaluationJournal, names: Sequence[str], root: str | None) -> None:
        self.journal = journal
        self.manifest = journal.manifest
        self.sets = {name: stored_set(journal, name, root) for name in names}
        self.predictions = predictions_of(journal, list(self.sets.values()))
        judge = kept_judge(journal)
        self.verdicts: Verdicts | None = judge.accepts if judge else None

    def asked(self, name: str) -> list[Prediction]:
        return in_set(self.predictions, self.sets[name])

    def measures(self, predictions: Sequence[Prediction], questions: QuestionSet) -> Measures:
        return measures_of(predictions, questions, self.manifest.extras, self.verdicts)

    def undecided(self, names: Sequence[str]) -> int:
        if self.manifest.other_grader:
            return 0
        return count_undecided(self.predictions, [self.sets[name] for name in names])

    def describe(self) -> dict[str, Any]:
        sets = list(self.sets.values())
        about = {"folder": str(self.journal.path), **self.manifest.labels}
        counts = counts_of(self.predictions, sets)
        if DATASET not in self.sets:
            counts["undecided"] = self.undecided(list(self.sets))
            if self.manifest.other_grader:
                about["other_grader"] = self.manifest.other_grader
        if self.manifest.judge and self.verdicts:
            about["judge"] = self.manifest.judge.name
            cases = judge_cases(self.predictions, sets, self.manifest.extras)
            counts["judge_failed"] = sum(self.verdicts(case) is None for case in cases)
        return about | counts


def compare(first: Path, second: Path, root: str | None = None) -> dict[str, Any]:
    """Return each score of two evaluations, and the first less the second.

    All are over the questions that both answered.
    """
    require_evaluation(first)
    require_evaluation(second)
    journals = (EvaluationJournal(first), EvaluationJournal(second))
    other_parts = journals[1].manifest.parts
    names = [
        name
        for name, part in journals[0].manifest.parts.items()
        if name in other_parts and (name == DATASET or part.digest == other_parts[name].digest)
    ]
    ours = _Side(journals[0], names, root)
    theirs = _Side(journals[1], names, root or ours.manifest.root)
    pairs = {name: _pairs(ours.asked(name), theirs.asked(name)) for name in names}
    paired = {name: _paired(ours, theirs, name, pairs[name]) for name in names if pairs[name]}
    if not paired:
        raise InputError(
            f"{first} and {second} share no answered question. Evaluate both on the same data."
        )

    def over(chosen: Sequence[str]) -> dict[str, Any]:
        firsts, seconds, differences = map(gather, zip(*map(paired.get, chosen), strict=True))
        scores = {
            key: {
                "first": mean_value(firsts[key]),
                "second": mean_value(seconds[key]),
                "difference": mean_value(measures),
                "interval": mean_interval(measures),
            }
            for key, measures in differences.items()
        }
        counts = {"n": sum(len(pairs[name]) for name in chosen)}
        if DATASET not in paired:
            counts["undecided"] = ours.undecided(chosen) + theirs.undecided(chosen)
        return counts | {"scores": scores}

    results = {
        "version": VERSION,
        "first": ours.describe(),
        "second": theirs.describe(),
        "differ_in": _differences(ours, theirs, [pair for own in pairs.values() for pair in own]),
        **over(list(paired)),
    }
    if DATASET not in paired:
        results["benchmarks"] = {name: over([name]) for name in paired}
        results["suites"] = {name: over(own) for name, own in whole_suites(paired).items()}
    return results


def _pairs(first: Sequence[Prediction], second: Sequence[Prediction]) -> list[Pair]:
    """Return the two predictions of each question that both answered.

    The same rows pair by their places, even beside other pictures. Otherwise a row pairs with one
    that has its question, answers and media.
    """
    first = [prediction for prediction in first if not prediction.failure]
    second = [prediction for prediction in second if not prediction.failure]
    at = {prediction.index: prediction for prediction in second}
    by_place = [(ours, at[ours.index]) for ours in first if ours.index in at]
    # A benchmark's digest vouches for its rows, whose text ends as each side's prompts have it.
    if first and first[0].part != DATASET:
        return by_place
    if all(_text(ours) == _text(theirs) and ours.id == theirs.id for ours, theirs in by_place):
        return by_place
    waiting = defaultdict(list)
    for prediction in second:
        waiting[_text(prediction), prediction.media_fingerprint].append(prediction)
    pairs = []
    for prediction in first:
        same = waiting[_text(prediction), prediction.media_fingerprint]
        if same and prediction.media_fingerprint:
            pairs.append((prediction, replace(same.pop(0), index=prediction.index)))
    return pairs


def _text(prediction: Prediction) -> tuple[str, tuple[str, ...]]:
    return prediction.question, prediction.answers


def _paired(
    ours: _Side, theirs: _Side, name: str, pairs: Sequence[Pair]
) -> tuple[Measures, Measures, Measures]:
    """Return both sides' measures over the shared questions, and the differences."""
    first = []
    second = []
    for one, other in pairs:
        # An overlap, or a share of the calls, pairs only where both episodes have one.
        cleared: dict[str, Any] = {}
        if one.iou is None or other.iou is None:
            cleared["iou"] = None
        if not (one.calls and other.calls):
            cleared["call_errors"] = None
            cleared["unreadable_calls"] = None
        first.append(replace(one, **cleared))
        second.append(replace(other, **cleared))
    questions = ours.sets[name]
    other_measures = theirs.measures(second, questions)
    paired: tuple[Measures, Measures, Measures] = ({}, {}, {})
    for key, measure in ours.measures(first, questions).items():
        other_measure = other_measures.get(key)
        if measure and other_measure:
            paired[0][key] = measure
            paired[1][key] = other_measure
            paired[2][key] = measure.minus(other_measure)
    return paired


def _differences(ours: _Side, theirs: _Side, pairs: Sequence[Pair]) -> dict[str, list[Any]]:
    first = ours.manifest
    second = theirs.manifest
    formats_differ = first.version != second.version
    if formats_differ and first.version == released.VERSION:
        first = released.with_later_settings(first, second)
    elif formats_differ:
        second = released.with_later_settings(second, first)
    differences = {
        key: [value, second.conditions[key]]
        for key, value in first.conditions.items()
        if second.conditions.get(key, value) != value and not (formats_differ and key in _DIGESTS)
    }
    differences.pop(released.MODEL_FILES, None)  # "the model" says as much
    for one, other in pairs:
        shown = [one.media_fingerprint, other.media_fingerprint]
        if all(shown) and shown[0] != shown[1]:
            differences[f"the media of question {one.id}, among any others"] = shown
            break
    return differences
