"""Reading the word or the letter that scales a number, which may be a unit instead.

Alone, "5m" is metres and "5M" is millions. A currency, a following word or the question can say
otherwise: "$5m", "5m users", or "5M" after "How long is it?".
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

_SPELLINGS = {
    12: "dozen",
    100: "hundred",
    10**3: "thousand|千|k",
    10**4: "万",
    10**5: "lakh",
    10**6: "million|百万|mln|mn|mm|m",
    10**7: "crore",
    10**8: "亿",
    10**9: "billion|bn|b",
    10**12: "trillion|tn|t",
}
_FACTORS = {word: factor for factor, words in _SPELLINGS.items() for word in words.split("|")}
_ALSO_UNITS = {"k", "m", "mm", "b", "t"}
# These need no currency to be magnitudes. A space before them counts. "300 K" is kelvin.
_SIZES = {"k", "K", "m", "M", " M", "B", " B", "T"}
_MAGNITUDE = re.compile(rf" ?({'|'.join(_FACTORS)})s?(?![a-z/^\d])", re.IGNORECASE | re.ASCII)

_LENGTH = (
    r"\b(?:how (?:long|tall|high|wide|deep|far)|length|height|width|depth|distance"
    r"|metres|meters|in m)\b"
)
_OTHER = r"\b(?:brand|company|name|model|size|written|says?|concentration|molarity)\b"
_AMOUNT = r"\b(?:how many|number of|population|revenue|sales|profit|cost|budget|worth|millions?)\b"
_ASKS_FOR_NO_AMOUNT = re.compile(f"{_LENGTH}|{_OTHER}")
ASKS_FOR_AN_AMOUNT = re.compile(rf"\A(?!.*{_LENGTH}).*{_AMOUNT}", re.DOTALL)
_IN = r"(?:\b(?:in|many) |\(|多少|几)(?:[$£€¥] ?|[a-z]{3} )?"  # "in", "in $" or "in USD"
_ASKS_IN = {
    factor: re.compile(rf"{_IN}{words.partition('|')[0]}s?(?![a-z])")
    for factor, words in _SPELLINGS.items()
}


class Scale(NamedTuple):
    """One way to read what follows a number.

    Attributes:
        factor: What the number is multiplied by.
        rest: What is left, which may be a unit or a currency.
        cue: What the question must have, in lower case, for this reading to hold.
    """

    factor: int
    rest: str
    cue: re.Pattern[str] | None = None


def read_scales(text: str, *, is_money: bool) -> Iterator[Scale]:
    """Yield each reading of the text after a number. `is_money` if a currency stood before it."""
    found = _MAGNITUDE.match(text)
    if not found:
        yield Scale(1, text)
        return
    factor = _FACTORS[found[1].lower()]
    rest = text[found.end() :]
    is_unit_too = found[1].lower() in _ALSO_UNITS
    if not (is_unit_too and is_money):  # a word may begin a unit too, as in 千克
        is_lone_capital = found[1] == "M" and not rest
        yield Scale(1, text, _ASKS_FOR_NO_AMOUNT if is_lone_capital else None)
    cue = None
    if is_unit_too and not is_money:
        if found[0] not in _SIZES:
            return
        if found[0] == "m" and not rest:
            cue = ASKS_FOR_AN_AMOUNT
    yield Scale(factor, rest, cue)
    yield Scale(1, rest, _ASKS_IN[factor])  # "5 million" is 5 after "in millions"
