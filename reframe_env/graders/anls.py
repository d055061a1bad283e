"""Normalised Levenshtein similarity, which gives part of the credit to a slight misreading."""

from rapidfuzz.distance import Levenshtein

from reframe_env.graders import standard
from reframe_env.graders.choices import find_options
from reframe_env.graders.markup import plain
from reframe_env.rules.answers import extract_answer
from reframe_env.rules.sample import Sample

THRESHOLD = 0.5


def grade(prediction: str, sample: Sample) -> float:
    """Return the similarity to the nearest accepted answer, or 0 if that is not above a half."""
    if standard.is_too_long(prediction, sample):
        return 0.0
    options = find_options(sample.question)
    if any(standard.gold_letters(gold, options, sample.question) for gold in sample.answers):
        return standard.grade(prediction, sample)  # a choice cannot be nearly right
    said = plain(prediction).lower()
    best = 0.0
    for gold in sample.answers:
        wanted = plain(extract_answer(gold) or gold).lower()
        best = max(best, Levenshtein.normalized_similarity(said, wanted, score_cutoff=THRESHOLD))
    return best if best > THRESHOLD else 0.0
