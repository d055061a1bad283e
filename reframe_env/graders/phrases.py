"""Comparing answers as words, where they are not one number or one date."""

import re
from itertools import pairwise

from reframe_env.graders.quantities import read_decimal
from reframe_env.graders.units import unit_word

_WORD = r"[^\W\d_]++(?:'[^\W\d_]++)*+"
_DOTTED = r"\d++(?:\.\d++)*+|(?<![\w.])\.\d++"
_TOKEN = re.compile(rf"{_WORD}|{_DOTTED}|\S")
_GROUPED = r"[1-9]\d{0,2}(?:,\d{3}){1,9}(?:\.\d++)?(?!,?\d)"
_TOKEN_WITH_GROUPS = re.compile(rf"{_WORD}|(?<!\d,){_GROUPED}|{_DOTTED}|\S")
_FORMULA = re.compile(r"[=^*<>√\\]|\+ ?[\w(]|\d\(")
_SPOKEN_MARKS = str.maketrans({"&": " and ", "\N{MULTIPLICATION SIGN}": "*", "·": "*"})
_SILENT_MARKS = {",", ";", ".", "_"}
# These say something only next to a digit: 10:30, 5', 5!, 2(3).
_SILENT_AMONG_WORDS = {":", "'", '"', "!", "(", ")"}
_JOINING_HYPHEN = re.compile(
    r"(?<=[^\W\d_]{2})(?:-| - )(?=\w)|(?<=\w)(?:-| - )(?=[^\W\d_]{2})"
    r"|(?<=[A-Z])-(?=\d)|(?<=\d)-(?=[A-Z])"
)
_RANGE = re.compile(r"(?<=\d) to (?=\d)")
_FIRST_OF_TWO_PERCENTS = re.compile(r"%(?= ?(?:-|to) ?[\d.]+%)")
_TIMES = re.compile(r"(?<=\d) ?[xX] ?(?=\d)")
# A capital A within a phrase is a name, as in "vitamin A tablets".
_ARTICLE = re.compile(r"(?:^A|\ba|\b[Aa][Nn]|\b(?i:the)) (?!(?i:and|or|to|is)\b)(?=\w-?\w)")
_AND = re.compile(r"(?<=\w),? (?:and|&) (?=\w)", re.IGNORECASE)
_NUMBERED = {"version", "v", "section", "chapter", "figure", "fig", "table", "clause", "page"}
_SYNONYMS = {"bike": "bicycle", "grey": "gray", "colour": "color", "centre": "center"}
_WHOLE_SYNONYMS = {"true": "yes", "false": "no", "mobilephone": "cellphone"}
_ADDRESS = re.compile(r"\S+\.[A-Za-z]{2,4}(?:/\S*+)?")
_PHONE = re.compile(r"\+?\(?\d{1,4}\)?(?:[-. ]?\(?\d{2,4}\)?){2,5}")
_PHONE_DIGITS = range(9, 16)


def strict_form(text: str) -> str:
    """Return a plain text without its case, its spacing and the marks that say nothing."""
    return _joined(_tokens(text, _TOKEN))


def loose_form(text: str) -> str:
    """Also leave out articles, "and" and hyphens, and give numbers and units one spelling."""
    if not _FORMULA.search(text):
        text = _ARTICLE.sub("", _AND.sub(", ", text))
        text = _JOINING_HYPHEN.sub(" ", text)
    text = _FIRST_OF_TWO_PERCENTS.sub("", text)
    text = _TIMES.sub("*", _RANGE.sub("-", text))
    tokens = _tokens(text, _TOKEN_WITH_GROUPS)
    form = _joined([_respelled(token, before) for before, token in pairwise(["", *tokens])])
    return _WHOLE_SYNONYMS.get(form, form)


def is_address(text: str) -> bool:
    """Return whether a text looks like an email address, a web address or a file's name."""
    return " " not in text and _ADDRESS.fullmatch(text) is not None


def same_phone_number(first: str, second: str) -> bool:
    """Return whether two texts are one telephone number: (555) 010-4477 and 555.010.4477."""
    if not (_PHONE.fullmatch(first) and _PHONE.fullmatch(second)):
        return False
    one = re.findall(r"\d+", first)
    other = re.findall(r"\d+", second)
    if "".join(one) != "".join(other) or len("".join(one)) not in _PHONE_DIGITS:
        return False
    fewer, more = sorted((len(one), len(other)))
    return more >= 3 and (fewer == 1 or one == other)


def _tokens(text: str, pattern: re.Pattern[str]) -> list[str]:
    silent = _SILENT_MARKS
    has_digits = re.search(r"\d", text) is not None
    is_formula = _FORMULA.search(text) is not None
    if not has_digits and not is_formula and "-" not in text and "/" not in text:
        silent = silent | _SILENT_AMONG_WORDS
    tokens = pattern.findall(text.translate(_SPOKEN_MARKS).casefold())
    kept = [token.replace("'", "") or token for token in tokens if token not in silent]
    return kept or tokens


def _respelled(token: str, before: str) -> str:
    if token[-1].isdigit() and len(token) < 40 and before not in _NUMBERED:
        value = read_decimal(token)
        if value is not None:
            whole, _, decimals = token.replace(",", "").partition(".")
            return f"{int(whole or 0)}.{decimals}".rstrip("0").rstrip(".")
    if before[-1:].isdigit():
        token = unit_word(token)
    return _SYNONYMS.get(token, token)


def _joined(tokens: list[str]) -> str:
    """Spacing matters only between numbers: "ice cream" is "icecream", but "1 2" is not "12"."""
    return "".join(
        f" {token}" if before[-1:].isdigit() and token[-1].isdigit() else token
        for before, token in pairwise(["", *tokens])
    )
