"""No text makes a parser of ours raise. `--hypothesis-profile=long` tries far more of them.

How their time grows is measured by perf/parsers.py.
"""

import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perf.parsers import GROUPS, ROWS, measure, read_row, rows, texts
from reframe_env import InputError, load_dataset


@pytest.mark.parametrize("group", GROUPS)
@given(data=st.data())
def test_no_text_makes_a_parser_raise(group, data):
    start = data.draw(texts(group, 8))
    repeated = data.draw(texts(group, 3)) * data.draw(st.sampled_from([1, 2, 70, 1100]))
    text = start + repeated + data.draw(texts(group, 8))
    for parse in GROUPS[group][1].values():
        parse(text)


@pytest.mark.parametrize(
    ("group", "text"),
    [
        ("layouts", "~a\0"),
        ("layouts", "a\n" * 3000),
        ("layouts", "[" * 600 + "]" * 600),
        ("layouts", "[{'answer': 0x" + "1" * 5000 + "}]"),
        ("settings", "!!bool a"),
        ("settings", "!!int "),
        ("settings", "%YAML 1.9\n---\na"),
        ("settings", "a." * 2000),
    ],
    ids=lambda value: ascii(value[:12]),
)
def test_text_that_once_made_a_parser_raise(group, text):
    for parse in GROUPS[group][1].values():
        parse(text)


@given(rows())
def test_any_json_in_a_row_is_read_or_refused(row):
    with suppress(InputError):
        assert all(sample.question for sample in read_row(row))


def test_the_rows_that_fuzzing_starts_from_are_sound():
    assert all(read_row(row)[0].question.endswith(("Why?", "B. b")) for row in ROWS)


def test_a_row_that_nests_too_deeply_costs_only_itself(tmp_path):
    deep = '{"prompt": "Why?", "images": ' + "[" * 600 + "]" * 600 + "}"
    (tmp_path / "rows.jsonl").write_text(f"{deep}\n{json.dumps(ROWS[0])}\n")
    samples = load_dataset(tmp_path / "rows.jsonl")
    with pytest.raises(InputError, match="line 1 nests lists or objects over 100 deep"):
        samples[0]
    assert samples.rows[1][1] == ROWS[0]


def test_the_benchmark_of_their_growth_runs():
    assert measure("answers", seconds=0, chars=10)["cases"] == 50
