"""What holds of every shipped grader, on any text."""

from datetime import date
from decimal import Decimal

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from reframe_env import Sample
from reframe_env.graders import standard
from reframe_env.graders.registry import RULES

PIECES = [
    *"0123456789{}()[]$%*_`^\\/-+.,:;'\"~? \nAaBeKmx\ud800\u0130\u017f\u212a½²٣１十二万年月。",  # noqa: RUF001
    *(r"\text{", r"\frac", r"\boxed{", "{,}", "2018", "00", " million", "RM", "USD", " kg"),
    *("one ", "hundred", "twenty", " point ", "first", " half", "Mar", "Mon", " pm", " is ", "A. "),
]
texts = st.lists(st.sampled_from(PIECES), max_size=12).map("".join) | st.text(max_size=20)


def grade(prediction, gold):
    return standard.grade(prediction, Sample("q", "?", (gold,), ()))


@seed(0)
@settings(max_examples=60)
@given(texts, texts, texts, st.lists(texts, max_size=3))
def test_no_text_makes_a_grader_raise(prediction, gold, stem, options):
    lines = [f"{letter}. {text}" for letter, text in zip("ABC", options, strict=False)]
    sample = Sample("q", "\n".join([stem, *lines]), (gold, r"\boxed{B}")[: 1 + len(stem) % 2], ())
    for rule in RULES.values():
        assert 0 <= rule(prediction, sample) <= 1


@seed(0)
@settings(max_examples=60)
@given(st.decimals(-(10**9), 10**9, places=2), st.decimals(-(10**9), 10**9, places=2))
def test_amounts_match_exactly_when_they_are_equal(gold, other):
    for amount in (gold, other, -gold, gold * 10, gold + Decimal("0.01")):
        grouped = f"{amount:,.2f}"
        european = grouped.translate(str.maketrans(",.", ".,"))
        for said in (f"{amount.normalize():f}", f"RM {grouped}", f"{european} €"):
            assert grade(said, f"{gold:.2f}") == (amount == gold), said


@seed(0)
@settings(max_examples=60)
@given(*[st.dates(date(2000, 1, 1), date(2001, 12, 31))] * 2)
def test_dates_match_exactly_when_they_are_equal(gold, other):
    for day in (gold, other):
        for layout in ("%Y-%m-%d", "%d %b %Y", "%A, %B %d, %Y", "%d-%b-%y"):
            assert grade(day.strftime(layout), gold.isoformat()) == (day == gold)
    assert grade(gold.strftime("%d-%m-%y"), gold.strftime("%d/%m/%Y")) == 1


@pytest.mark.parametrize("name", ["standard", "numeric", "anls"])
@pytest.mark.parametrize("piece", ["9", "{", r"\text{", "$", "*a ", "one ", "(", "1,", "a: "])
def test_a_long_run_of_one_piece_is_simply_wrong(name, piece):
    assert RULES[name](piece * (2000 // len(piece)), Sample("q", "?", ("12.50",), ())) == 0
