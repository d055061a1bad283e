"""The question, the options and the accepted answers of one of our rows."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import takewhile
from string import ascii_uppercase
from typing import Any, Literal

from reframe_env.datasets import fields
from reframe_env.datasets.values import Cell, is_bracketed, parse_options, quoted_list, split
from reframe_env.errors import InputError
from reframe_env.files.backslashes import refuse_lost_backslash
from reframe_env.rules.answers import boxed
from reframe_env.rules.options import join_options

AnswerStyle = Literal["letter", "text"]

_MIN_ROWS_TO_SHOW_A_STYLE = 5
_OPTION_COLUMN = re.compile(r"(option|choice|)_?([a-z]|\d\d?)")
# What other datasets call a list of options, and slips of the hand.
_OTHER_NAME = re.compile(r"(?:answer_|mc_)?(?:choices?|candidates|alternatives|opt[inos]{0,5})")
_LETTER_ANSWER = re.compile(r"(?:\\boxed\{|\()?([A-Za-z])(?:\}|[.)](?:\s.*)?)?", re.DOTALL)
_STRAIGHT = str.maketrans("‘’“”–—\xa0", "''\"\"-- ")  # noqa: RUF001


class LetterOrTextError(InputError):
    """An answer is one option's letter and another's text. The other rows may settle which."""


def read_question(
    row: Mapping[str, Any], style: AnswerStyle | None = None
) -> tuple[str, tuple[str, ...]]:
    """Return the question with its lettered options, and every accepted answer.

    Args:
        style: How the file names an option, for an answer that could be read both ways.
    """
    for name in ("question", "answer", "extra_answers", "options", *option_columns(row)):
        _check_backslashes(row.get(name), name)
    question = fields.text(row, "question")
    answers = _answers(row)
    options = _lettered(row)
    if not options:
        return question, fields.as_answers(answers)
    letters = dict.fromkeys(_letter_of(answer, options, style) for answer in answers)
    return join_options(question, list(options.values())), tuple(map(boxed, letters))


def answer_style(rows: Iterable[Mapping[str, Any]]) -> AnswerStyle | None:
    """Return how these rows name their right options, if enough show it and all of those agree."""
    styles: list[AnswerStyle] = []
    for row in rows:
        with suppress(InputError):
            options = _lettered(row)
            for answer in _answers(row)[:1]:
                by_letter, by_text = _readings(answer, options)
                if bool(by_letter) != bool(by_text):
                    styles.append("letter" if by_letter else "text")
    is_clear = len(styles) >= _MIN_ROWS_TO_SHOW_A_STYLE and len(set(styles)) == 1
    return styles[0] if is_clear else None


def option_columns(row: Mapping[str, Any]) -> list[str]:
    """Return the fields that hold one option each, in order: A, option_a, option_0 or option_1 on.

    Fields named by bare letters could hold anything, so they count only if the answer is one.
    """
    found = [match for match in map(_OPTION_COLUMN.fullmatch, row) if match]
    named = {match[2]: match[0] for match in found if match[1]}
    if len(named) > 1:
        return _in_order(named)
    letters = ascii_uppercase.lower()
    count = next((n for n, letter in enumerate(letters) if letter not in row), len(letters))
    gold = row.get("answer")
    if isinstance(gold, list) and gold:
        gold = gold[0]
    letter = _LETTER_ANSWER.fullmatch(gold.strip()) if isinstance(gold, str) else None
    if count < 2 or not letter:
        return []
    # A column two letters on, as in A, B, D, is an option after a lost one.
    if letters[count + 1 : count + 2] in row:
        _in_order({key: key for key in (*letters[:count], letters[count + 1])})
    return list(letters[:count]) if letter[1].lower() in letters[:count] else []


def read_options(row: Mapping[str, Any]) -> list[str]:
    """Return the options to add to the question. Columns that it already spells out add none."""
    given = row.get("options")
    question = fields.text(row, "question")
    if isinstance(given, Mapping):
        row = {str(key).lower(): value for key, value in given.items()}
        names = sorted(row)
        if names != list(ascii_uppercase.lower()[: len(row)]):
            raise InputError(
                f"options has the keys {', '.join(row):.60}. "
                "Give a list, or the keys A, B, C and so on."
            )
    elif fields.is_absent(given):
        names = option_columns(row)
    elif isinstance(given, str) and not is_bracketed(given):
        return [fields.as_text(option, "options") for option in parse_options(given)]
    else:
        return fields.texts(row, "options")
    options = [fields.text(row, name) for name in names]
    while options and not options[-1]:
        options.pop()
    if "" in options:
        letter = ascii_uppercase[options.index("")]
        raise InputError(f"option {letter} is empty, but a later one is not. Fill it in.")
    return [] if _spells_out(question, options) else options


def without_listed_options(row: Mapping[str, Any]) -> str:
    """Return a row's question without the lines, if it has them, that list all of its options."""
    question = fields.text(row, "question")
    if fields.is_absent(row.get("options")):
        return question
    options = [f"{letter}. {text}" for letter, text in _lettered(row).items()]
    lines = question.split("\n")
    alike = [re.sub(r"^\(?([A-Z])[.):]\s*", r"\1. ", line.strip()) for line in lines]
    for start in range(len(lines)):
        end = start + len(options)
        if alike[start:end] == options:
            return "\n".join([*lines[:start], *lines[end:]]).strip() or question
    return question


def _spells_out(question: str, options: Sequence[str]) -> bool:
    return all(
        re.search(rf"(?i)\b{letter}\W+{re.escape(text)}", question)
        for letter, text in zip(ascii_uppercase, options, strict=False)
    )


def _refuse_unread_options(row: Mapping[str, Any]) -> None:
    """Raise if a row seems to have options, and its question would be asked without them."""
    question = fields.text(row, "question")
    if fields.items(row, "choices"):
        raise InputError(
            "it has choices, which is not read. "
            "Call that field options, or put ,options=choices after the file's name."
        )
    for name in filter(_OTHER_NAME.fullmatch, row):
        listed = _listed_texts(row, name) if name != "options" else []
        if len(listed) > 1 and not _spells_out(question, listed):
            raise InputError(
                f"it has {name}, which is not read. Call that field options, or else _{name}. "
                f"Putting ,options={name} after the file's name does the first."
            )
    names = takewhile(lambda name: not fields.is_absent(row.get(name)), ascii_uppercase.lower())
    texts = [str(row[name]).strip() for name in names]
    if len(texts) > 1 and not _spells_out(question, texts):
        answers = _answers(row)
        words = [text for text in texts if isinstance(_as_number(text), str)]  # not a=3, b=4
        if not answers or answers[0] in words:
            raise InputError(
                "its fields A and B may or may not be options, as the answer is no letter. "
                "Rename them option_a and so on, or else _a and so on."
            )


def _listed_texts(row: Mapping[str, Any], name: str) -> list[str]:
    try:
        return fields.texts(row, name)
    except InputError:
        return []


def _in_order(columns: Mapping[str, str]) -> list[str]:
    """Return columns in the order of their keys, which count up from a, 0 or 1 with no gap."""
    if all(key.isdigit() for key in columns):
        first = 0 if "0" in columns or "00" in columns else 1
        by_place = {int(key) - first: name for key, name in columns.items()}
    else:
        by_place = {ord(key[0]) - ord("a"): name for key, name in columns.items()}
    if sorted(by_place) != list(range(min(len(columns), len(ascii_uppercase)))):
        raise InputError(
            f"the options are in the columns {', '.join(columns.values()):.120}, which do not "
            "count up from the first without a gap. Rename them option_a, option_b and so on."
        )
    return [name for _, name in sorted(by_place.items())]


def _check_backslashes(value: object, name: str) -> None:
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, str):
            refuse_lost_backslash(item, name)


def _answers(row: Mapping[str, Any]) -> list[str]:
    gold = row.get("answer")
    extra = row.get("extra_answers")
    if isinstance(gold, Cell):
        gold = quoted_list(gold) or gold  # as pandas writes a list, whereas [1, 2] is an interval
    if isinstance(extra, Cell) and fields.is_absent(extra):
        extra = None
    elif isinstance(extra, Cell) and not is_bracketed(extra):
        extra = split(extra)  # not at commas: "Paris, France" is one answer
    given = {"answer": gold if isinstance(gold, list) else [gold], "extra_answers": extra}
    return [
        fields.as_text(answer, name)
        for name in given
        for answer in fields.items(given, name)
        if not fields.is_blank(answer)
    ]


def _lettered(row: Mapping[str, Any]) -> dict[str, str]:
    options = read_options(row)
    if not options:
        _refuse_unread_options(row)
    elif not 2 <= len(options) <= len(ascii_uppercase):
        raise InputError(
            f'options has {len(options)} item(s). Give 2 to 26, as a list like ["cat", "dog"].'
        )
    lettered = dict(zip(ascii_uppercase, options, strict=False))
    if all(re.match(rf"\(?{letter}[.):]\s", text) for letter, text in lettered.items()):
        return {letter: text.split(maxsplit=1)[1] for letter, text in lettered.items()}
    return lettered


def _letter_of(answer: str, options: Mapping[str, str], style: AnswerStyle | None) -> str:
    by_letter, by_text = _readings(answer, options)
    readings = sorted({*by_letter, *by_text})
    if not readings:
        raise InputError(
            f"answer {answer!r:.60} is not among the options. Give a letter or an option's text."
        )
    if len(readings) > 1 and style == "letter" and by_letter:
        readings = by_letter
    elif len(readings) > 1 and style == "text":
        readings = by_text
    if len(readings) > 1:
        raise LetterOrTextError(
            f"answer {answer!r:.60} could mean {' or '.join(readings)}. "
            f"Write it like \\boxed{{{readings[0]}}}."
        )
    return readings[0]


def _readings(answer: str, options: Mapping[str, str]) -> tuple[list[str], list[str]]:
    """Return the options that an answer names by their letter, and those that it names by text."""
    bare = re.sub(r"^\\boxed\{(.*)\}$", r"\1", answer)
    letter = bare.strip("().").upper()
    if letter in options and bare != answer:
        return [letter], []
    by_letter = [
        key
        for key, text in options.items()
        if key == letter or bare in (f"{key}. {text}", f"{key}) {text}", f"({key}) {text}")
    ]
    # The strictest likeness that finds any option decides.
    for form in (str, str.casefold, _folded, _as_number):
        by_text = [key for key, text in options.items() if form(text) == form(bare)]
        if by_text:
            return by_letter, by_text
    return by_letter, []


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).translate(_STRAIGHT).casefold()


def _as_number(text: str) -> Decimal | str:
    """Return a plain number as its value, since pandas writes 3 as 3.0."""
    return Decimal(text) if re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", text) else text
