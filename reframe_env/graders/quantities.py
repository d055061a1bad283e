"""Reading an answer that is one number, with its sign, magnitude, and currency or unit."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import product
from math import gcd

from reframe_env.graders.magnitudes import ASKS_FOR_AN_AMOUNT, read_scales
from reframe_env.graders.units import CURRENCIES, differ_by_case, unit_of

_MAX_CHARS = 200
_CURRENCY = "|".join(map(re.escape, sorted(CURRENCIES, key=len, reverse=True)))
_SIGN = r"[-+]|minus |negative |plus "
_QUANTITY = re.compile(
    rf"(?P<outer_sign>{_SIGN})? ?(?P<currency>{_CURRENCY})? ?(?P<second_mark>[$£€¥])? ?"
    rf"(?P<inner_sign>{_SIGN})? ?"
    r"(?:(?:(?P<whole>\d+)[ -])?(?P<above>\d+) ?/ ?(?P<below>\d+)"
    r"|(?P<digits>(?:\d+|[.,]\d+)(?:[.,']\d+| \d{3}(?!\d))*+)"
    r"(?:e(?P<exponent>[-+]?\d{1,3})| ?[x\xd7*·] ?10\^(?P<power>[-+]?\d{1,3}))?)"
    r"(?!\d)(?P<rest>.*)",
    re.IGNORECASE,
)
_UNIT = re.compile(
    r"(?:[^\W\d_]|[%°¢$£€¥₹₩₽₺฿₱₫₪₦₴'\"/. ]|(?<=[^\W\d_])(?:\^?[23](?!\d)|-(?=hour)))*"
)
_BRACKETED = re.compile(r"([^\d()]{0,4})\(([^()]+)\)([^\d()]{0,10})")
_TRAILING_MINUS = re.compile(r".*\d[.,]\d\d-")
_NO_CENTS = re.compile(r"(?<=\d)[.,/]-$")
_THREE_DECIMALS = re.compile(r"[1-9]\d{0,2}\.\d{3}")
_WITHOUT_DECIMALS = frozenset({"IDR", "VND"})
# Points are decimal unless the text shows otherwise: 1.234 is not 1234, and 1,234 is.
_SPELLINGS = (
    re.compile(r"(0?\d?|[1-9]\d*)(?:\.(\d+))?"),
    re.compile(r"([1-9]\d{0,2}(?:,\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3})(?:\.(\d+))?"),
    re.compile(r"([1-9]\d{0,2}(?:[ '.]\d{3})+)(?:[.,](\d+))?"),
    re.compile(r"(0?\d?|[1-9]\d*),(\d+)"),
)
_ASKS_IN = re.compile(r"(?:\bhow many|\bnumber of|\bin|\bwhat|\bwhich|\() ?(?=([^?,;()]{1,40}))")
_IMPLIED_UNITS = {
    "%": re.compile(r"%|\bper ?cent|\b(?:share|proportion|rate|margin)\b|百分"),
    "°": re.compile(r"°|\bangle|\bdegree|∠"),
    "th": re.compile(r"\b(?:floor|place|rank|position|century|grade|edition)\b"),
    "yr": re.compile(r"\bhow old|\bage\b"),
    "yr old": re.compile(r"\bhow old|\bage\b"),
    "pc": re.compile(r"\bhow many|\bquantity\b"),
    "个": re.compile("几|多少"),
}
_NEVER_UNITS = {"or", "and", "not", "no", "more", "les", "fewer", "than", "at", "to", "maybe"}


@dataclass(frozen=True, slots=True)
class Quantity:
    """One way to read an answer as a number.

    Attributes:
        unit: What follows the number, as written, unless that is a currency.
        currencies: Those that its mark may stand for. Empty if it has no mark.
        unreduced: Whether it is a fraction that is not in lowest terms.
        may_be_thousands: Whether it is written like 60.000, which in rupiah is sixty thousand.
        cue: What the question must have for this reading to hold.
    """

    value: Fraction
    unit: str = ""
    currencies: frozenset[str] = frozenset()
    unreduced: bool = False
    may_be_thousands: bool = False
    cue: re.Pattern[str] | None = None


def read_quantities(text: str) -> list[Quantity]:
    """Return each reading of a plain text as one number: "5M" may be millions, or a unit."""
    if len(text) > _MAX_CHARS:
        return []
    bracketed = _BRACKETED.fullmatch(text)
    if bracketed and re.search(r"\d", bracketed[2]):  # an accountant's minus
        text = "-" + "".join(bracketed.groups())
    elif _TRAILING_MINUS.fullmatch(text):  # a till's
        text = "-" + text[:-1]
    found = _QUANTITY.fullmatch(_NO_CENTS.sub("", text))
    value = _value(found) if found else None
    if not found or value is None:
        return []
    currencies = CURRENCIES.get((found["currency"] or "").lower(), frozenset())
    if found["second_mark"]:  # as in "USD $5"
        currencies &= CURRENCIES[found["second_mark"]]
        if not currencies:
            return []
    unreduced = bool(found["above"]) and gcd(int(found["above"]), int(found["below"])) > 1
    may_be_thousands = bool(_THREE_DECIMALS.fullmatch(found["digits"] or ""))
    quantities: list[Quantity] = []
    for factor, rest, cue in read_scales(found["rest"], is_money=bool(currencies)):
        number = Quantity(value * factor, "", currencies, unreduced, may_be_thousands, cue)
        quantities += _with_unit(number, rest.strip())
    return quantities


def pair_up(
    first: list[Quantity], second: list[Quantity], question: str
) -> Iterator[tuple[Quantity, Quantity]]:
    """Yield the pairs of two answers' readings that the question, and each other, allow."""
    question = question.lower()
    for one, other in product(first, second):
        if _holds(one, other, question) and _holds(other, one, question):
            currencies = one.currencies | other.currencies
            yield _counted_in(one, currencies), _counted_in(other, currencies)


def read_decimal(digits: str) -> Fraction | None:
    """Return the value of digits with their separators. An identifier such as 007 has none."""
    for spelling in _SPELLINGS:
        found = spelling.fullmatch(digits)
        if found:
            whole = re.sub(r"\D", "", found[1]) or "0"
            return Fraction(f"{whole}.{found[2] or 0}")
    return None


def same_quantity(first: Quantity, second: Quantity, question: str) -> bool:
    if first.unreduced and second.unreduced:  # 120/80 is not 150/100
        return False
    return first.value == second.value and same_measure(first, second, question)


def same_measure(first: Quantity, second: Quantity, question: str) -> bool:
    """Return whether two numbers count the same thing. One may omit the unit that is asked for."""
    if first.currencies and second.currencies and not first.currencies & second.currencies:
        return False
    if first.unit and second.unit:
        is_same = unit_of(first.unit) == unit_of(second.unit)
        return is_same and not differ_by_case(first.unit, second.unit)
    given, bare = (first, second) if first.unit else (second, first)
    if not given.unit:
        return True
    if bare.currencies:
        return given.unit.lower() in ("pound", "pounds") and "GBP" in bare.currencies
    return _is_asked_for(given.unit, question.lower())


def _holds(reading: Quantity, other: Quantity, question: str) -> bool:
    if reading.cue is ASKS_FOR_AN_AMOUNT and other.currencies:  # "5m" beside "$5m"
        return True
    return reading.cue is None or reading.cue.search(question) is not None


def _counted_in(number: Quantity, currencies: frozenset[str]) -> Quantity:
    if number.may_be_thousands and currencies & _WITHOUT_DECIMALS:
        return replace(number, value=number.value * 1000)
    return number


def _value(found: re.Match[str]) -> Fraction | None:
    signs = [sign.lower() for sign in (found["outer_sign"], found["inner_sign"]) if sign]
    if len(signs) > 1:
        return None
    if found["digits"]:
        value = read_decimal(found["digits"])
    elif int(found["below"]) and "0" not in (found["above"][0], found["below"][0]):
        value = int(found["whole"] or 0) + Fraction(int(found["above"]), int(found["below"]))
    else:
        value = None  # 03/18 is a date
    if value is None:
        return None
    value *= Fraction(10) ** int(found["exponent"] or found["power"] or 0)
    return -value if signs and signs[0] in ("-", "minus ", "negative ") else value


def _with_unit(number: Quantity, rest: str) -> Iterator[Quantity]:
    name = rest.lower()
    currencies = CURRENCIES.get(name) or CURRENCIES.get(name.removesuffix("s"))
    if currencies and number.currencies:
        if currencies & number.currencies:
            yield replace(number, currencies=currencies & number.currencies)
    elif currencies:
        yield replace(number, currencies=currencies)
    elif _UNIT.fullmatch(rest):
        yield replace(number, unit=rest)


def _is_asked_for(written: str, question: str) -> bool:
    """Return whether a question asks for this unit, as "How many cats" and "in cm" do."""
    unit = unit_of(written)
    if not unit or _NEVER_UNITS & set(unit.split()):
        return False
    if unit in _IMPLIED_UNITS and _IMPLIED_UNITS[unit].search(question):
        return True
    if not written.isascii() and written.isalpha():  # Chinese has no spaces
        return f"几{written}" in question or f"多少{written}" in question
    for phrase in _ASKS_IN.findall(question):
        words = phrase.split()
        # "How many red cars" asks for "red cars", and for "cars".
        starts = range(2) if unit.isalpha() and len(unit) > 2 else range(1)
        named = (" ".join(words[start : start + count]) for start in starts for count in (1, 2, 3))
        if unit in map(unit_of, named):
            return True
    return False
