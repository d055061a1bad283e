"""The rows of the results table, from the results.json of `eval` or of `demo`."""

from collections.abc import Mapping, Sequence
from typing import Any

from reframe_agents.evaluation.intervals import interval
from reframe_cli.report.runs import Run
from reframe_cli.report.values import is_number, label

_SCORES = (
    "accuracy",
    "image_accuracy",
    "video_accuracy",
    "direct_accuracy",
    "tool_gain",
    "video_tool_gain",
    "dependence",
    "video_dependence",
    "judged_accuracy",
    "judged_direct_accuracy",
    "judged_tool_gain",
    "call_rate",
    "failed_call_rate",
    "hold_rate",
    "fixed_hold_rate",
    "iou",
    "invalid_rate",
    "unreadable_rate",
    "visual_tokens",
)
_CONDITIONS = ("direct", "natural", "gt", "random", "blank")
_MAX_ROWS = 64
_MAX_RECOUNTED = 10**6


def result_rows(run: Run, results: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return a row for each model of a demo, or for an evaluation and each of its parts."""
    rows = [*_demo_rows(run, results), *_evaluation_rows(run, results)]
    return [row for row in rows if row["scores"] or row["failed"] or row["unasked"]]


def _demo_rows(run: Run, results: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Rows with the same `test` answered the same questions, so that they can be ranked."""
    rows = []
    for name, scores in _entries(results, "models"):
        row = _row(name, scores, ("image_accuracy", "video_accuracy"))
        row |= {"stage": name, "test": run.name}
        if name == "base" and results.get("neglect"):
            row["about"] = "with planted neglect"
        # The demo measures the gain on images alone, where an evaluation takes all its questions.
        if "tool_gain" in row["scores"]:
            row["scores"]["image_tool_gain"] = row["scores"].pop("tool_gain")
        rows.append(row)
    return rows


def _evaluation_rows(run: Run, results: Mapping[str, Any]) -> list[dict[str, Any]]:
    benchmarks = _entries(results, "benchmarks")
    suites = _entries(results, "suites")
    data = results.get("benchmark") or results.get("data")
    test = data and label([data, results.get("n")])
    if len(benchmarks) > 1:
        data = f"{len(benchmarks)} benchmarks (their mean)"
    about = " on ".join(label(name) for name in (results.get("model"), data) if name)
    if results.get("other_grader"):
        about += f", graded by {label(results['other_grader'])} and not by the benchmark's rule"
    if results.get("judge"):
        about += f", judged by {label(results['judge'])}"

    whole = _row(run.name, results, () if benchmarks else ("accuracy", "direct_accuracy"))
    whole |= {"about": about, "test": test}
    if len(benchmarks) == 1:
        whole |= _caveats(benchmarks[0][1])
    parts = []
    if len(suites) > 1:
        parts += [_row(f"{name} suite", scores) for name, scores in suites]
    if len(benchmarks) > 1:
        parts += [_row(name, scores) for name, scores in benchmarks]
    return [whole, *(row | {"part": True} for row in parts)]


def _entries(results: Mapping[str, Any], key: str) -> list[tuple[str, dict[str, Any]]]:
    found = _mapping(results.get(key)).items()
    return [(label(name), scores) for name, scores in found if isinstance(scores, dict)][:_MAX_ROWS]


def _row(name: str, scores: Mapping[str, Any], plain: Sequence[str] = ()) -> dict[str, Any]:
    """Each score is its value, then the ends of its interval if it has one.

    Args:
        plain: The scores that are shares of all `n` questions, whose intervals can be worked out
            if none was stored.
    """
    intervals = _mapping(scores.get("intervals"))
    count = _number(scores.get("n"))
    if "intervals" not in scores and count and 1 <= count <= _MAX_RECOUNTED:
        intervals = {
            key: _recount(scores[key], int(count)) for key in plain if is_number(scores.get(key))
        }

    def ranged(
        values: Mapping[str, Any], keys: Sequence[str], prefix: str = ""
    ) -> dict[str, list[float]]:
        return {
            key: [values[key], *_ends(intervals.get(prefix + key))]
            for key in keys
            if is_number(values.get(key))
        }

    studies = {key: _mapping(scores.get(key)) for key in ("conditions", "video_conditions")}
    return {
        "name": name,
        **_caveats(scores),
        "n": count,
        "failed": _number(scores.get("failed")),
        "unasked": _number(scores.get("unasked")),
        "unjudged": _number(scores.get("judge_failed")),
        "scores": ranged(scores, _SCORES),
        "studies": [
            {
                "video": key != "conditions",
                "n": _number(study.get("n")),
                "scores": ranged(study, _CONDITIONS, f"{key}."),
            }
            for key, study in studies.items()
            if is_number(study.get("gt"))
        ],
    }


def _caveats(scores: Mapping[str, Any]) -> dict[str, Any]:
    """Return a benchmark's metric, unless it is accuracy, and how its score is unusual."""
    metric = scores.get("metric", "accuracy")
    stored = scores.get("notices")
    notices = list(map(label, stored[:5])) if isinstance(stored, list) else []
    undecided = _number(scores.get("undecided"))
    if undecided and "judged_accuracy" not in scores:
        notices.insert(0, f"A lower bound: {undecided:,} undecided answer(s) need a judge")
    return {"metric": None if metric == "accuracy" else label(metric), "notices": notices}


def _recount(percent: float, count: int) -> list[float] | None:
    right = min(count, max(0, round(percent * count / 100)))
    return interval([100.0] * right + [0.0] * (count - right))


def _ends(ends: object) -> list[float]:
    return ends if isinstance(ends, list) and len(ends) == 2 and all(map(is_number, ends)) else []


def _number(value: Any) -> float | None:
    return value if is_number(value) else None


def _mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
