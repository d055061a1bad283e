"""The benchmarks' own scores of one answer.

Each takes the truth, then the answer's text, and returns 0 to 1. Every scan is linear in the text.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

import numpy as np

from reframe_env.rules.geometry import GRID, box_iou

# As VSI-Bench computes them. 0.20 and 0.45 come out a hair low, and counts often land on those.
_TOLERANCES = 1 - np.linspace(0.5, 0.95, 10)
_UNSIGNED = r"(?:\d++(?:\.\d++)?|\.\d++)(?:[eE][-+]?\d++)?"
_NUMBER = rf"[-+]?{_UNSIGNED}"
# A dash between two times is no minus sign, so a time has no sign.
_TIME = re.compile(rf"(?<![A-Za-z\d]){_UNSIGNED}")
# A list with no list inside. A second may stand before it, as in {"4": [...]} or [4, [...]].
_LIST = re.compile(
    r"""(?:(?<![\d.])(\d++(?:\.\d++)?)s?["']?\s*+[:,]\s*+\[?\s*+)?[\[(]([^\[\]()]*+)[\])]"""
)

_TEX_TEXT = re.compile(r"\\(?:text|textbf|textit|texttt|mathrm|mathbf)\s*+\{([^{}]*+)\}")
_TEX_SPACE = re.compile(r"\\[ ,;:!]|\\q?quad\b")
_TEX_SIZE = re.compile(r"\\(?:left|right|[Bb]igg?[lr]?)\b")
_TEX_ESCAPE = re.compile(r"\\([%&#$_{}])")

_CAPITAL = r"([A-H])(?![A-Za-z]|['\u2019]s\b)"
# In lower case, or as the first word of a phrase, "a" is an article.
_LETTER = rf"(?:(?!A [a-z](?!nd\b|s\b|ecause\b|ince\b)){_CAPITAL}|([a-h])(?=[.)\]*,;]|\s*+\Z))"
_LONE_LETTER = re.compile(r"\A\W*+([A-Ha-h])\W*+\Z")
_VERDICT = re.compile(
    r"\b(?i:answer|(?:correct|best|right|final) (?:option|choice)|choose|select|pick)"
    r"(?i: (?:is|would be|should be|must be))?\W*+(?i:(?:option|choice)\W*+)?" + _LETTER
)
_ENDORSEMENT = re.compile(rf"(?<![A-Za-z]){_CAPITAL}\W? is (?:the )?(?:correct|right\b(?! )|best)")
_MENTIONS = (
    re.compile(r"\A[(\[]?([A-Ha-h])[.):\]](?:\s|\Z)"),
    re.compile(rf"\b(?i:option|choice)(?: is)?\W*+(?:{_CAPITAL}|([a-h])\W*+\Z)"),
    re.compile(rf"(?<![A-Za-z])(?<!not )(?=[A-H]){_LETTER}"),
    re.compile(r"\A(A) "),
)


def plain(text: str) -> str:
    """Return what TeX would show, for the wrapping that a model puts on an answer in a box."""
    text = _TEX_TEXT.sub(r"\1", text)
    text = _TEX_SPACE.sub(" ", _TEX_SIZE.sub("", text))
    return _TEX_ESCAPE.sub(r"\1", text.replace("{,}", ",")).strip()


def read_letter(text: str) -> str:
    """Return the option that a text settles on, or "" if it names none.

    That is its last verdict, such as "the answer is C". Without one, it is the first option named.
    """
    text = plain(text)
    verdicts = [*_VERDICT.finditer(text), *_ENDORSEMENT.finditer(text)]
    last_verdict = max(verdicts, key=lambda found: found.end(), default=None)
    candidates = (_LONE_LETTER.search(text), last_verdict, *(m.search(text) for m in _MENTIONS))
    for found in candidates:
        if found:
            return "".join(filter(None, found.groups())).upper()
    return ""


def same_letter(letter: str, text: str) -> float:
    return float(read_letter(text) == letter)


def contains_parts(answer: str, text: str) -> float:
    """MME-VideoOCR: each part of the answer between semicolons occurs, whatever its case."""

    def folded(words: str) -> str:
        return words.replace("\u2019", "'").lower()

    parts = [part.strip() for part in folded(answer).split(";")]
    # A backslash in the answer is on the screen, and so is no wrapping to take off.
    said = folded(text if "\\" in answer else plain(text))
    return float(all(part in said for part in parts))


def same_text(answer: str, text: str) -> float:
    """MME-VideoOCR's trajectory and scrambled tasks: the very answer, in the same case."""
    return float(answer in (text.strip(), plain(text)))


def relative_accuracy(target: float, text: str) -> float:
    """VSI-Bench: the share of ten tolerances, 50% down to 5%, that the first number is within."""
    found = re.search(_NUMBER, plain(text).replace(",", ""))
    if not found:
        return 0.0
    if not target:
        return float(float(found[0]) == 0)
    return float(np.mean(abs(float(found[0]) - target) / abs(target) <= _TOLERANCES))


def span_iou(span_s: Sequence[float], text: str) -> float:
    """V-STaR's "when": the IoU of the true span with a text's one list, or its only two numbers."""
    text = plain(text)
    lists = [numbers for _, numbers in _number_lists(text)]
    times = lists[0] if len(lists) == 1 else [float(time) for time in _TIME.findall(text)]
    if len(times) != 2:
        return 0.0
    start, end = times
    true_start, true_end = span_s
    shared = min(end, true_end) - max(start, true_start)
    if shared <= 0:
        return 0.0
    return shared / (max(end, true_end) - min(start, true_start))


def track_iou(track: Sequence[Sequence[float]], text: str) -> float:
    """V-STaR's "where": each true [second, x1, y1, x2, y2] scores its best IoU in that second."""
    boxes = defaultdict(list)
    for key, numbers in _number_lists(plain(text)):
        entry = [float(key), *numbers] if key and len(numbers) == 4 else numbers
        if len(entry) != 5:
            continue
        second, x1, y1, x2, y2 = entry
        if 0 <= x1 < x2 <= GRID and 0 <= y1 < y2 <= GRID:
            boxes[second].append((x1, y1, x2, y2))
    ious = [
        max((box_iou(true, box) for box in boxes[second]), default=0.0) for second, *true in track
    ]
    return fmean(ious) if ious else 0.0


def _number_lists(text: str) -> Iterator[tuple[str, list[float]]]:
    """Yield each list that holds numbers alone, with the number that labels it, if any."""
    for key, inside in _LIST.findall(text):
        items = [item.strip().strip("\"'") for item in inside.strip().removesuffix(",").split(",")]
        if all(re.fullmatch(_NUMBER, item) and math.isfinite(float(item)) for item in items):
            yield key, [float(item) for item in items]
