"""Laying out an evaluation's results, or a comparison of two, for the terminal and for Markdown alike."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from reframe_cli.output import Page, Section
from reframe_env.benchmarks import BENCHMARKS, paper

Scores = Mapping[str, Any]

_LABELS = {
    "accuracy": "Accuracy",
    "image_accuracy": "  on images",
    "video_accuracy": "  on video",
    "judged_accuracy": "Accuracy with the judge",
    "call_rate": "Episodes with a call",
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
    "iou": "Evidence IoU",
    "invalid_rate": "Invalid",
    "unreadable_rate": "Unreadable",
}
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
    if "benchmarks" in results:
        page = _benchmarks_page(results, f"{model} on {results['n']:,} benchmark questions")
    else:
        rows = [
            (label, *_with_range(results, key)) for key, label in _LABELS.items() if key in results
        ]
        studies = [row[1:] for prefix in _STUDIES for row in _study_rows(results, prefix)]
        if "dependence" in results and not studies:
            studies = [("Observation dependence (no question has usable evidence)", "-", "")]
        title = f"{model} on {results['n']:,} questions of {results['data']}"
        page = Page(title, [Section("", ["", "%", _RANGE], rows + studies)])
    if "judge" in results:
        page.notes.append(f"The judge is {results['judge']}, and its verdicts are model-labelled.")
    page.warnings += _shortfalls(results)
    return page


def comparison_page(results: Scores) -> Page:
    first = results["first"]
    second = results["second"]
    names = [
        f"{side.get('served_model') or side['model']} ({side['folder']})"
        for side in (first, second)
    ]
    page = Page(
        f"First: {names[0]}. Second: {names[1]}. Both answered {results['n']:,} questions.", []
    )
    header = ["", "First", "Second", "Difference", _RANGE, ""]

    def row(label: str, pair: Scores) -> list[str]:
        ends = pair["interval"]
        is_clear = ends and (ends[0] > 0 or ends[1] < 0)
        figures = [
            _figure(pair["first"], 2),
            _figure(pair["second"], 2),
            _signed(pair["difference"]),
        ]
        return [label, *figures, _range(ends), "*" if is_clear else ""]

    entries = _entries(results)
    for key in ("accuracy", "judged_accuracy") if len(entries) > 1 else ():
        if rows := [
            row(title, entry["scores"][key]) for title, entry in entries if key in entry["scores"]
        ]:
            page.sections.append(Section(_LABELS[key], header, rows))
    labels = _LABELS | {
        f"{prefix}dependence": f"Observation dependence on {s[0]}" for prefix, s in _STUDIES.items()
    }
    rows = [
        row(label, results["scores"][key])
        for key, label in labels.items()
        if key in results["scores"]
    ]
    page.sections.append(
        Section("The mean of the benchmarks" if len(entries) > 1 else "", header, rows)
    )
    page.notes.append(
        "The difference is first less second. A * marks an interval that does not hold 0."
    )
    page.notes += [
        f"They also differ in {key}: {ours} against {theirs}."
        for key, (ours, theirs) in results["differ_in"].items()
        if key not in ("the model", "--served-model")
    ]
    if "judge" in first and "judge" in second and first["judge"] != second["judge"]:
        page.warnings.append(f"Their judges differ: {first['judge']} and {second['judge']}.")
    page.warnings += [
        f"{side['folder']}: {line}" for side in (first, second) for line in _shortfalls(side)
    ]
    return page


def _benchmarks_page(results: Scores, title: str) -> Page:
    entries = _entries(results)
    theirs = _RIVALS.get(results.get("dialect", ""), "Reframe")
    judged = ["judged_"] * ("judge" in results)
    counts = {"failed": "Failed", "unasked": "Not asked", "judge_failed": "Not judged"}
    counts = {key: label for key, label in counts.items() if results.get(key)}

    def columns(entry: Scores, key: str) -> list[str]:
        return [cell for prefix in ("", *judged) for cell in _with_range(entry, prefix + key, 2)]

    ours = ["Strict", _RANGE, *["Judged", _RANGE] * len(judged)]
    header = ["", "n", *ours, *counts.values(), f"Paper's\n{_BASE}", f"Paper's\n{theirs}"]
    rows = [
        [
            name,
            f"{entry.get('scored', entry['n']):,}",
            *columns(entry, "accuracy"),
            *(f"{entry[k]:,}" for k in counts),
        ]
        + [_figure(entry["paper"][model], 2) for model in (_BASE, theirs)]
        for name, entry in entries
    ]
    page = Page(title, [Section("Scores, each by its benchmark's own metric", header, rows)])

    shown = {key: label for key, label in _BEHAVIOUR.items() if key in results}
    rows = [
        [name, *(_figure(e[key]) for key in shown), _figure(e["visual_tokens"], 0)]
        for name, e in entries
    ]
    page.sections.append(
        Section("Use of tools", ["", *shown.values(), "Visual tokens\nper question"], rows)
    )
    if "tool_gain" in results:
        header = [
            "",
            "Without\ntools",
            "Gain",
            _RANGE,
            *["Judged\ngain", _RANGE] * len(judged),
            f"Paper's\n{theirs}",
        ]
        rows = [
            [
                name,
                _figure(e["direct_accuracy"], 2),
                *columns(e, "tool_gain"),
                _figure(e.get("paper_tool_gain", {}).get(theirs), 2),
            ]
            for name, e in entries
        ]
        page.sections.append(Section("Tool gain", header, rows))
    for entry in results["benchmarks"].values():
        figures = entry.get("paper_dependence", {}).get(theirs)
        studies = [row for prefix in _STUDIES for row in _study_rows(entry, prefix, 2)]
        if rows := [
            [*cells, *([_figure(figures[key], 2)] if figures else [])] for key, *cells in studies
        ]:
            header = ["", "%", _RANGE, *[f"Paper's\n{theirs}"] * bool(figures)]
            page.sections.append(Section(entry["title"], header, rows))
        page.warnings += entry["notices"]
    if "dependence" in results and not any(
        results[f"{prefix}conditions"]["n"] for prefix in _STUDIES
    ):
        page.notes.append("No question has evidence that the dependence study can use.")
    page.notes.append(
        f"Columns headed Paper's are {paper.LABEL}, with its judge. They were not measured here."
    )
    return page


def _entries(results: Scores) -> list[tuple[str, Scores]]:
    """Return each benchmark, and each whole suite's mean after its benchmarks, with their titles."""
    entries = []
    for modality in ("image", "video"):
        for name, entry in results.get("benchmarks", {}).items():
            if BENCHMARKS[name].modality == modality:
                entries.append((BENCHMARKS[name].title, entry))
        if suite := results.get("suites", {}).get(modality):
            entries.append((f"{modality.capitalize()} mean", suite))
    return entries


def _study_rows(scores: Scores, prefix: str, decimals: int = 1) -> Iterator[tuple[str, ...]]:
    """Yield each row of one modality's study, after the name of its figure."""
    if not (count := scores.get(f"{prefix}conditions", {}).get("n")):
        return
    kind, other = _STUDIES[prefix]
    label = f"Observation dependence on {kind} (n={count:,})"
    yield "dependence", label, *_with_range(scores, f"{prefix}dependence", decimals)
    labels = {
        "direct": "without tools",
        "natural": "with its own calls",
        "gt": "given the evidence",
    }
    for key, label in (labels | {"random": f"given {other}", "blank": "given grey"}).items():
        yield (
            key,
            f"  accuracy {label}",
            *_with_range(scores, f"{prefix}conditions.{key}", decimals),
        )


def _shortfalls(results: Scores) -> list[str]:
    lines = []
    if count := results.get("failed"):
        lines.append(
            f"{count:,} question(s) failed, and are left out of the scores. The same command asks them again."
        )
        lines += [
            f"{f['part']}, question {f['index'] + 1}: {f['cause']}"
            for f in results.get("failures", ())
        ]
    if count := results.get("unasked"):
        lines.append(
            f"{count:,} question(s) have not been asked yet. Run the evaluation's own command to finish it."
        )
    if count := results.get("judge_failed"):
        lines.append(
            f"The judge failed on {count:,} answer(s). They keep their strict score until a run with --judge marks "
            f"them, so the judged scores may be too low. {results.get('judge_failure', '')}".rstrip()
        )
    return lines


def _with_range(scores: Scores, key: str, decimals: int = 1) -> tuple[str, str]:
    group, _, name = key.rpartition(".")
    return _figure((scores[group] if group else scores)[name], decimals), _range(
        scores["intervals"].get(key)
    )


def _figure(value: float | None, decimals: int = 1) -> str:
    if value is None:
        return "-"
    return f"{float(paper.rounded(value)) if decimals == 2 else value:z,.{decimals}f}"


def _signed(value: float | None) -> str:
    return "+" * bool(value and value >= 0.005) + _figure(value, 2)


def _range(ends: Sequence[float] | None) -> str:
    return f"{_figure(ends[0])} to {_figure(ends[1])}" if ends else ""
