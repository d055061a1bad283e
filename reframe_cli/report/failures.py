"""A run's wrong answers by cause, and its scores by column, over every episode, shown or not."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from statistics import fmean
from typing import Any

from reframe_agents.evaluation.intervals import mean_interval
from reframe_agents.evaluation.question_sets import QuestionSet
from reframe_agents.evaluation.scores import BLANK
from reframe_cli.report.causes import has_evidence
from reframe_cli.report.evaluations import Evaluation
from reframe_cli.report.groups import DAMAGE, Log, Logs, step_of
from reframe_cli.report.playback import MAX_COLUMNS, cells_of, play_back
from reframe_cli.report.runs import Run

MAX_VALUES = 100


@dataclass(frozen=True, slots=True)
class _Row:
    grade: float
    cause: str | None
    cells: dict[str, str]
    lacks_evidence: bool = False


def count_failures(run: Run, logs: Logs, evaluation: Evaluation | None) -> dict[str, Any] | None:
    """Return the tallies of an evaluation, or of a training run's last logged step."""
    counted = [log for log in logs.read if step_of(log.path) is None] or logs.read[:1]
    # An answer that follows an injected call is not the model's own success or failure.
    if any("repaired" in group.traits for log in counted for group in log.groups):
        return None
    rows = [row for log in counted for row in _rows(run, log, evaluation)]
    if evaluation:
        rows += [_Row(0.0, "no_reply", cells_of(row, evaluation)) for row in evaluation.unanswered]
    if not rows:
        return None

    # The rollouts of a question, or a benchmark's questions on one video, are not independent.
    intervals = evaluation is not None and not evaluation.is_benchmark
    columns = list(dict.fromkeys(column for row in rows for column in row.cells))[:MAX_COLUMNS]
    step = step_of(counted[0].path) if counted else None
    return {
        **_tally(rows, intervals=intervals),
        "step": step,
        "log": None if step is None else counted[0].path.stem,
        "partial": not all(log.is_whole for log in counted),
        "withoutEvidence": sum(row.lacks_evidence for row in rows),
        "columns": [_split(rows, column, intervals=intervals) for column in columns],
    }


def _rows(run: Run, log: Log, evaluation: Evaluation | None) -> list[_Row]:
    rows = []
    for group in log.groups:
        try:
            for record in group.records():
                if not record.sample.answers:
                    continue
                episode = play_back(record, log.path.stem, evaluation)
                # A user's tool may find the evidence in a column of its own.
                is_placed = has_evidence(record.sample) or record.sample.evidence.graded
                rows.append(_Row(episode.grade, episode.cause, episode.cells, not is_placed))
        except DAMAGE as error:
            run.note(group.why_left_out(error))
    return rows


def _split(rows: Sequence[_Row], column: str, *, intervals: bool) -> dict[str, Any]:
    """Tally the rows of each of a column's commonest values, and the others together."""
    by_value = defaultdict(list)
    for row in rows:
        by_value[row.cells.get(column, BLANK)].append(row)
    values = sorted(by_value, key=lambda value: (-len(by_value[value]), value))
    split: dict[str, Any] = {"name": column, "values": []}
    for value in values[:MAX_VALUES]:
        split["values"].append({"value": value, **_tally(by_value[value], intervals=intervals)})
    rare = values[MAX_VALUES:]
    if rare:
        others = [row for value in rare for row in by_value[value]]
        split["others"] = {"values": len(rare), **_tally(others, intervals=intervals)}
    return split


def _tally(rows: Sequence[_Row], *, intervals: bool) -> dict[str, Any]:
    grades = tuple(sorted(row.grade for row in rows))
    score = [100 * fmean(grades)]
    if intervals:
        score += _interval(grades)
    causes = Counter(row.cause for row in rows if row.cause)
    return {"n": len(rows), "score": [round(value, 4) for value in score], "causes": causes}


@lru_cache(maxsize=4096)
def _interval(grades: tuple[float, ...]) -> list[float]:
    """Return the interval that `eval --by` gives."""
    return mean_interval([QuestionSet().mean(dict(enumerate(grades)))]) or []
