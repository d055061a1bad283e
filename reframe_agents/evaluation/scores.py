"""From predictions to scores. This is pure: it needs no model, no picture and no file.

A question that failed earns 0 in every accuracy, so a failure cannot raise one. The other scores
describe the episodes that were played.
"""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import product
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reframe_agents.evaluation.aim import FixedView, fixed_views
from reframe_agents.evaluation.dependence import CONDITIONS, dependence_formula
from reframe_agents.evaluation.intervals import Measure, mean_interval, mean_value
from reframe_agents.evaluation.predictions import Extras, Prediction
from reframe_agents.evaluation.question_sets import QuestionSet
from reframe_agents.judge import Case
from reframe_env import InputError
from reframe_env.errors import suggest

VERSION = 2  # in 1, a question that failed was left out of the accuracies
MAX_GROUPS = 1000
BLANK = "(blank)"
MODALITIES = {"image": "", "video": "video_"}  # with the prefix of the study's keys
_UNFORCED = {"direct": "no_tools", "natural": "tools"}
_CONTRASTS = (
    *product(["natural"], ["direct", "random", "blank"]),
    *product(["gt"], ["natural", "random", "blank"]),
)
_FIXED_VIEWS_SHOWN = 20
_NO_EXTRAS = Extras()

Measures = dict[str, Measure | None]
"""By key. A key with a dot is nested in the results, and None marks a score that does not apply."""

Verdicts = Callable[[Case], bool | None]
"""Whether a judge accepts a case, if it has marked it."""


def score(
    predictions: Sequence[Prediction],
    sets: Sequence[QuestionSet] = (QuestionSet(),),
    extras: Extras = _NO_EXTRAS,
    *,
    verdicts: Verdicts | None = None,
    intervals: bool = False,
    by: Sequence[str] = (),
) -> dict[str, Any]:
    """Return the scores that `docs/evaluation.md` lists. The predictions may be in any order.

    With several sets, each score is the equal-weight mean over those that it applies to.

    Args:
        verdicts: Adds the judged scores.
        by: Columns of the rows. The scores are also given for each value in each.
    """
    members = [(questions, in_set(predictions, questions)) for questions in sets]
    counted = [prediction for _, own in members for prediction in own]
    answered = [prediction for prediction in counted if not prediction.failure]
    views = [_fixed_views(own) for _, own in members]

    scores: dict[str, Any] = {"n": len(answered)}
    if verdicts:
        cases = judge_cases(answered, sets, extras)
        scores["judge_failed"] = sum(verdicts(case) is None for case in cases)
    measures = [
        measures_of(own, questions, extras, verdicts, fixed)
        for (questions, own), fixed in zip(members, views, strict=True)
    ]
    scores |= _summarise(measures, intervals=intervals)
    if extras.dependence:
        for modality, prefix in MODALITIES.items():
            key = f"{prefix}conditions"
            scores[key] = {"n": len(_studied(answered, modality))} | scores[key]
    errors = Counter(error for p in answered for error in p.call_errors or ())
    scores["call_errors"] = dict(sorted(errors.items(), key=lambda item: (-item[1], item[0])))
    scores["fixed_views"] = _commonest(view for fixed in views for view in fixed)
    if by:
        scores["by"] = {
            column: _score_groups(column, members, views, extras, verdicts, intervals=intervals)
            for column in by
        }
    return scores


def in_set(predictions: Iterable[Prediction], questions: QuestionSet) -> list[Prediction]:
    """Return the predictions that belong to a set, in order."""
    own = [prediction for prediction in predictions if prediction.part == questions.name]
    return sorted(own, key=lambda prediction: prediction.index)


def judge_cases(
    predictions: Sequence[Prediction], sets: Sequence[QuestionSet], extras: Extras
) -> Iterator[Case]:
    """Yield each answer on which a judge has a say."""
    for questions in sets:
        for prediction, condition in product(in_set(predictions, questions), extras.conditions):
            case = _case(prediction, condition, questions)
            if case:
                yield case


def count_undecided(predictions: Sequence[Prediction], sets: Sequence[QuestionSet]) -> int:
    """Return how many answers `accuracy` counts as wrong, though only a judge could tell."""
    return sum(
        _case(prediction, "tools", questions) is not None and prediction.grades["tools"] < 1
        for questions in sets
        if questions.needs_judge
        for prediction in in_set(predictions, questions)
    )


def grades_of(
    predictions: Sequence[Prediction],
    condition: str,
    questions: QuestionSet,
    verdicts: Verdicts | None = None,
) -> dict[int, float]:
    """Return each question's grade by its index. One without a verdict keeps its strict grade."""
    grades = {}
    for prediction in predictions:
        grade = 0.0 if prediction.failure else prediction.grades[condition]
        case = _case(prediction, condition, questions) if verdicts else None
        accepted = verdicts(case) if verdicts and case else None
        grades[prediction.index] = grade if accepted is None else float(accepted)
    return grades


def measures_of(
    predictions: Sequence[Prediction],
    questions: QuestionSet,
    extras: Extras,
    verdicts: Verdicts | None = None,
    fixed: Sequence[FixedView] | None = None,
) -> Measures:
    """Return one set's scores, in a form that can be resampled and paired.

    Args:
        fixed: The fixed views, if they were chosen on more rows than these.
    """
    answered = [prediction for prediction in predictions if not prediction.failure]
    measures = _accuracies(predictions, questions, extras, None)
    if len(answered) < len(predictions):
        measures["answered_accuracy"] = questions.metric(grades_of(answered, "tools", questions))
    measures |= _behaviour(answered, questions)
    measures |= _aim(answered, questions, _fixed_views(answered) if fixed is None else fixed)
    if verdicts:
        for key, measure in _accuracies(predictions, questions, extras, verdicts).items():
            measures[f"judged_{key}"] = measure
    if extras.dependence:
        for modality, prefix in MODALITIES.items():
            for key, measure in _study(_studied(answered, modality), questions).items():
                measures[prefix + key] = measure
    return measures


def gather(sets: Sequence[Measures]) -> dict[str, list[Measure]]:
    """Return, for each key, the measures of the sets that it applies to."""
    gathered: dict[str, list[Measure]] = {}
    for measures in sets:
        for key, measure in measures.items():
            gathered.setdefault(key, [])
            if measure is not None:
                gathered[key].append(measure)
    return gathered


def require_column(column: str, rows: Iterable[Mapping[str, object]]) -> None:
    """Refuse a column that none of the rows has."""
    names: set[str] = set()
    for cells in rows:
        if column in cells:
            return
        names.update(cells)
    if names:
        raise InputError(f"--by {column}: no row has that column. {suggest(column, names)}")


def _summarise(sets: Sequence[Measures], *, intervals: bool) -> dict[str, Any]:
    if any("answered_accuracy" in measures for measures in sets):
        sets = [
            measures
            | {"answered_accuracy": measures.get("answered_accuracy", measures["accuracy"])}
            for measures in sets
        ]
    scores: dict[str, Any] = {}
    ranges = {}
    for key, measures in gather(sets).items():
        group, _, name = key.rpartition(".")
        holder = scores.setdefault(group, {}) if group else scores
        holder[name] = mean_value(measures)
        ends = mean_interval(measures) if intervals else None
        if ends:
            ranges[key] = ends
    if intervals:
        scores["intervals"] = ranges
    return scores


def _score_groups(
    column: str,
    members: Sequence[tuple[QuestionSet, Sequence[Prediction]]],
    views: Sequence[Sequence[FixedView]],
    extras: Extras,
    verdicts: Verdicts | None,
    *,
    intervals: bool,
) -> dict[str, dict[str, Any]]:
    """Return the scores of the rows with each value in a column."""
    require_column(column, (questions.cells(p) for questions, own in members for p in own))
    groups: dict[str, dict[int, list[Prediction]]] = defaultdict(lambda: defaultdict(list))
    for place, (questions, own) in enumerate(members):
        for prediction in own:
            groups[_as_text(questions.cells(prediction).get(column))][place].append(prediction)
    if len(groups) > MAX_GROUPS:
        raise InputError(
            f"--by {column} gives {len(groups):,} groups, and at most {MAX_GROUPS:,} are scored. "
            "Choose a column with fewer values, or read each grade in predictions.jsonl."
        )
    without_study = Extras(tool_gain=extras.tool_gain)
    scores = {}
    for value, group in sorted(groups.items()):
        measures = [
            measures_of(own, members[place][0], without_study, verdicts, views[place])
            for place, own in group.items()
        ]
        failures = [bool(prediction.failure) for own in group.values() for prediction in own]
        counts = {"n": failures.count(False), "failed": failures.count(True)}
        scores[value] = counts | _summarise(measures, intervals=intervals)
    return scores


def _as_text(cell: object) -> str:
    if cell is None or cell == "" or (isinstance(cell, float) and math.isnan(cell)):
        return BLANK
    return cell if isinstance(cell, str) else json.dumps(cell, ensure_ascii=False)


def _case(prediction: Prediction, condition: str, questions: QuestionSet) -> Case | None:
    role = questions.judge_role(prediction.index)
    if role is None or prediction.failure:
        return None
    if role == "verdict" and prediction.grades[condition] == 1:
        return None
    return Case.of(role, prediction.question, prediction.answers, *prediction.said[condition])


def _accuracies(
    predictions: Sequence[Prediction],
    questions: QuestionSet,
    extras: Extras,
    verdicts: Verdicts | None,
) -> Measures:
    grades = grades_of(predictions, "tools", questions, verdicts)
    accuracy = questions.metric(grades)
    measures: Measures = {"accuracy": accuracy}
    for modality in MODALITIES:
        own = {p.index: grades[p.index] for p in predictions if p.modality == modality}
        key = f"{modality}_accuracy"
        if questions.modality == modality or 0 < len(own) == len(grades):
            measures[key] = accuracy
        else:
            measures[key] = questions.metric(own) if own else None
    if extras.tool_gain:
        direct = questions.metric(grades_of(predictions, "no_tools", questions, verdicts))
        measures["direct_accuracy"] = direct
        measures["tool_gain"] = accuracy.minus(direct)
    return measures


def _behaviour(answered: Sequence[Prediction], questions: QuestionSet) -> Measures:
    ious = {p.index: p.iou for p in answered if p.iou is not None}
    failed = {p.index: (len(p.call_errors), p.calls) for p in answered if p.call_errors is not None}
    tokens = {p.index: (p.visual_tokens,) for p in answered}
    measures: Measures = {
        "call_rate": questions.mean({p.index: bool(p.calls) for p in answered}),
        "failed_call_rate": _share_of_calls(failed, questions),
        "iou": questions.mean(ious) if ious else None,
        "invalid_rate": questions.mean({p.index: p.invalid for p in answered}),
        "visual_tokens": questions.pool(tokens, lambda means: means[..., 0], bounds=None),
    }
    unreadable = {
        p.index: (p.unreadable_calls, p.calls) for p in answered if p.unreadable_calls is not None
    }
    if unreadable:
        measures["unreadable_rate"] = _share_of_calls(unreadable, questions)
    return measures


def _share_of_calls(
    counts: Mapping[int, tuple[int, int]], questions: QuestionSet
) -> Measure | None:
    """From each question's calls of some kind, and all its calls."""
    rows = {index: row for index, row in counts.items() if row[1]}
    if not rows:
        return None
    return questions.pool(rows, lambda means: 100 * means[..., 0] / means[..., 1])


def _aim(
    answered: Sequence[Prediction], questions: QuestionSet, fixed: Sequence[FixedView]
) -> Measures:
    held = {p.index: p.aim.held for p in answered if p.aim}
    if not held:
        return dict.fromkeys(("hold_rate", "fixed_hold_rate", "aim_gain"))
    by_fixed = {index: is_held for view in fixed for index, is_held in view.held.items()}
    ours = questions.mean(held)
    rival = questions.mean({index: by_fixed[index] for index in held})
    return {"hold_rate": ours, "fixed_hold_rate": rival, "aim_gain": ours.minus(rival)}


def _fixed_views(predictions: Sequence[Prediction]) -> list[FixedView]:
    return fixed_views(
        {p.index: (p.question, p.aim) for p in predictions if p.aim and not p.failure}
    )


def _commonest(views: Iterable[FixedView]) -> list[dict[str, Any]]:
    """Describe the fixed views of the questions that were asked most often, and more than once."""
    repeated = [view for view in views if view.where and len(view.held) > 1]
    repeated.sort(key=lambda view: (-len(view.held), view.question))
    return [
        {
            "question": view.question,
            "n": len(view.held),
            view.kind: list(view.where or ()),
            "hold_rate": 100 * fmean(view.held.values()),
        }
        for view in repeated[:_FIXED_VIEWS_SHOWN]
    ]


def _studied(answered: Sequence[Prediction], modality: str) -> list[Prediction]:
    return [p for p in answered if p.modality == modality and "gt" in p.said]


def _study(usable: Sequence[Prediction], questions: QuestionSet) -> Measures:
    conditions = {}
    for name in (*_UNFORCED, *CONDITIONS):
        grades = {p.index: p.grades[name if name in p.grades else _UNFORCED[name]] for p in usable}
        conditions[name] = questions.mean(grades)
    # The score is least when no answer with the evidence is right.
    least = 0.0
    guesses = [conditions[name].value or 0.0 for name in ("random", "blank")]
    if fmean(guesses) < 100:
        least = dependence_formula(0, *guesses)
    rows = {p.index: tuple(p.grades[name] for name in CONDITIONS) for p in usable}
    measures: Measures = {"dependence": questions.pool(rows, _dependence, (least, 100.0))}
    for name, measure in conditions.items():
        measures[f"conditions.{name}"] = measure
    for first, second in _CONTRASTS:
        measures[f"contrasts.{first}-{second}"] = conditions[first].minus(conditions[second])
    return measures if usable else dict.fromkeys(measures)


def _dependence(means: NDArray[np.float64]) -> Any:
    return dependence_formula(*(100 * means.T))
