"""The benchmarks' rules as release 0.1.0 had them, faults included. They must not change.

That release stored no grades, so its evaluations keep their scores only through these.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Any

from reframe_env.benchmarks import rules
from reframe_env.benchmarks.question import Question
from reframe_env.rules.geometry import GRID, box_iou

_NUMBER = r"[-+]?(?:\d++(?:\.\d*+)?|\.\d++)(?:[eE][-+]?\d++)?"
_INNERMOST_LIST = re.compile(r"[\[(]([^\[\]()]*+)[\])]")
_TEX_TEXT = re.compile(r"\\(?:text|textbf|mathrm|mathbf)\s*\{([^{}]*)\}")
_LETTER_FORMS = (
    re.compile(r"\A\W*+([A-Ha-h])\W*+\Z"),
    re.compile(r"\A[(\[]?([A-H])[.):\]](?:\s|\Z)"),
    re.compile(r"\b(?i:answer|option|choice)(?:\s++is)?\W*+([A-H])(?![A-Za-z])"),
    re.compile(r"(?<![A-Za-z])([A-H])(?![A-Za-z])"),
)


def as_released(question: Question, benchmark: str) -> Question:
    """Return a question with the rule, and the part for a judge, that it had."""
    if benchmark == "mme-videoocr":
        question = replace(question, judge="verdict")
    elif question.judge:  # wherever else a judge has a say, it used the paper's strict match
        question = replace(question, rule=None)
    if not isinstance(question.rule, partial):
        return question
    return replace(question, rule=partial(_RULES[question.rule.func], *question.rule.args))


def _same_letter(letter: str, text: str) -> float:
    text = _TEX_TEXT.sub(r"\1", text)
    for form in _LETTER_FORMS:
        found = form.search(text)
        if found:
            return float(found[1].upper() == letter)
    return 0.0


def _contains_parts(answer: str, text: str) -> float:
    def plain(words: str) -> str:
        return "".join(filter(str.isalnum, words.casefold()))

    if not plain(answer):
        return float(answer in text)
    said = plain(text)
    return float(all(plain(part) in said for part in answer.split(";")))


def _relative_accuracy(target: float, text: str) -> float:
    found = re.search(_NUMBER, text.replace(",", ""))
    if not found or not math.isfinite(float(found[0])):
        return 0.0
    return rules.relative_accuracy(target, repr(float(found[0])))


def _span_iou(span_s: Sequence[float], text: str) -> float:
    lists = _number_lists(text) or [_numbers(text)]
    if len(lists) != 1 or len(lists[0]) != 2:
        return 0.0
    start, end = lists[0]
    true_start, true_end = span_s
    shared = min(end, true_end) - max(start, true_start)
    return shared / (max(end, true_end) - min(start, true_start)) if shared > 0 else 0.0


def _track_iou(track: Sequence[Sequence[float]], text: str) -> float:
    boxes = defaultdict(list)
    for second, x1, y1, x2, y2 in (entry for entry in _number_lists(text) if len(entry) == 5):
        if 0 <= x1 < x2 <= GRID and 0 <= y1 < y2 <= GRID:
            boxes[second].append((x1, y1, x2, y2))
    ious = [
        max((box_iou(true, box) for box in boxes[second]), default=0.0) for second, *true in track
    ]
    return fmean(ious) if ious else 0.0


def _number_lists(text: str) -> list[list[float]]:
    return list(filter(None, map(_numbers, _INNERMOST_LIST.findall(text))))


def _numbers(text: str) -> list[float]:
    items = [item.strip().strip("\"'") for item in text.strip().removesuffix(",").split(",")]
    valid = all(re.fullmatch(_NUMBER, item) and math.isfinite(float(item)) for item in items)
    return list(map(float, items)) if valid else []


_RULES: dict[object, Callable[[Any, str], float]] = {
    rules.same_letter: _same_letter,
    rules.contains_parts: _contains_parts,
    rules.same_text: _contains_parts,
    rules.relative_accuracy: _relative_accuracy,
    rules.span_iou: _span_iou,
    rules.track_iou: _track_iou,
}
