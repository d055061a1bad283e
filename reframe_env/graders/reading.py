"""An answer's text with all its readings, and whether two answers say the same thing."""

import re
from functools import cached_property

from reframe_env.graders import phrases
from reframe_env.graders.dates import Moment, read_moment, same_moment, same_season
from reframe_env.graders.markup import plain
from reframe_env.graders.number_words import with_digits
from reframe_env.graders.quantities import Quantity, pair_up, read_quantities, same_quantity
from reframe_env.graders.units import differ_by_case

_QUOTED = re.compile(r"\"([^\"]+)\"|'([^']+)'")
_BRACKETED = re.compile(r"\(([^()\[\]]+)\)|\[([^()\[\]]+)\]")
_LABELLED = re.compile(
    r"((?:[^\W\d_]|[ '#.]){1,100}?) ?(?::(?!//)|=| (?:is|are|was|were):? ) ?(.+)"
)
_NUMBERED = re.compile(
    r"(?:in )?(?:the )?(?:(?!no\b)([a-z]+) )?(?:no[.:]+ ?|number:? |# ?)?((?=\D*+\d)[\w/.-]++)",
    re.IGNORECASE,
)
_WHAT_IS_THE = r"\b(?:what|which)(?:'s| is| was)?(?: the)? "
_NOUN_ASKED_FOR = re.compile(rf"{_WHAT_IS_THE}([a-z]+)")
_ASKS_FOR_AN_IDENTIFIER = re.compile(
    rf"{_WHAT_IS_THE}(?:[a-z]+ )?(?:version|section|clause|code|id"
    r"|(?:part|serial|model|invoice|receipt|order|account|reference) (?:number|no\.?))"
    r"(?: number)?(?:\?|$| (?:is|was|of|on|in|for|does|has)\b)"
)
_ALWAYS_IN_A_LABEL = {
    *("the", "final", "correct", "my", "answer", "amount", "value"),
    *("it", "they", "there", "答案"),
}
_NEVER_IN_A_LABEL = {"or", "not", "no", "maybe", "neither", "if"}
_AS_NUMBERS = {"half": "1/2", "none": "0"}


class Reading:
    """One answer. Each reading is worked out when it is first needed.

    Attributes:
        text: The answer without its markup, its quotation marks and its full stop.
    """

    def __init__(self, written: str) -> None:
        text = _without_stop(plain(written))
        quoted = _QUOTED.fullmatch(text)
        self.text = _without_stop((quoted[1] or quoted[2]).strip()) if quoted else text

    @cached_property
    def quantities(self) -> list[Quantity]:
        return read_quantities(_AS_NUMBERS.get(self.text.lower(), self.in_digits))

    @cached_property
    def moment(self) -> Moment | None:
        return read_moment(self.in_digits)

    @cached_property
    def strict_form(self) -> str:
        return phrases.strict_form(self.text)

    @cached_property
    def loose_form(self) -> str:
        return phrases.loose_form(self.in_digits)

    @cached_property
    def unbracketed(self) -> "Reading | None":
        """What is inside "(cat)" or "[1, 2]". Round brackets make one number negative instead."""
        found = _BRACKETED.fullmatch(self.text)
        if not found or (found[1] and self.quantities and "," not in found[1]):
            return None
        return Reading(found[1] or found[2])

    @cached_property
    def in_digits(self) -> str:
        return with_digits(self.text)

    def without_label(self, question: str, *, any_field: bool = False) -> "Reading":
        """Return the value in "Total: 9.00" or "Gate 12", if the question has that label.

        Args:
            any_field: Also take any label off a number or a date.
        """
        numbered = _NUMBERED.fullmatch(self.text)
        if numbered and numbered[2] != self.text:
            nouns = set(_NOUN_ASKED_FOR.findall(question.lower())) - _NEVER_IN_A_LABEL
            if not numbered[1] or numbered[1].lower() in nouns:
                return Reading(numbered[2])
        found = _LABELLED.fullmatch(self.text)
        if not found:
            return self
        value = Reading(found[2])
        words = set(re.findall(r"[^\W\d_]+", found[1].casefold()))
        asked = set(re.findall(r"[^\W\d_]+", question.casefold()))
        if len(found[1]) == 1:  # "x = 5" has a label, but "A: cat" names an option
            return value if "=" in self.text and value.quantities else self
        is_field = any_field and ":" in self.text and bool(value.quantities or value.moment)
        is_asked = words <= (asked - _NEVER_IN_A_LABEL) | _ALWAYS_IN_A_LABEL
        return value if is_field or is_asked else self


def same_answer(first: Reading, second: Reading, question: str) -> bool:
    """Return whether two answers say the same thing. The question may supply a unit."""
    if _same(first, second, question):
        return True
    # Only one side may lose its brackets, since [0, 1] is not (0, 1).
    if first.unbracketed and not second.unbracketed:
        return _same(first.unbracketed, second, question)
    if second.unbracketed and not first.unbracketed:
        return _same(first, second.unbracketed, question)
    return False


def _same(first: Reading, second: Reading, question: str) -> bool:
    if first.text == second.text:
        return bool(first.text)
    if _are_told_apart(first, second, question):
        return False
    if first.moment and second.moment and same_moment(first.moment, second.moment):
        return True
    if same_season(first.text, second.text) or phrases.same_phone_number(first.text, second.text):
        return True
    pairs = list(pair_up(first.quantities, second.quantities, question))
    if any(same_quantity(one, other, question) for one, other in pairs):
        return True
    # As words, ",5" would pass for "5", and "5m" for "5M".
    if pairs and all(one.value != other.value for one, other in pairs):
        return False
    return first.strict_form == second.strict_form or first.loose_form == second.loose_form


def _are_told_apart(first: Reading, second: Reading, question: str) -> bool:
    """Return whether two answers differ in what is ignored elsewhere: case, a mark or a last 0."""
    if differ_by_case(first.in_digits, second.in_digits):
        return True
    if phrases.is_address(first.text) and phrases.is_address(second.text):
        return first.text.casefold() != second.text.casefold()
    if _ASKS_FOR_AN_IDENTIFIER.search(question.lower()):  # version 3.10 is not 3.1
        return re.findall(r"\d", first.in_digits) != re.findall(r"\d", second.in_digits)
    return False


def _without_stop(text: str) -> str:
    """Drop the marks that end a sentence. After a digit, "!" is a factorial."""
    bare = text.rstrip(".,; ")
    if not bare.rstrip("!")[-1:].isdigit():
        bare = bare.rstrip("! ")
    return bare or text
