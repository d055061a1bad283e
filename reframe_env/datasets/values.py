"""Lists and numbers as people and programs write them inside one cell.

A cell that has two sound readings is an error.
"""
# ruff: noqa: RUF001

import ast
import json
import re
import warnings
from contextlib import suppress
from string import ascii_uppercase
from typing import Any, Self

from reframe_env.errors import InputError

MAX_TYPED_NUMBERS_CHARS = 5000
MAX_DEPTH = 100
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[“„][^“”]*[”“]|‘.*?’(?=\s*(?:[,;]|$))"""
_QUOTED_ITEM = re.compile(rf"\s*({_QUOTED}|-?[\d.]+(?=\s*(?:[,;]|$)))\s*[,;]?", re.DOTALL)
# What NumPy, torch and R print around numbers.
_PRINTED_WORDS = re.compile(r"np\.\w+|array|tensor|,\s*dtype=[\w.]+|\b(?:c|list)(?=\()")
_NUMBER = re.compile(r"(?:\d++:){0,2}(?:\d++\.?\d*+|\.\d++)(?:e[-+]?\d++)?")
_BASE64_START = re.compile(r"\s*data:[\w/.+;=-]*,|(?:/9j/|iVBORw0K|R0lGOD|UklGR)[\w+/=\s-]{32,}$")


class TypedFloat(float):
    """A number that remembers its spelling, so that an answer of 1.10 is not graded as 1.1."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number

    def __str__(self) -> str:
        return str(self.text)


class Cell(str):
    """Text from a CSV file, which has no other way to hold a list."""

    __slots__ = ()


def is_too_deep(value: object) -> bool:
    """Return whether lists and objects nest so far that code which walks them could overflow."""
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        inner: list[object] = []
        for item in level:
            if isinstance(item, dict):
                inner += item.values()
            elif isinstance(item, list):
                inner += item
        if not inner:
            return False
        level = inner
    return True


def load_json(cell: str, **options: Any) -> Any:
    """Return the JSON in a cell, or raise `ValueError`."""
    with suppress(RecursionError):
        value = json.loads(cell, **options)
        if not is_too_deep(value):
            return value
    raise ValueError("it is nested too deeply")


def is_bracketed(cell: str) -> bool:
    return cell.lstrip().startswith("[") and cell.rstrip().endswith("]")


def is_base64(cell: str) -> bool:
    """Return whether a cell is a `data:` URI, or a JPEG, PNG, GIF or WebP file as bare base64."""
    return bool(_BASE64_START.match(cell))


def split(cell: str, last_resort: str = "") -> list[str]:
    """Cut at line breaks, or else at bars, semicolons or `last_resort`, but not in brackets."""
    cell = cell.strip()
    lines = [line.strip() for line in cell.splitlines()]
    if len(lines) > 1:
        return [line for line in lines if line]
    for separator in "|;" + last_resort:
        outside_brackets = rf"{re.escape(separator)}(?![^()\[\]{{}}]{{0,200}}[)\]}}])"
        parts = [part.strip() for part in re.split(outside_brackets, cell)]
        if len(parts) > 1 and not parts[-1] and separator != "|":
            parts.pop()
        if len(parts) > 1 and all(parts):  # "|x|" is no list
            return parts
    return [cell]


def quoted_list(cell: str) -> list[Any] | None:
    """Return the items of a cell that is a list of quoted strings, or None for any other text."""
    inside = cell.strip()[1:-1].strip()
    return _quoted_items(inside) if is_bracketed(cell) and inside[:1] in ("'", '"') else None


def read_list(cell: str, name: str) -> list[Any]:
    """Read a list in square brackets: JSON, what Python or NumPy prints, or unquoted items."""
    try:
        return list(load_json(cell, parse_float=TypedFloat))
    except ValueError:
        inside = cell.strip()[1:-1].strip()
    quoted = _quoted_items(inside)
    if quoted is not None:
        return quoted
    if re.search(r"""(^|[,;])\s*['"“„‘\[{]""", inside):
        raise InputError(
            f"{name} is not a list that can be read: {cell!r:.60}. "
            'Write it like ["a", "b"] or [1, 2].'
        )
    return _unquoted_items(inside, name)


def parse_options(cell: str) -> list[str]:
    """Read options that have no square brackets around them."""
    cell = cell.strip()
    if cell.startswith("c(") and cell.endswith(")"):  # as R prints a vector
        cell = cell[1:]
    inside = cell[1:-1].strip() if cell[0] + cell[-1] in ("()", "{}") else cell
    return _lettered_items(cell) or _quoted_items(inside) or _unquoted_items(cell, "options")


def _quoted_items(text: str) -> list[Any] | None:
    """Read item by item: NumPy prints ['a' 'b'], which Python itself would join into one string."""
    items = []
    position = 0
    while position < len(text):
        found = _QUOTED_ITEM.match(text, position)
        if not found:
            return None
        items.append(found[1])
        position = found.end()
    if all(item[0] in "-.0123456789" for item in items):
        return None
    try:
        with warnings.catch_warnings(action="ignore"):  # of an unknown escape, which stays as typed
            return [_without_quotes(item) for item in items]
    except (ValueError, SyntaxError):
        return None


def _without_quotes(item: str) -> str:
    if item[0] in "'\"":
        return str(ast.literal_eval(item))
    return item[1:-1] if item[0] in "“„‘" else item


def _lettered_items(text: str) -> list[str]:
    """Read `A. cat B. dog`, in which the letters themselves show where each option starts."""
    style = re.match(r"(\(?)([Aa])([.):])\s", text)
    if not style:
        return []
    letters = ascii_uppercase if style[2] == "A" else ascii_uppercase.lower()
    before_mark = r"\n[^\S\n]*" if "\n" in text else r"(?:[,;|]\s*|\s)"
    items = []
    rest = text[style.end() :]
    for letter in letters[1:]:
        cuts = re.split(rf"{before_mark}{re.escape(style[1] + letter + style[3])}\s", rest)
        if len(cuts) > 2:
            raise InputError(
                f'options has {letter} twice: {text!r:.60}. Write a list like ["cat", "dog"].'
            )
        if len(cuts) == 1:
            break
        items.append(cuts[0].strip(" |\r\n"))
        rest = cuts[1]
    return [*items, rest.strip()] if items else []


def _unquoted_items(text: str, name: str) -> list[str]:
    items = split(text)
    if len(items) > 1:
        return items
    is_spaced = ", " in text  # then the comma in "1,5, 2,5" or "1,000, 2,000" belongs to a number
    comma = r"(?:,\s|(?<!\d),|,(?!\d))(?![^()]{0,200}\))" if is_spaced else ","
    items = [item.strip() for item in re.split(comma, text)]
    begin_alike = len({item[0].isupper() for item in items if item[:1].isalpha()}) < 2
    is_prose = any(re.match(r"(and|or|but) ", item) for item in items[1:])
    is_prose |= not begin_alike and any(" " in item for item in items)
    may_cut_a_number = not is_spaced and re.search(r"\d,0\d", text)
    if len(items) > 1 and (is_prose or may_cut_a_number or not all(items)):
        raise InputError(
            f"{name} is {text!r:.60}, in which a comma may or may not end an item. "
            'Put ; or | between the items, or write a list like ["a", "b"].'
        )
    return items


def read_number_lists(cell: str, size: int, name: str, layout: str) -> list[Any]:
    """Read groups of `size` numbers. A comma between digits parts two, or is a decimal comma."""
    with suppress(ValueError):
        values = load_json(cell)
        if isinstance(values, list) and all(
            isinstance(value, list) and len(value) == size for value in values
        ):
            return values
    if len(cell) > MAX_TYPED_NUMBERS_CHARS:
        raise InputError(
            f"{name} is over {MAX_TYPED_NUMBERS_CHARS} characters and not JSON. "
            f"Give a list of {layout}."
        )
    sound = _readings(_PRINTED_WORDS.sub("", cell.lower()).strip(), size)
    if len(sound) > 1 and size == 2:  # spans run forwards
        sound = [spans for spans in sound if all(start <= end for start, end in spans)] or sound
    if not sound:
        raise InputError(f"{name} holds {cell!r:.60}. Give a list of {layout}.")
    if len(sound) > 1:
        readings = " or ".join(f"{reading!s:.60}" for reading in sound)
        raise InputError(
            f"{name} is {cell!r:.60}, which could mean {readings}. "
            "Write the one that you mean in that way."
        )
    return sound[0]


def _readings(text: str, size: int) -> list[list[list[float]]]:
    """Return the sound readings, with commas as separators, decimal marks and thousands' marks."""
    readings = [_groups(text, size)]
    words = (word.strip(",") for word in re.findall(r"[\d.,]+", text))
    with_comma = [word for word in words if re.search(r"\d,\d", word)]
    if with_comma and all(re.fullmatch(r"\d+,\d+", word) for word in with_comma):
        readings.append(_groups(re.sub(r"(?<=\d),(?=\d)", ".", text), size))
        if readings[-1] and all(re.fullmatch(r"[1-9]\d{0,2},\d{3}", word) for word in with_comma):
            readings.append(_groups(re.sub(r"(?<=\d),(?=\d)", "", text), size))
    return [reading for reading in readings if reading]


def _groups(text: str, size: int) -> list[list[float]] | None:
    """Return groups of `size` numbers: by bracket, or else by line or semicolon, or else as one."""
    innermost = r"[\[(]([^\[\]()]*)[\])]"
    text = re.sub(r"\(([^()\[\],;\s]*)\)", r"\1", text)  # what np.float64(1.5) has left
    brackets = re.findall(innermost, text)
    if brackets:
        is_clean = not re.search(r"[^\s,;|\[\]()]", re.sub(innermost, "", text))
        is_balanced = len(re.findall(r"[\[(]", text)) == len(re.findall(r"[\])]", text))
        choices = [brackets] if is_clean and is_balanced else []
    else:
        choices = [split(text), [text], text.split(", ")]
    for groups in choices:
        numbers = [_numbers(group, size) for group in groups]
        if all(len(group) == size for group in numbers):
            return numbers
    return None


def _numbers(text: str, size: int) -> list[float]:
    if size == 2:  # a span: 1.5-3, 1.5 s to 3 s, or 0:01 - 1:30
        text = re.sub(r"(?<=[\d\s])s\b", "", text)
        text = re.sub(r"(?<=\d)\s*(?:[–—]|to)\s*|(?<=\d)-|(?<=\d)\s+-\s+", " ", text)
    numbers = []
    for word in re.findall(r"""[^\s,;|'"]+""", text):
        digits = word.removeprefix("-")
        if not _NUMBER.fullmatch(digits) or (":" in word and size != 2):
            return []
        parts = reversed(digits.split(":"))  # seconds, minutes and hours
        value = sum(float(part) * 60**power for power, part in enumerate(parts))
        numbers.append(value if digits == word else -value)
    return numbers
