"""The benchmarks' own scores of one answer. Each takes the truth, then the answer's text, and returns 0 to 1."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from reframe_env.rules.geometry import GRID, box_iou

# As VSI-Bench computes them. 0.20 and 0.45 come out a hair low, and counts often land on those edges.
_TOLERANCES = 1 - np.linspace(0.5, 0.95, 10)
_NUMBER = r"[-+]?(?:\d++(?:\.\d*+)?|\.\d++)(?:[eE][-+]?\d++)?"
_INNERMOST_LIST = re.compile(r"[\[(]([^\[\]()]*+)[\])]")
_TEX_TEXT = re.compile(r"\\(?:text|textbf|mathrm|mathbf)\s*\{([^{}]*)\}")
_LETTER_FORMS = (
    re.compile(r"\A\W*+([A-Ha-h])\W*+\Z"),
    re.compile(r"\A[(\[]?([A-H])[.):\]](?:\s|\Z)"),
    re.compile(r"\b(?i:answer|option|choice)(?:\s++is)?\W*+([A-H])(?![A-Za-z])"),
    re.compile(r"(?<![A-Za-z])([A-H])(?![A-Za-z])"),
)


def read_letter(text: str) -> str:
    """Return the option that a text names: a lone letter, a label, "the answer is C", or a capital that is no word."""
    text = _TEX_TEXT.sub(r"\1", text)
    return next((found[1].upper() for form in _LETTER_FORMS if (found := form.search(text))), "")


def same_letter(letter: str, text: str) -> float:
    return float(read_letter(text) == letter)


def contains_parts(answer: str, text: str) -> float:
    """MME-VideoOCR: every part of the answer between semicolons occurs, counting only letters and digits."""

    def plain(words: str) -> str:
        return "".join(filter(str.isalnum, words.casefold()))

    if not plain(answer):  # an answer of symbols alone would otherwise be found in anything
        return float(answer in text)
    said = plain(text)
    return float(all(plain(part) in said for part in answer.split(";")))


def relative_accuracy(target: float, text: str) -> float:
    """VSI-Bench: the share of ten tolerances, 50% down to 5%, that the first number's relative error is within."""
    found = re.search(_NUMBER, text.replace(",", ""))
    if not found or not target:
        return float(found is not None and float(found[0]) == target)
    return float(np.mean(abs(float(found[0]) - target) / abs(target) <= _TOLERANCES))


def span_iou(span_s: Sequence[float], text: str) -> float:
    """V-STaR's "when": the overlap of one [start, end] with the true span, over the time that both cover."""
    lists = _number_lists(text) or [_numbers(text)]
    if len(lists) != 1 or len(lists[0]) != 2:
        return 0.0
    (start, end) = lists[0]
    (true_start, true_end) = span_s
    shared = min(end, true_end) - max(start, true_start)
    return shared / (max(end, true_end) - min(start, true_start)) if shared > 0 else 0.0


def track_iou(track: Sequence[Sequence[float]], text: str) -> float:
    """V-STaR's "where": each true [second, x1, y1, x2, y2] scores its best IoU among that second's boxes."""
    boxes = defaultdict(list)
    for second, x1, y1, x2, y2 in (entry for entry in _number_lists(text) if len(entry) == 5):
        if 0 <= x1 < x2 <= GRID and 0 <= y1 < y2 <= GRID:
            boxes[second].append((x1, y1, x2, y2))
    ious = [
        max((box_iou(true, box) for box in boxes[second]), default=0.0) for second, *true in track
    ]
    return fmean(ious) if ious else 0.0


def _number_lists(text: str) -> list[list[float]]:
    return [numbers for inside in _INNERMOST_LIST.findall(text) if (numbers := _numbers(inside))]


def _numbers(text: str) -> list[float]:
    """Return the numbers between commas, or none if anything else is there."""
    items = [item.strip().strip("\"'") for item in text.strip().removesuffix(",").split(",")]
    valid = all(re.fullmatch(_NUMBER, item) and math.isfinite(float(item)) for item in items)
    return list(map(float, items)) if valid else []
