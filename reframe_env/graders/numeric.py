"""A grader for numbers that are read off a chart or a scale, and so cannot be exact."""

from fractions import Fraction

from reframe_env.graders import standard
from reframe_env.graders.choices import find_options
from reframe_env.graders.quantities import Quantity, pair_up, same_measure
from reframe_env.graders.reading import Reading
from reframe_env.rules.sample import Sample

TOLERANCE = Fraction(5, 100)
_YEARS = range(1800, 2101)


def grade(prediction: str, sample: Sample) -> float:
    """Return 1 if `standard` does, or if the number is within 5% of an accepted one, else 0."""
    question = sample.question
    if standard.grade(prediction, sample):
        return 1.0
    if standard.is_too_long(prediction, sample):
        return 0.0
    options = find_options(question)
    said = Reading(prediction).without_label(question).quantities
    for written in sample.answers:
        gold = standard.read_gold(written).without_label(question, any_field=True)
        is_year = len(gold.text) == 4 and gold.text.isdecimal() and int(gold.text) in _YEARS
        if is_year or standard.gold_letters(written, options, question):
            continue
        pairs = pair_up(said, gold.quantities, question)
        if any(_is_near(one, other, question) for one, other in pairs):
            return 1.0
    return 0.0


def _is_near(said: Quantity, gold: Quantity, question: str) -> bool:
    is_close = abs(said.value - gold.value) <= TOLERANCE * abs(gold.value)
    return is_close and same_measure(said, gold, question)
