"""The results of a folder's predictions, and the paired differences between two folders'."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from reframe_agents.evaluation.folder import Folder, require_evaluation
from reframe_agents.evaluation.intervals import mean_interval, mean_value
from reframe_agents.evaluation.judge import Judge
from reframe_agents.evaluation.measures import Measures, Sheet, gather, summarise
from reframe_agents.evaluation.parts import DATASET, BenchmarkPart, Part
from reframe_agents.evaluation.plan import benchmark_digest
from reframe_agents.evaluation.scores import VERSION
from reframe_env import InputError, Settings
from reframe_env.benchmarks import SUITES, load_benchmark, paper

_FAILURES_SHOWN = 5


def stored_parts(folder: Folder, root: str | None = None) -> list[Part]:
    """Return the parts of a stored evaluation, for scoring alone. A benchmark's annotations are read again."""
    assert folder.manifest
    parts = []
    for name, questions in folder.manifest.parts.items():
        if name == DATASET:
            parts.append(Part((), questions.count))
            continue
        part = BenchmarkPart(
            load_benchmark(name, root or folder.manifest.root, Settings()), questions.count
        )
        if benchmark_digest(part) != questions.digest:
            raise InputError(
                f"{name}'s questions are not those that {folder.path} answers. Give --root as it was."
            )
        parts.append(part)
    return parts


def sheets_of(folder: Folder, parts: Sequence[Part], judge: Judge | None = None) -> list[Sheet]:
    """Return each part's whole predictions. Without `judge`, the folder's own gives the verdicts that it has kept."""
    manifest = folder.manifest
    assert manifest
    if judge is None and manifest.judge:
        judge = Judge(manifest.judge.identity, None, folder.verdicts)
    sheets = []
    for part in parts:
        whole = [
            prediction for prediction in folder.answered(part.name) if prediction.index < part.count
        ]
        dialect = manifest.conditions.get("env.dialect", "qwen")
        sheets.append(Sheet(part, whole, manifest.tool_gain, manifest.dependence, dialect, judge))
    return sheets


def results_of(folder: Folder, sheets: Sequence[Sheet]) -> dict[str, Any]:
    """Return what results.json holds. With several benchmarks, the scores at the top are their equal-weight means."""
    manifest = folder.manifest
    assert manifest
    named = {sheet.part.name: sheet for sheet in sheets}

    def over(names: Sequence[str]) -> dict[str, Any]:
        chosen = [named[name] for name in names]
        return _counts(folder, chosen) | summarise(chosen, intervals=True)

    results = {"version": VERSION, **over(list(named)), **manifest.labels}
    if sheets[0].dialect != "qwen":
        results["dialect"] = sheets[0].dialect
    if first := [p for name in sorted(named) for p in folder.failed(name)][:_FAILURES_SHOWN]:
        results["failures"] = [
            {"part": p.part, "index": p.index, "cause": p.failure} for p in first
        ]
    if manifest.judge and (judge := sheets[0].judge):
        results["judge"] = manifest.judge.name
        if results["judge_failed"]:
            results["judge_failure"] = judge.last_failure
    if DATASET not in named:
        results["benchmark"] = ",".join(named)
        results["benchmarks"] = {
            sheet.part.name: over([sheet.part.name]) | _about(sheet) for sheet in sheets
        }
        results["suites"] = {
            name: over(names) | _papers(name) for name, names in _whole_suites(named).items()
        }
    return results


def compare(first: Path, second: Path, root: str | None = None) -> dict[str, Any]:
    """Return each score of two evaluations, and the first less the second, over the questions that both answered."""
    for path in (first, second):
        require_evaluation(path)
    ours = Folder(first)
    theirs = Folder(second)
    assert ours.manifest and theirs.manifest
    same = {(name, questions.digest) for name, questions in theirs.manifest.parts.items()}
    ours.manifest.parts = {
        name: q for name, q in ours.manifest.parts.items() if (name, q.digest) in same
    }
    parts = stored_parts(ours, root)
    pairs = {
        a.part.name: (a, b)
        for a, b in zip(sheets_of(ours, parts), sheets_of(theirs, parts), strict=True)
    }
    shared = {
        name: {p.index for p in a.predictions} & {p.index for p in b.predictions}
        for name, (a, b) in pairs.items()
    }
    paired = {name: _paired(*pair, shared[name]) for name, pair in pairs.items() if shared[name]}
    if not paired:
        raise InputError(
            f"{first} and {second} share no answered question. Evaluate both on the same data."
        )

    def over(names: Sequence[str]) -> dict[str, Any]:
        sides = [gather([paired[name][side] for name in names]) for side in range(3)]
        scores = {
            key: dict(
                zip(
                    ("first", "second", "difference"),
                    (mean_value(side[key]) for side in sides),
                    strict=True,
                )
            )
            | {"interval": mean_interval(differences)}
            for key, differences in sides[2].items()
            if differences
        }
        return {"n": sum(len(shared[name]) for name in names), "scores": scores}

    before = ours.manifest.conditions
    after = theirs.manifest.conditions
    results = {
        "version": VERSION,
        "first": _side(ours, [a for a, _ in pairs.values()]),
        "second": _side(theirs, [b for _, b in pairs.values()]),
        "differ_in": {
            key: [value, after.get(key)] for key, value in before.items() if after.get(key) != value
        },
        **over(list(paired)),
    }
    if DATASET not in paired:
        results["benchmarks"] = {name: over([name]) for name in paired}
        results["suites"] = {name: over(names) for name, names in _whole_suites(paired).items()}
    return results


def _paired(first: Sheet, second: Sheet, shared: set[int]) -> tuple[Measures, Measures, Measures]:
    """Return both sides' measures over the shared questions, and the differences."""
    overlapped = shared.intersection(
        *({p.index for p in s.predictions if p.iou is not None} for s in (first, second))
    )
    sides = []
    for sheet in (first, second):
        kept = [
            p if p.index in overlapped else replace(p, iou=None)
            for p in sheet.predictions
            if p.index in shared
        ]
        sides.append(replace(sheet, predictions=kept).measures)
    keys = [
        key for key in sides[0] if key in sides[1] and key != "unreadable_rate"
    ]  # calls do not pair
    ours, theirs = (
        {key: side[key] if sides[0][key] and sides[1][key] else None for key in keys}
        for side in sides
    )
    return (
        ours,
        theirs,
        {key: a.minus(b) if (a := ours[key]) and (b := theirs[key]) else None for key in keys},
    )


def _side(folder: Folder, sheets: Sequence[Sheet]) -> dict[str, Any]:
    assert folder.manifest
    judge = {"judge": folder.manifest.judge.name} if folder.manifest.judge else {}
    return {
        "folder": str(folder.path),
        **folder.manifest.labels,
        **judge,
        **_counts(folder, sheets),
    }


def _counts(folder: Folder, sheets: Sequence[Sheet]) -> dict[str, int]:
    """Count by the folder's own limit: in a comparison, the sheets have the first folder's."""
    assert folder.manifest
    names = [sheet.part.name for sheet in sheets]
    total = sum(folder.manifest.parts[name].count for name in names)
    answered, failed = (
        sum(len(listed(name)) for name in names) for listed in (folder.answered, folder.failed)
    )
    counts = {"n": answered, "failed": failed, "unasked": total - answered - failed}
    return (
        counts | {"judge_failed": sum(sheet.judge_failures() for sheet in sheets)}
        if sheets[0].judge
        else counts
    )


def _whole_suites(names: dict[str, Any]) -> dict[str, Sequence[str]]:
    return {
        suite: SUITES[suite] for suite in ("image", "video") if set(SUITES[suite]) <= names.keys()
    }


def _about(sheet: Sheet) -> dict[str, Any]:
    part = sheet.part
    assert isinstance(part, BenchmarkPart)
    benchmark = part.benchmark
    tally = part.tally(sheet.marks("tools"))
    about = {"title": benchmark.title, "metric": benchmark.metric.name, "scored": tally.n}
    about |= {"notices": list(benchmark.notices), "breakdown": tally.breakdown}
    if sheet.judge:
        about["judged_breakdown"] = part.tally(sheet.marks("tools", judged=True)).breakdown
    return about | _papers(part.name)


def _papers(name: str) -> dict[str, Any]:
    figures: dict[str, Any] = {
        "paper": {model: scores[name] for model, scores in paper.SCORES.items()}
    }
    if name == "image":
        figures["paper_tool_gain"] = paper.TOOL_GAIN
    if name == "vstar":
        figures["paper_dependence"] = paper.DEPENDENCE
    return figures
