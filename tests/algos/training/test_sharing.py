from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from reframe_algos.training.batches import Batches
from reframe_algos.training.rows import TrainingRows
from reframe_algos.training.sharing import balance
from tests.helpers import IMAGES


def loads(tokens, ranks, size):
    totals = Counter()
    for question, rank in ranks.items():
        totals[rank] += tokens[question]
    return [totals[rank] for rank in range(size)]


@given(
    st.dictionaries(st.text(max_size=2), st.tuples(st.integers(0, 5000), st.integers(0, 99))),
    st.integers(1, 8),
)
def test_no_rank_is_busier_than_another_by_more_than_a_question(questions, size):
    tokens = {question: count for question, (count, _) in questions.items()}
    before = {question: rank % size for question, (_, rank) in questions.items()}
    after = balance(tokens, before, size)
    assert after.keys() == before.keys()
    found = loads(tokens, after, size)
    assert max(found) <= min(
        max(loads(tokens, before, size)), min(found) + max(tokens.values(), default=0)
    )


def test_questions_are_swapped_where_no_move_helps_and_otherwise_stay():
    tokens = {"a": 9, "b": 8, "c": 5, "d": 4}
    ranks = {"a": 0, "b": 0, "c": 1, "d": 1}
    even = balance(tokens, ranks, 2)
    assert loads(tokens, even, 2) == [13, 13]
    assert balance(tokens, even, 2) == even


def test_the_ranks_parts_make_up_each_batch_in_order():
    def rows(number, part):
        return Batches(TrainingRows(IMAGES[:10]), 7, 0, lambda row: 1, part).load(number).samples

    for number in range(3):
        assert [row for rank in range(3) for row in rows(number, (rank, 3))] == rows(number, (0, 1))
