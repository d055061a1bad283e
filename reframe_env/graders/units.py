"""The spellings of common units and currencies. No unit is converted into another."""

import re

# The first spelling stands for the others. A plural "s" is dropped before the look-up.
_SPELLINGS = """
%|percent|per cent|pct|percentage
°|degree|deg|度
°c|c|celsius|centigrade|摄氏度
°f|f|fahrenheit
th|st|nd|rd
mm|millimeter|millimetre|毫米
cm|centimeter|centimetre|厘米
m|meter|metre|米
km|kilometer|kilometre|公里|千米
μm|um|micron|micrometer|micrometre
nm|nanometer|nanometre
in|inch|inches|"
ft|foot|feet|'
yd|yard
mi|mile
mg|milligram|毫克
g|gram|gramme|克
kg|kilogram|kilo|千克|公斤
t|tonne
lb|pound
oz|ounce
ml|milliliter|millilitre|毫升
l|liter|litre|升
gal|gallon
ms|millisecond|msec
s|sec|second|秒
min|minute|分钟
h|hr|hour|小时
wk|week
yr|year
km/h|kph|kmh
mi/h|mph
v|volt
a|amp|ampere
w|watt
kw|kilowatt
kwh|kw h
hz|hertz
ω|ohm
n|newton
j|joule
cal|calorie
kcal|kilocalorie
pc|piece
px|pixel
¢|cent
"""
_UNITS = {
    spelling: line.partition("|")[0]
    for line in _SPELLINGS.split("\n")
    for spelling in line.split("|")
}
# Case tells these apart. A symbol in any other case, such as "mw" or "MM", may be either.
_NAMES_BY_SYMBOL = {
    "mW": "milliwatt",
    "MW": "megawatt",
    "mV": "millivolt",
    "MV": "megavolt",
    "mJ": "millijoule",
    "MJ": "megajoule",
    "mN": "millinewton",
    "MN": "meganewton",
    "mHz": "millihertz",
    "MHz": "megahertz",
    "mPa": "millipascal",
    "MPa": "megapascal",
    "mΩ": "milliohm",
    "MΩ": "megohm",
    "mWh": "",
    "MWh": "",
    "mm": "millimetre millimeter",
    "mM": "millimolar",
    "Kb": "kilobit kbit",
    "KB": "kilobyte",
    "Mb": "megabit mbit",
    "MB": "megabyte",
    "Gb": "gigabit gbit",
    "GB": "gigabyte",
    "Tb": "terabit tbit",
    "TB": "terabyte",
}
_SYMBOLS_BY_NAME = {
    name: symbol for symbol, names in _NAMES_BY_SYMBOL.items() for name in names.split()
}
_UNITS |= {name: symbol.lower() for name, symbol in _SYMBOLS_BY_NAME.items()}
_PER_SECOND = re.compile(r"(?<![a-z])([kmgt]b)ps\b", re.IGNORECASE)
_FIRST_OR_AFTER_A_NUMBER = re.compile(r"(?:^|\d ?)([^\W\d_]+)")
_POWERS = {"square": "^2", "sq": "^2", "squared": "^2", "cubic": "^3", "cubed": "^3"}
_WORD = re.compile(r"per cent\b|[^\W\d_]+|\d+|\S")

_DOLLARS = "USD CAD AUD NZD SGD HKD TWD MXN"
_CODES = (
    f"{_DOLLARS} EUR GBP JPY CNY INR MYR CHF KRW RUB BRL ZAR SEK NOK DKK PLN CZK HUF TRY THB IDR "
    "PHP VND AED SAR ILS PKR NGN UAH"
)
_MARKS = {
    "$|dollar": _DOLLARS,
    "us$|us dollar|u.s. dollar|美元": "USD",
    "c$|ca$": "CAD",
    "a$|au$": "AUD",
    "nz$": "NZD",
    "s$": "SGD",
    "hk$": "HKD",
    "nt$": "TWD",
    "r$": "BRL",
    "€|euro|欧元": "EUR",
    "£|pound sterling|pounds sterling": "GBP",
    "¥": "JPY CNY",
    "yen|円|日元": "JPY",
    "rmb|yuan|元": "CNY",
    "₹": "INR",
    "rs|rs.|rupee": "INR PKR",
    "rm|ringgit": "MYR",
    "₩|won|원": "KRW",
    "₽|ruble|rouble": "RUB",
    "rp|rp.|rupiah": "IDR",
    "kr|kr.": "SEK NOK DKK",
    "franc": "CHF",
    "zł": "PLN",
    "kč": "CZK",
    "₺": "TRY",
    "฿|baht": "THB",
    "₱": "PHP",
    "peso": "PHP MXN",
    "₫": "VND",
    "₪": "ILS",
    "₦": "NGN",
    "₴": "UAH",
}
CURRENCIES = {code.lower(): frozenset({code}) for code in _CODES.split()}
"""The currencies that each mark or word, in lower case, may stand for."""
CURRENCIES |= {
    mark: frozenset(codes.split()) for marks, codes in _MARKS.items() for mark in marks.split("|")
}


def unit_word(word: str) -> str:
    """Return the one spelling of a word in lower case, taken as a unit or a thing counted."""
    if word in _UNITS:
        return _UNITS[word]
    if len(word) > 2 and word.endswith("s"):
        word = word[:-1]
    return _UNITS.get(word, word)


def unit_of(text: str) -> str:
    """Return the one spelling of a whole unit, such as "m^2" for "square metres"."""
    text = _PER_SECOND.sub(r"\1/s", text).lower()
    words = [word for word in _WORD.findall(text) if word not in ".^-"]
    if len(words) > 1 and words[0] in _POWERS:
        words[:2] = words[1], words[0]
    spelled = []
    for word in words:
        if word.isdigit():
            spelled.append(f"^{word}")
        else:
            spelled.append("/" if word == "per" else _POWERS.get(word) or unit_word(word))
    unit = " ".join(spelled).replace("° °", "°").replace(" ^", "^").replace(" / ", "/")
    return _UNITS.get(unit, unit)


def differ_by_case(first: str, second: str) -> bool:
    """Return whether two texts have units that only case tells apart, as it does mW and MW."""
    ours = _cased_symbols(first)
    theirs = _cased_symbols(second)
    return any(one.lower() == other.lower() for one in ours - theirs for other in theirs - ours)


def _cased_symbols(text: str) -> set[str]:
    symbols = set()
    for word in _FIRST_OR_AFTER_A_NUMBER.findall(_PER_SECOND.sub(r"\1/s", text)):
        name = word.lower().removesuffix("s")
        if name in _SYMBOLS_BY_NAME:
            symbols.add(_SYMBOLS_BY_NAME[name])
        elif word in _NAMES_BY_SYMBOL:
            symbols.add(word)
        elif word == "kB":
            symbols.add("KB")
    return symbols
