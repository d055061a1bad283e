"""Reading an answer that is one number, with its sign, magnitude, and currency or unit."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from math import gcd

from reframe_env.graders.units import CURRENCIES, differ_by_case, unit_of

_MAX_CHARS = 200
_MAGNITUDES = {
    **dict.fromkeys(("k", "thousand", "千"), 10**3),
    **dict.fromkeys(("m", "mn", "mln", "million", "百万"), 10**6),
    **dict.fromkeys(("b", "bn", "billion"), 10**9),
    **dict.fromkeys(("tn", "trillion"), 10**12),
    "dozen": 12,
    "hundred": 100,
    "万": 10**4,
    "lakh": 10**5,
    "crore": 10**7,
    "亿": 10**8,
}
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
_MAGNITUDE = re.compile(rf" ?({'|'.join(_MAGNITUDES)})s?(?![a-z/^\d])", re.IGNORECASE | re.ASCII)
_UNIT = re.compile(r"(?:[^\W\d_]|[%°¢$£€¥₹₩₽₺฿₱₫₪₦₴'\"/. ]|(?<=[^\W\d_])\^?[23](?!\d))*")
_BRACKETED = re.compile(r"([^\d()]{0,4})\(([^()]+)\)([^\d()]{0,10})")
# Points are decimal unless the text shows otherwise: 1.234 is not 1234, and 1,234 is.
_SPELLINGS = (
    re.compile(r"(0?\d?|[1-9]\d*)(?:\.(\d+))?"),
    re.compile(r"([1-9]\d{0,2}(?:,\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3})(?:\.(\d+))?"),
    re.compile(r"([1-9]\d{0,2}(?:[ '.]\d{3})+)(?:[.,](\d+))?"),
    re.compile(r"(0?\d?|[1-9]\d*),(\d+)"),
)
_ASKS_IN = re.compile(r"(?:\bhow many|\bnumber of|\bin|\bwhat|\bwhich|\() ?(?=([^?,;()]{1,40}))")
_IMPLIED_UNITS = {
    "%": re.compile(r"%|\bper ?cent|百分"),
    "°": re.compile(r"°|\bangle|\bdegree|∠"),
    "th": re.compile(r"\b(?:floor|place|rank|position|century|grade|edition)\b"),
    "yr": re.compile(r"\bhow old|\bage\b"),
    "yr old": re.compile(r"\bhow old|\bage\b"),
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
    """

    value: Fraction
    unit: str = ""
    currencies: frozenset[str] = frozenset()
    unreduced: bool = False


def read_quantities(text: str) -> list[Quantity]:
    """Return each reading of a plain text as one number: "5M" may be millions, or a unit."""
    if len(text) > _MAX_CHARS:
        return []
    bracketed = _BRACKETED.fullmatch(text)
    if bracketed and re.search(r"\d", bracketed[2]):  # an accountant's minus
        text = "-" + "".join(bracketed.groups())
    found = _QUANTITY.fullmatch(text)
    value = _value(found) if found else None
    if not found or value is None:
        return []
    currencies = CURRENCIES.get((found["currency"] or "").lower(), frozenset())
    if found["second_mark"]:  # as in "USD $5"
        currencies &= CURRENCIES[found["second_mark"]]
        if not currencies:
            return []
    unreduced = bool(found["above"]) and gcd(int(found["above"]), int(found["below"])) > 1
    number = Quantity(value, "", currencies, unreduced)
    return [
        quantity
        for scaled, rest in _with_magnitude(number, found["rest"])
        for quantity in _with_unit(scaled, rest.strip())
    ]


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
    unit = given.unit.lower().removesuffix("s")
    if bare.currencies and unit not in _MAGNITUDES:
        return unit == "pound" and "GBP" in bare.currencies
    return _is_asked_for(given.unit, question.lower())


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


def _with_magnitude(number: Quantity, rest: str) -> Iterator[tuple[Quantity, str]]:
    """Yield the number with what follows it, and also scaled if that may be a magnitude."""
    yield number, rest
    found = _MAGNITUDE.match(rest)
    if not found:
        return
    # Without a currency, "5 m" is metres, "300 K" kelvin and "12B" a seat.
    letter = found[1] if len(found[1]) == 1 and found[1].isascii() else ""
    is_size = found[0] in ("k", "K", "M") or (found[0] == "B" and number.value.denominator > 1)
    if not letter or number.currencies or is_size:
        value = number.value * _MAGNITUDES[found[1].lower()]
        yield replace(number, value=value), rest[found.end() :]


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
