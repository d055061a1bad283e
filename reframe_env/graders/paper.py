"""The paper's rules for matching an answer. Their quirks are kept, so that scores compare."""

import re
from decimal import Decimal
from itertools import product

from reframe_env.rules.answers import extract_answer
from reframe_env.rules.sample import Sample

_NUMBER_WORDS = (
    "ZERO ONE TWO THREE FOUR FIVE SIX SEVEN EIGHT NINE TEN ELEVEN TWELVE THIRTEEN FOURTEEN FIFTEEN "
    "SIXTEEN SEVENTEEN EIGHTEEN NINETEEN TWENTY"
)
_DIGITS_OF = {word: str(number) for number, word in enumerate(_NUMBER_WORDS.split())}
_ALIASES = ({"bike", "bicycle"}, {"cell phone", "mobile phone"})
_STATE_ALIASES = ({"nc", "north carolina"},)
_ASKS_FOR_STATE = re.compile(r"\b(?:what|which)\b[^?\n]{0,40}\b(?:state|province)\b", re.IGNORECASE)

_BOXED_LETTER = re.compile(r"\\boxed\s*\{\s*([A-Za-z])\s*\}")
_LETTER_FORMS = re.compile(
    r"([a-z])"
    r"|(?:\(\s*([a-z])\s*\)|\[\s*([a-z])\s*\]|([a-z])\s*[.):])(?:\s.*)?"
    r"|(?:option|choice)\s*+:?\s*+[(\[]?\s*+([a-z])\s*+[)\]]?\.?",
    re.IGNORECASE | re.DOTALL | re.ASCII,
)
_FIELD_LABELS = {
    kind: re.compile(pattern, re.IGNORECASE)
    for kind, pattern in {
        "invoice": r"invoice[\s_]*(?:id|number|no\.?|#)(?:\s*:|\s)",
        "tax": r"(?:tax\s*:\s*(?:vat|gst|sales[\s_]+tax)|tax|vat|gst)"
        r"\s*+(?:\(\s*[\d.]+\s*%\s*\))?\s*:",
        "subtotal": r"sub[\s_-]*total\s*:?",
        "total": r"total(?:[\s_]+amount)?\s*:?",
        "gross": r"gross[\s_]+amount\s*:?",
        "balance": r"(?:balance[\s_]+due|due[\s_]+amount)\s*:?",
    }.items()
}
_IDENTIFIER = re.compile(r"[A-Za-z0-9][A-Za-z0-9/._-]*")
_GENERIC_LABEL = re.compile(r"[A-Za-z][A-Za-z0-9 ()#./_%&-]{0,40}:(.*)", re.DOTALL)

_CURRENCY = r"US\$|[$€£]|USD|EUR|GBP|CAD|AUD|CHF|JPY|CNY|INR"
_CURRENCY_CODES = {"$": "USD", "US$": "USD", "€": "EUR", "£": "GBP"}
_DIGITS = r"(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?"
_AMOUNT = re.compile(
    rf"([+-]?)\s*+({_CURRENCY})?\s*+([+-]?)({_DIGITS})\s*+({_CURRENCY})?", re.IGNORECASE
)
_BARE_NUMBER = re.compile(rf"[+-]?{_DIGITS}")
_DRESSED_NUMBER = re.compile(
    rf"(US\$|[$£€¥])?\s*+([+-]?{_DIGITS})\s*+"
    r"(?:(?:thousand|million|billion|trillion)s?|(%|percent|°|\^\\circ|\^\{\\circ\}|degrees?))?",
    re.IGNORECASE,
)


def grade(prediction: str, sample: Sample) -> float:
    """Return 1 if the prediction matches any accepted answer, else 0."""
    return float(any(matches(prediction, gold, sample.question) for gold in sample.answers))


def matches(prediction: str, gold: str, question: str = "") -> bool:
    """Return whether a prediction equals `gold`. Only a gold like `\\boxed{B}` is an option."""
    option = _BOXED_LETTER.fullmatch(gold.strip())
    prediction = prediction.strip()
    gold = extract_answer(gold) or gold.strip()
    if not prediction or not gold:
        return False
    letter = _read_letter(prediction) if option else None
    if option and letter:
        return letter.upper() == option[1].upper()
    verdict = _special_verdict(prediction, gold, question)
    if verdict is not None:
        return verdict
    bare = _without_label(prediction), _without_label(gold)
    if bare != (prediction, gold) and _special_verdict(*bare, question):
        return True
    return any(
        _normalise(p) == _normalise(g) != "" or _same_number(p, g) or _same_number(g, p)
        for p, g in product({prediction, bare[0]}, {gold, bare[1]})
    )


def _read_letter(text: str) -> str | None:
    found = _LETTER_FORMS.fullmatch(re.sub(r"\\text\s*\{([^{}]*)\}", r"\1", text).strip())
    return next(filter(None, found.groups())) if found else None


def _unescape(text: str) -> str:
    return re.sub(r"\\([#$%&_{}])", r"\1", text).strip()


def _special_verdict(prediction: str, gold: str, question: str) -> bool | None:
    """Decide by the rules for aliases, invoice numbers and money. None if none of them applies."""
    prediction = _unescape(prediction)
    gold = _unescape(gold)
    if gold == "$":
        return prediction == gold
    for pair in _ALIASES + (_STATE_ALIASES if _ASKS_FOR_STATE.search(question) else ()):
        if " ".join(gold.lower().split()) in pair:
            return " ".join(prediction.lower().split()) in pair

    label, value = _split_field(prediction)
    gold_label, gold_value = _split_field(gold)
    label_agrees = label in (None, gold_label)
    if gold_label == "invoice":
        if not _IDENTIFIER.fullmatch(gold_value):
            return None
        return label_agrees and value.lower() == gold_value.lower()
    amount = _read_amount(value)
    gold_amount = _read_amount(gold_value)
    if gold_amount is None or not (gold_label or gold_amount[1]):
        return None
    if amount is None or not label_agrees:
        return False
    return amount[0] == gold_amount[0] and len({amount[1], gold_amount[1]} - {None}) <= 1


def _split_field(text: str) -> tuple[str | None, str]:
    for kind, pattern in _FIELD_LABELS.items():
        label = pattern.match(text)
        if label:
            return kind, text[label.end() :].strip()
    return None, text


def _read_amount(text: str) -> tuple[Decimal, str | None] | None:
    bracketed = text.startswith("(") and text.endswith(")")
    found = _AMOUNT.fullmatch(text[1:-1].strip() if bracketed else text)
    if not found:
        return None
    outer_sign, before, inner_sign, digits, after = found.groups()
    sign = outer_sign + inner_sign + "-" * bracketed
    currencies = {
        _CURRENCY_CODES.get(name.upper(), name.upper()) for name in (before, after) if name
    }
    if len(sign) > 1 or len(currencies) > 1:
        return None
    return Decimal(sign + digits.replace(",", "")), next(iter(currencies), None)


def _without_label(text: str) -> str:
    found = _GENERIC_LABEL.fullmatch(text)
    rest = found[1].strip() if found else ""
    return rest if rest and not rest.startswith("//") else text


def _normalise(text: str) -> str:
    text = "".join(_unescape(extract_answer(text) or text).split()).strip(".$,;").upper()
    return _DIGITS_OF.get(text, text)


def _same_number(bare: str, dressed: str) -> bool:
    bare = _unescape(bare)
    found = _DRESSED_NUMBER.fullmatch(_unescape(dressed))
    if not found or not _BARE_NUMBER.fullmatch(bare):
        return False
    currency, digits, mark = found.groups()
    return not (currency and mark) and digits.replace(",", "") == bare.replace(",", "")
