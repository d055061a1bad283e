"""The default grader for a user's rows. It ignores how an answer is written, not what it says."""

import re

from reframe_env.graders.choices import Options, find_options, letters_named
from reframe_env.graders.reading import Reading, same_answer
from reframe_env.rules.answers import extract_answer
from reframe_env.rules.sample import Sample

_OPTION_LETTER = re.compile(r"\\boxed\s*\{\s*([A-Za-z])\s*\}")
# With the options in the picture, a gold such as "B" or "(B)" is all that shows a choice.
_LIKE_AN_OPTION = re.compile(r"\(?([A-H])\)?")
_SPARE_CHARS = 2000


def grade(prediction: str, sample: Sample) -> float:
    """Return 1 if the prediction says the same as any accepted answer, else 0."""
    if is_too_long(prediction, sample):
        return 0.0
    answer = Reading(prediction)
    options = find_options(sample.question)
    return float(any(_is_right(answer, gold, options, sample.question) for gold in sample.answers))


def is_too_long(prediction: str, sample: Sample) -> bool:
    """Return whether a prediction is far longer than any right answer, and not worth reading."""
    longest = max(map(len, (sample.question, *sample.answers)))
    return len(prediction) > _SPARE_CHARS + 10 * longest


def read_gold(written: str) -> Reading:
    return Reading(extract_answer(written) or written)


def gold_letters(written: str, options: Options, question: str) -> set[str]:
    """Return the option that a gold answer names. Empty if it is a free answer."""
    gold = read_gold(written)
    letter = _OPTION_LETTER.fullmatch(written.strip())
    if letter:
        return {letter[1].upper()}
    if options:
        return letters_named(gold, options, question)
    letter = _LIKE_AN_OPTION.fullmatch(gold.text)
    return {letter[1]} if letter else set()


def _is_right(answer: Reading, written: str, options: Options, question: str) -> bool:
    gold = read_gold(written)
    bare = answer.without_label(question)
    letters = gold_letters(written, options, question)
    if letters:
        if not letters <= options.keys():  # what looked like options was something else
            options = {}
        named = letters_named(answer, options, question) or letters_named(bare, options, question)
        return bool(named & letters)
    if gold.text.endswith("?") and not answer.text.endswith("?"):  # only in an answer is it a doubt
        gold = Reading(gold.text.rstrip("?"))
    # One side keeps its label, so that "x = 5" is not "y = 5".
    pairs = {
        (answer, gold),
        (bare, gold),
        (answer, gold.without_label(question, any_field=True)),
    }
    return any(same_answer(first, second, question) for first, second in pairs)
