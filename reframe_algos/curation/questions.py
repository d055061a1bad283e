"""Rotating a question's options, and comparing questions and answers however they are spelled."""

import unicodedata
from dataclasses import replace

from reframe_env import Sample
from reframe_env.graders import standard
from reframe_env.rules.answers import boxed, extract_answer
from reframe_env.rules.options import join_options, split_options


def rotate(sample: Sample, places: int) -> Sample:
    """Return the question with its options moved up, so that a favourite letter gains nothing."""
    stem, options = split_options(sample.question)
    letters = list(options)
    golds = [_gold(answer).upper() for answer in sample.answers]
    if not options or not set(golds) <= options.keys():
        return sample
    order = letters[places % len(letters) :] + letters[: places % len(letters)]
    answers = tuple(boxed(letters[order.index(gold)]) for gold in golds)
    return replace(
        sample, question=join_options(stem, [options[letter] for letter in order]), answers=answers
    )


def chosen(sample: Sample, prediction: str) -> str:
    """Return the text of the option that a prediction names, by letter or by text, or nothing."""
    _, options = split_options(sample.question)
    for letter, text in options.items():
        if standard.grade(prediction, replace(sample, answers=(boxed(letter),))):
            return text
    return ""


def gist(sample: Sample) -> list[str]:
    """Return a question and its answer, whatever their case, spacing and order of options."""
    stem, options = split_options(sample.question)
    return [plain(stem), plain_answer(sample), *sorted(map(plain, options.values()))]


def plain_answer(sample: Sample) -> str:
    """Return the gold answer in plain form, with an option as its text."""
    _, options = split_options(sample.question)
    gold = _gold(sample.answers[0])
    return plain(options.get(gold, gold))


def plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(" .?") or text


def _gold(answer: str) -> str:
    return extract_answer(answer) or answer
