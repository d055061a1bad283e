"""Turning numbers that are written as English words, or in Chinese numerals, into digits."""

import re

_BELOW_TWENTY = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_ORDINAL_WORDS = (
    "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth thirteenth "
    "fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth twentieth"
)
_VALUES = {word: value for value, word in enumerate(_BELOW_TWENTY.split())}
_VALUES |= {word: 10 * tens for tens, word in enumerate(_TENS.split(), 2)}
_ORDINALS = {word: value for value, word in enumerate(_ORDINAL_WORDS.split(), 1)}
_ORDINALS["thirtieth"] = 30
_DENOMINATORS = {"half": 2, "third": 3, "quarter": 4, "fourth": 4, "fifth": 5, "eighth": 8}
_SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}

_DIGIT = "|".join(_BELOW_TWENTY.split()[:10])
_TEN = _TENS.replace(" ", "|")
_SMALL = rf"(?:(?:{_TEN})(?:[- ](?:{_DIGIT}))?|{_BELOW_TWENTY.replace(' ', '|')})\b"
_GROUP = rf"(?:(?:a|{_SMALL})[- ]hundred(?: (?:and )?{_SMALL})?|{_SMALL})"
_SCALED = rf"(?:a|{_GROUP}) (?:{'|'.join(_SCALES)})\b"
_WHOLE = rf"{_SCALED}(?:,? {_SCALED}){{0,3}}(?:,? (?:and )?{_GROUP})?|{_GROUP}"
_CARDINAL = re.compile(rf"\b({_WHOLE})(?: point((?: (?:{_DIGIT})){{1,20}}))?\b", re.I | re.A)
_COMPOUND_ORDINAL = re.compile(
    rf"\b({_TEN})[- ]({'|'.join(_ORDINAL_WORDS.split()[:9])})\b", re.I | re.A
)
# After a number or "per", "second" is a unit.
_ORDINAL = re.compile(rf"(?<!\d )(?<!per )\b(?:{'|'.join(_ORDINALS)})\b", re.I | re.A)
_FRACTION = re.compile(
    rf"(?:(?<=\d) and |(?<![\w.]))(a|[1-9])[- ]({'|'.join(_DENOMINATORS)})s?$", re.I | re.A
)

_HAN_DIGITS = {digit: value for value, digit in enumerate("零一二三四五六七八九")} | {"两": 2}
_HAN_PLACES = {"十": 10, "百": 100, "千": 1000}
_D = "[一二两三四五六七八九]"
# After 百 or 千 a last digit needs its 零: 二百五 is short for 250.
_HAN_NUMBER = re.compile(
    rf"(?:{_D}千)?零?(?:{_D}百)?零?(?:{_D}?十)?(?:(?<![百千]){_D})?(?![{''.join(_HAN_DIGITS)}十百千])"
)


def with_digits(text: str) -> str:
    """Return the text with digits for its number words: "twenty-first" becomes "21th"."""
    text = _COMPOUND_ORDINAL.sub(_compound_ordinal, text)
    text = _CARDINAL.sub(_cardinal, text)
    text = _FRACTION.sub(_fraction, text)
    text = _ORDINAL.sub(lambda found: f"{_ORDINALS[found[0].lower()]}th", text)
    han = _HAN_NUMBER.match(text)
    if han and han[0]:
        return f"{_han_value(han[0])}{text[han.end() :]}"
    return text


def _compound_ordinal(found: re.Match[str]) -> str:
    return f"{_VALUES[found[1].lower()] + _ORDINALS[found[2].lower()]}th"


def _cardinal(found: re.Match[str]) -> str:
    total = 0
    group = 0
    for word in re.findall("[a-z]+", found[1].lower()):
        if word in _SCALES:
            total += (group or 1) * _SCALES[word]
            group = 0
        elif word == "hundred":
            group = (group or 1) * 100
        else:
            group += _VALUES.get(word, 0)
    decimals = "".join(str(_VALUES[word]) for word in (found[2] or "").lower().split())
    return f"{total + group}.{decimals}" if decimals else str(total + group)


def _fraction(found: re.Match[str]) -> str:
    gap = " " if found[0].startswith(" ") else ""  # "2 and a half"
    numerator = found[1] if found[1].isdigit() else "1"
    return f"{gap}{numerator}/{_DENOMINATORS[found[2].lower()]}"


def _han_value(numerals: str) -> int:
    total = 0
    digit = 0
    for numeral in numerals:
        if numeral in _HAN_PLACES:
            total += (digit or 1) * _HAN_PLACES[numeral]
            digit = 0
        else:
            digit = _HAN_DIGITS[numeral]
    return total + digit
