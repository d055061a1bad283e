"""The marks, such as `<image>`, that say where a picture goes within a question.

Here the pictures always come first, numbered from 1. So a mark that only stands before or after
the text is removed, and one that the text refers to becomes words, such as "image 2".
"""

import re
from collections.abc import Mapping, Sequence

from reframe_env.errors import InputError

_MARK = re.compile(
    r"<(?:image|video)(?:[ _]?(\d{1,3}))?>"
    r"|(?:<\|vision_start\|>)?<\|(?:image|video)_pad\|>(?:<\|vision_end\|>)?"
)
_SPACED_MARK = re.compile(rf"[ \t]{{0,20}}+(?:{_MARK.pattern})[ \t]*+")
_RUN = re.compile(rf"(?:(?:{_MARK.pattern})\s*+)++")
_ENDS_A_SENTENCE = tuple("\n.?!:\u3002\uff1f")


def count_marks(text: str) -> int:
    """Return how many marks take the next picture, as a mark with no number does."""
    return sum(not found[1] for found in _MARK.finditer(text))


def marked_numbers(text: str) -> set[int]:
    return {int(found[1]) for found in _MARK.finditer(text) if found[1]}


def image_names(numbers: Sequence[int]) -> dict[int, str]:
    """Return what the text is to call each picture, by the number that the row gives it."""
    return {number: f"image {place}" for place, number in enumerate(numbers, 1)}


def without_marks(text: str, names: Mapping[int, str], first: int = 1) -> str:
    """Return a question with its marks removed or in words.

    Args:
        first: The picture that its first mark stands for, if that has no number.
    """
    runs = list(_RUN.finditer(text))
    numbers = _numbers(text, names, first)
    is_one_picture = len(set(names.values())) == 1
    shows_all_at_once = len(runs) == 1 and numbers == list(names)[: len(numbers)]
    text_starts = [0, *(run.end() for run in runs)]
    if (is_one_picture or shows_all_at_once) and all(map(_stands_apart, runs, text_starts)):
        return _RUN.sub(_gap, text).strip()
    return in_words(text, names, first)


def in_words(text: str, names: Mapping[int, str], first: int = 1) -> str:
    numbers = iter(_numbers(text, names, first))

    def words(found: re.Match[str]) -> str:
        before = text[found.start() - 1 : found.start()] if found.start() else ""
        after = text[found.end() : found.end() + 1]
        left = " " if before and before not in "\n(['\">" else ""
        right = " " if after and after not in "\n)]'\".,;:?!" else ""
        return left + names[next(numbers)] + right

    return _SPACED_MARK.sub(words, text).strip()


def _numbers(text: str, names: Mapping[int, str], first: int) -> list[int]:
    numbers = []
    in_order = iter(list(names)[first - 1 :])
    for found in _MARK.finditer(text):
        number = int(found[1]) if found[1] else next(in_order, None)
        if number is None or number not in names:
            raise InputError(
                f"its text has {found[0]} for a picture that it lacks: it has {len(names)}. "
                "Add the picture, or remove the mark."
            )
        numbers.append(number)
    return numbers


def _gap(run: re.Match[str]) -> str:
    """Return what keeps the text before a run of marks apart from the text after it."""
    if run.string[run.start() - 1 : run.start()].isspace():
        return ""
    return "\n" if "\n" in run[0] else " "


def _stands_apart(run: re.Match[str], text_start: int) -> bool:
    """Return whether marks are no part of a sentence. The previous ones end at `text_start`."""
    before = run.string[text_start : run.start()].rstrip(" \t")
    after = run.string[run.end() : run.end() + 1]
    if before and not before.endswith(_ENDS_A_SENTENCE):
        return False
    is_subject = bool(marked_numbers(run[0])) and after.islower()  # "<image 1> shows a cell."
    return not is_subject and not after.startswith(tuple(",.;"))
