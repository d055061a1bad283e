"""No text makes a parser of ours raise. `--hypothesis-profile=long` tries far more of them.

How their time grows is measured by perf/parsers.py.
"""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perf.parsers import GROUPS, measure, texts


@pytest.mark.parametrize("group", GROUPS)
@given(data=st.data())
def test_no_text_makes_a_parser_raise(group, data):
    start = data.draw(texts(group, 8))
    repeated = data.draw(texts(group, 3)) * data.draw(st.sampled_from([1, 2, 70, 1100]))
    text = start + repeated + data.draw(texts(group, 8))
    for parse in GROUPS[group][1].values():
        parse(text)


def test_the_benchmark_of_their_growth_runs():
    assert measure("answers", seconds=0, chars=10)["cases"] == 50
