"""Laying out an evaluation's results, or a comparison, for the terminal and for Markdown alike."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from reframe_cli.output import Page, Section
from reframe_env.benchmarks import BENCHMARKS, paper

Scores = Mapping[str, Any]

_LABELS = {
    "accuracy": "Accuracy",
    "image_accuracy": "  on images",
    "video_accuracy": "  on video",
    "answered_accuracy": "  on the questions that did not fail",
    "judged_accuracy": "Accuracy with the judge",
    "call_rate": "Episodes with a call",
    "failed_call_rate": "Calls that failed",
    "hold_rate": "A returned view holds the evidence",
    "fixed_hold_rate": "  the best fixed view of that size does",
    "aim_gain": "  difference",
    "iou": "Overlap of valid calls with the evidence",
    "invalid_rate": "Badly formed final turns",
    "unreadable_rate": "Calls that could not be read",
    "visual_tokens": "Visual tokens per question (a count)",
    "direct_accuracy": "Accuracy without tools",
    "tool_gain": "Tool gain",
    "judged_direct_accuracy": "Accuracy without tools, with the judge",
    "judged_tool_gain": "Tool gain with the judge",
}
_STUDIES = {"": ("images", "another region"), "video_": ("video", "other frames")}
_BEHAVIOUR = {
    "call_rate": "Calls",
    "failed_call_rate": "Failed\ncalls",
    "hold_rate": "Holds\nevidence",
    "iou": "Evidence\nIoU",
    "invalid_rate": "Invalid",
    "unreadable_rate": "Unreadable",
}
_BY_COLUMN = {
    "judged_accuracy": "With the\njudge",
    "tool_gain": "Tool\ngain",
    "failed_call_rate": "Failed\ncalls",
    "hold_rate": "Holds\nevidence",
    "fixed_hold_rate": "A fixed\nview does",
}
_MISSING = {"failed": "Failed", "unasked": "Not asked", "judge_failed": "Not judged"}
_RIVALS = {
    "pixel-reasoner": "Pixel-Reasoner",
    "thyme": "Thyme",
    "deepeyes": "DeepEyes",
    "deepeyes-v2": "DeepEyesV2",
}
_BASE = "Qwen3.5-9B"
_RANGE = "95% interval"


def results_page(results: Scores) -> Page:
    model = results.get("served_model") or results["model"]
    asked = results["n"] + results["failed"]
    if "benchmarks" in results:
        page = _benchmarks_page(results, f"{model} on {asked:,} benchmark questions")
    else:
        title = f"{model} on {asked:,} questions of {results['data']}"
        page = Page(title, [_dataset_section(results)])
    for column, groups in results.get("by", {}).items():
        page.sections.append(_column_section(column, groups))
    if results["call_errors"]:
        causes = ", ".join(f"{code} {count:,}" for code, count in results["call_errors"].items())
        page.notes.append(f"Failed calls, by cause: {causes}.")
    if (results.get("invalid_rate") or 0) > 50:
        page.notes.append(
            "Most final turns are badly formed, and an answer that is not marked earns nothing. "
            "To have each reply begin with \\boxed{, add env.prompts=short 'env.tools=[]'."
        )
    if "regraded_by" in results:
        page.notes.append(
            f"These are the grades of {results['regraded_by']}. The folder keeps its own."
        )
    if "judge" in results:
        page.notes.append(f"The judge is {results['judge']}, and its verdicts are model-labelled.")
    page.warnings += _shortfalls(results, "count as wrong")
    return page


def comparison_page(results: Scores) -> Page:
    first = results["first"]
    second = results["second"]
    names = [
        f"{side.get('served_model') or side['model']} ({side['folder']})"
        for side in (first, second)
    ]
    title = f"First: {names[0]}. Second: {names[1]}. Both answered {results['n']:,} questions."
    page = Page(title, [])
    header = ["", "First", "Second", "Difference", _RANGE, ""]
    scores = results["scores"]

    entries = _entries(results)
    has_several = len(entries) > 1
    for key in ("accuracy", "judged_accuracy"):
        if has_several and key in scores:
            rows = [
                _pair_row(_bounded(name, entry, key), entry["scores"][key])
                for name, entry in entries
            ]
            page.sections.append(Section(_LABELS[key], header, rows))
    labels = dict(_LABELS)
    for prefix, (kind, _) in _STUDIES.items():
        labels[f"{prefix}dependence"] = f"Observation dependence on {kind}"
    labels["accuracy"] = _bounded(labels["accuracy"], results, "accuracy")
    rows = [_pair_row(label, scores[key]) for key, label in labels.items() if key in scores]
    page.sections.append(Section("The mean of the benchmarks" if has_several else "", header, rows))

    page.notes.append(
        "The difference is first less second. A * marks an interval that does not hold 0."
    )
    for key, (ours, theirs) in results["differ_in"].items():
        if key not in ("the model", "--served-model"):
            page.notes.append(f"They also differ in {key}: {ours} against {theirs}.")
    if "judge" in first and "judge" in second and first["judge"] != second["judge"]:
        page.warnings.append(f"Their judges differ: {first['judge']} and {second['judge']}.")
    for side in (first, second):
        lines = _shortfalls(side, "are left out on both sides")
        page.warnings += [f"{side['folder']}: {line}" for line in lines]
    return page


def _bounded(label: str, entry: Scores, key: str) -> str:
    return f"{label}, at least" if _is_lower_bound(entry, key) else label


def _is_lower_bound(entry: Scores, key: str) -> bool:
    return key == "accuracy" and bool(entry.get("undecided"))


def _pair_row(label: str, pair: Scores) -> list[str]:
    ends = pair["interval"]
    is_clear = ends and (ends[0] > 0 or ends[1] < 0)
    return [
        label,
        _figure(pair["first"], 2),
        _figure(pair["second"], 2),
        _signed(pair["difference"]),
        _range(ends),
        "*" if is_clear else "",
    ]


def _dataset_section(results: Scores) -> Section:
    rows = [(label, *_with_range(results, key)) for key, label in _LABELS.items() if key in results]
    studies = [row[1:] for prefix in _STUDIES for row in _study_rows(results, prefix)]
    if "dependence" in results and not studies:
        studies = [("Observation dependence (no question has usable evidence)", "-", "")]
    seconds = ("Seconds per question", _figure(results["seconds"], 2), "")
    return Section("", ["", "%", _RANGE], [*rows, *studies, seconds])


def _column_section(column: str, groups: Mapping[str, Scores]) -> Section:
    shown = {
        key: label
        for key, label in _BY_COLUMN.items()
        if any(scores.get(key) is not None for scores in groups.values())
    }
    rows = [
        [
            value,
            f"{scores['n'] + scores['failed']:,}",
            *_with_range(scores, "accuracy"),
            *(_figure(scores.get(key)) for key in shown),
        ]
        for value, scores in groups.items()
    ]
    return Section(f"By {column}", ["", "n", "Accuracy", _RANGE, *shown.values()], rows)


def _benchmarks_page(results: Scores, title: str) -> Page:
    theirs = _RIVALS.get(results.get("dialect", ""), "Reframe")
    page = Page(title, [_scores_section(results, theirs), _behaviour_section(results)])
    if "tool_gain" in results:
        page.sections.append(_gain_section(results, theirs))
    for entry in results["benchmarks"].values():
        section = _study_section(entry, theirs)
        if section.rows:
            page.sections.append(section)
        page.warnings += entry["notices"]
    if "dependence" in results:
        studied = sum(results[f"{prefix}conditions"]["n"] for prefix in _STUDIES)
        if not studied:
            page.notes.append("No question has evidence that the dependence study can use.")
    page.notes.append(
        f"Columns headed Paper's are {paper.LABEL}, with its judge. They were not measured here."
    )
    return page


def _scores_section(results: Scores, theirs: str) -> Section:
    missing = {key: label for key, label in _MISSING.items() if results.get(key)}
    if _awaits_a_judge(results):
        missing["undecided"] = "Undecided"
    header = ["", "n", "Strict", _RANGE]
    if "judge" in results:
        header += ["Judged", _RANGE]
    header += [*missing.values(), f"Paper's\n{_BASE}", f"Paper's\n{theirs}"]
    rows = [
        [
            name,
            f"{entry.get('scored', entry['n'] + entry['failed']):,}",
            *_strict_and_judged(entry, "accuracy"),
            *(f"{entry[key]:,}" for key in missing),
            *(_figure(entry["paper"][model], 2) for model in (_BASE, theirs)),
        ]
        for name, entry in _entries(results)
    ]
    if "other_grader" in results:
        return Section(f"Scores by the grader {results['other_grader']}", header, rows)
    return Section("Scores, each by its benchmark's own metric", header, rows)


def _behaviour_section(results: Scores) -> Section:
    shown = {key: label for key, label in _BEHAVIOUR.items() if key in results}
    rows = [
        [
            name,
            *(_figure(entry.get(key)) for key in shown),
            _figure(entry["visual_tokens"], 0),
            _figure(entry["seconds"], 2),
        ]
        for name, entry in _entries(results)
    ]
    header = ["", *shown.values(), "Visual tokens\nper question", "Seconds\nper question"]
    return Section("Use of tools", header, rows)


def _gain_section(results: Scores, theirs: str) -> Section:
    header = ["", "Without\ntools", "Gain", _RANGE]
    if "judge" in results:
        header += ["Judged\ngain", _RANGE]
    rows = [
        [
            name,
            _figure(entry["direct_accuracy"], 2),
            *_strict_and_judged(entry, "tool_gain"),
            _figure(entry.get("paper_tool_gain", {}).get(theirs), 2),
        ]
        for name, entry in _entries(results)
    ]
    return Section("Tool gain", [*header, f"Paper's\n{theirs}"], rows)


def _study_section(entry: Scores, theirs: str) -> Section:
    figures = entry.get("paper_dependence", {}).get(theirs)
    header = ["", "%", _RANGE]
    if figures:
        header.append(f"Paper's\n{theirs}")
    rows = []
    for prefix in _STUDIES:
        for key, *cells in _study_rows(entry, prefix, 2):
            if figures:
                cells.append(_figure(figures[key], 2))
            rows.append(cells)
    return Section(entry["title"], header, rows)


def _strict_and_judged(entry: Scores, key: str) -> list[str]:
    cells = [*_with_range(entry, key, 2)]
    if _is_lower_bound(entry, key):
        cells[0] = f"at least {cells[0]}"
    if f"judged_{key}" in entry:
        cells += _with_range(entry, f"judged_{key}", 2)
    return cells


def _entries(results: Scores) -> list[tuple[str, Scores]]:
    """Return each benchmark, and each whole suite's mean after its benchmarks, with the titles."""
    entries = []
    for modality in ("image", "video"):
        for name, entry in results.get("benchmarks", {}).items():
            if BENCHMARKS[name].modality == modality:
                entries.append((BENCHMARKS[name].title, entry))
        if modality in results.get("suites", {}):
            entries.append((f"{modality.capitalize()} mean", results["suites"][modality]))
    return entries


def _study_rows(scores: Scores, prefix: str, decimals: int = 1) -> Iterator[tuple[str, ...]]:
    """Yield each row of one modality's study, after the name of its figure."""
    count = scores.get(f"{prefix}conditions", {}).get("n")
    if not count:
        return
    kind, other = _STUDIES[prefix]
    title = f"Observation dependence on {kind} (n={count:,})"
    yield "dependence", title, *_with_range(scores, f"{prefix}dependence", decimals)
    labels = {
        "direct": "without tools",
        "natural": "with its own calls",
        "gt": "given the evidence",
        "random": f"given {other}",
        "blank": "given grey",
    }
    for key, label in labels.items():
        cells = _with_range(scores, f"{prefix}conditions.{key}", decimals)
        yield key, f"  accuracy {label}", *cells


def _shortfalls(results: Scores, failed_ones: str) -> list[str]:
    """Say what is missing from the scores. `failed_ones` says what became of failed questions."""
    lines = []
    if results["failed"]:
        lines.append(
            f"{results['failed']:,} question(s) failed, and {failed_ones}. "
            "The evaluation's own command asks them again."
        )
    for failure in results.get("failures", ()):
        lines.append(f"{failure['part']}, question {failure['index'] + 1}: {failure['cause']}")
    if results["unasked"]:
        lines.append(
            f"{results['unasked']:,} question(s) have not been asked yet. "
            "Run the evaluation's own command to finish it."
        )
    if "other_grader" in results:
        lines.append(
            f"The grader {results['other_grader']} took the place of the benchmarks' rules, so "
            "these are not the benchmarks' own scores."
        )
    if _awaits_a_judge(results):
        lines.append(
            f"{results['undecided']:,} answer(s) are undecided: they do not match, and their "
            "benchmark's own rule is a judge. They count as wrong in every figure here. For the "
            "benchmark's score, run `reframe eval --rescore FOLDER --judge MODEL`."
        )
    if results.get("judge_failed"):
        line = (
            f"The judge failed on {results['judge_failed']:,} answer(s). They keep their strict "
            "score until a run with --judge marks them, so the judged scores may be too low."
        )
        lines.append(f"{line} {results.get('judge_failure', '')}".rstrip())
    return lines


def _awaits_a_judge(results: Scores) -> bool:
    return bool(results.get("undecided")) and "judge" not in results


def _with_range(scores: Scores, key: str, decimals: int = 1) -> tuple[str, str]:
    group, _, name = key.rpartition(".")
    value = scores[group][name] if group else scores[name]
    return _figure(value, decimals), _range(scores["intervals"].get(key))


def _figure(value: float | None, decimals: int = 1) -> str:
    if value is None:
        return "-"
    if decimals == 2:  # beside the paper's figures, so rounded as they are
        value = float(paper.rounded(value))
    return f"{value:z,.{decimals}f}"


def _signed(value: float | None) -> str:
    sign = "+" if value and value >= 0.005 else ""
    return sign + _figure(value, 2)


def _range(ends: Sequence[float] | None) -> str:
    return f"{_figure(ends[0])} to {_figure(ends[1])}" if ends else ""
