"""Cells and tables as people write them."""
# ruff: noqa: RUF001

import json
import pickle
import unicodedata

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from reframe_env import InputError, load_dataset
from reframe_env.datasets import fields
from reframe_env.datasets.tables import open_table
from tests.env.datasets.saved import (
    ROW,
    pixels,  # noqa: F401
    save,
)
from tests.helpers import noise, write_video

SPAN = "[start, end]"
BOX = "[x1, y1, x2, y2]"


@pytest.mark.parametrize(
    "columns",
    [
        {"A": "cat", "B": "dog", "answer": None},
        {"A": "cat", "B": "dog", "answer": "dog"},
        {"optoins": ["cat", "dog"]},
        {"candidates": ["cat", "dog"]},
    ],
)
def test_a_question_is_never_asked_without_what_seem_to_be_its_options(columns):
    with pytest.raises(InputError, match=r"option.*or else _"):
        load_dataset([ROW | columns])[0]
    spelled_out = "Which? A. cat B. dog"
    assert load_dataset([ROW | columns | {"question": spelled_out}])[0].question == spelled_out


@pytest.mark.parametrize(
    ("cell", "options"),
    [
        *(
            (cell, ["a cat", "a dog"])
            for cell in [
                "['a cat', 'a dog']",
                "['a cat' 'a dog']",
                "('a cat', 'a dog')",
                '["a cat", "a dog",]',
                "[“a cat”, “a dog”]",
                "[a cat, a dog]",
                '"a cat", "a dog"',
                "a cat; a dog;",
                "a cat | a dog",
                "a cat, a dog",
                "a cat\r\na dog",
                "A. a cat B. a dog",
                "(a) a cat, (b) a dog",
                "A) a cat\nB) a dog",
            ]
        ),
        ("""["it's", 'a "b"', '\\\\frac']""", ["it's", 'a "b"', "\\frac"]),
        ("[007, 1.10]", ["007", "1.10"]),
        ("1,5; 2,5", ["1,5", "2,5"]),
        ("1,000, 2,000", ["1,000", "2,000"]),
        ("Yes, it is; No, it isn't", ["Yes, it is", "No, it isn't"]),
        ("(1, 2), (3, 4)", ["(1, 2)", "(3, 4)"]),
        ("|x|; None", ["|x|", "None"]),
    ],
)
def test_options_in_a_cell(cell, options):
    assert (
        load_dataset(save([ROW | {"options": cell}]))[0]
        == load_dataset([ROW | {"options": options}])[0]
    )


@pytest.mark.parametrize(
    "names", ["A B C", "option_a option_b option_c", "Option1 Option2 Option3"]
)
def test_options_in_columns_of_their_own(names):
    columns = dict(zip(names.split(), ["cat", "007", ""], strict=True))
    listed = load_dataset([ROW | {"options": ["cat", "007"]}])[0]
    assert (
        load_dataset(save([ROW | columns]))[0]
        == load_dataset([ROW | columns | {"qid": "1"}])[0]
        == listed
    )
    assert (
        load_dataset(save([ROW | columns | {"question": listed.question}]))[0].question
        == listed.question
    )
    assert load_dataset([ROW | {"options": {"B": "007", "A": "cat"}}])[0] == listed


@pytest.mark.parametrize(
    ("layout", "cell", "numbers"),
    [
        *(
            (BOX, cell, [[40, 20, 60, 40]])
            for cell in ["40,20,60,40", "40 20 60 40", "(40; 20; 60; 40)", "[[40. 20. 60. 40.]]"]
        ),
        (
            BOX,
            "[array([40, 20, 60, 40], dtype=int32)\n array([1, 2, 3, 4])]",
            [[40, 20, 60, 40], [1, 2, 3, 4]],
        ),
        (BOX, "[[np.float64(40.5), np.int64(20), 60, 4e1]]", [[40.5, 20, 60, 40]]),
        (BOX, "40,20,60,40; 1,2,3,4", [[40, 20, 60, 40], [1, 2, 3, 4]]),
        (BOX, "40,5; 20; 60,25; 40", [[40.5, 20, 60.25, 40]]),
        (BOX, '[["40.5", "20", 60, 40]]', [[40.5, 20, 60, 40]]),
        (BOX, "N/A", []),
        *(
            (SPAN, cell, [[1.5, 2.5]])
            for cell in [
                "[1,5; 2,5]",
                "[[1,5, 2,5]]",
                "1,5-2,5",
                "1,5 2,5",
                "1.5 – 2.5",
                "1.5s to 2.5 s",
                "1.5;2.5",
            ]
        ),
        (SPAN, "[1,5]", [[1, 5]]),
        (SPAN, "1,5; 7", [[1.5, 7]]),
        (SPAN, "3,25; 8,5", [[3.25, 8.5]]),
        (SPAN, "1-2, 4-6", [[1, 2], [4, 6]]),
        (SPAN, "0:05 - 1:00:01,5", [[5, 3601.5]]),
    ],
)
def test_numbers_in_a_cell(layout, cell, numbers):
    assert fields.number_lists({"cell": cell}, "cell", layout) == numbers


@given(
    st.lists(
        st.lists(st.integers(0, 10**5).map(lambda n: n / 100), min_size=2, max_size=2).map(sorted),
        min_size=1,
    )
)
def test_spans_with_decimal_commas_are_never_misread(spans):
    bracketed = "; ".join(f"[{start:g}; {end:g}]" for start, end in spans).replace(".", ",")
    try:
        assert fields.number_lists({"cell": bracketed}, "cell", SPAN) == spans
    except InputError as error:
        assert str(spans)[:60] in str(error)


@given(
    st.text("[]()'\"“,;|.-: \n\\019eAB", max_size=14),
    st.sampled_from(["options", "boxes_px", "image", "spans_s"]),
)
def test_any_cell_gives_a_sample_or_a_message(cell, name):
    try:
        assert load_dataset([ROW | {name: cell}])[0].sources
    except InputError as error:
        assert str(error).startswith("data[0]: ")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"options": "Yes, it is, No, it isn't"}, "a comma may or may not end an item"),
        ({"options": "red, white, and blue"}, "a comma may or may not end an item"),
        ({"options": "1,000,2,000"}, "a comma may or may not end an item"),
        ({"options": "['it's', 'b']"}, "not a list that can be read"),
        ({"options": "A. plan B. x B. y"}, "options has B twice"),
        ({"A": "x", "B": "", "C": "z"}, "option B is empty"),
        ({"boxes_px": "1,200; 30; 1,500; 40"}, r"could mean \[\[1.2, .* or \[\[1200.0, "),
        ({"boxes_px": "40, 20, 60"}, "Give a list of"),
        ({"boxes_px": "[40, 20, 60, 40] and more"}, "Give a list of"),
        (
            {"image": "", "video": "a.mp4", "spans_s": "1,5; 2,5"},
            r"\[\[1.0, 5.0\], \[2.0, 5.0\]\] or \[\[1.5, 2.5\]\]",
        ),
        ({"answer": "\boxed{B}"}, "Double the backslash"),
    ],
)
def test_an_ambiguous_cell_names_its_row_and_its_cause(change, message, tmp_path):
    write_video(tmp_path / "a.mp4", 5)
    with pytest.raises(InputError, match=f"rows.csv, line 2: .*{message}"):
        load_dataset(save([ROW | change]))[0]


@pytest.mark.parametrize(
    "cell",
    [
        "pics/a.png; pics/new.png",
        "pics\\a.png, pics\\new.png",
        '["pics\\a.png", "pics\\new.png"]',
        "['pics\\\\a.png', 'pics\\\\new.png']",
        '"pics\\a.png"\n"pics\\new.png"',
    ],
)
def test_paths_in_a_cell(cell):
    extras = {
        "Boxes (px)": "1 1 9 9; 2 2 8 8",
        "box_images": "1.0, 2.0",
        "video": "NA",
        "extra_answers": "b; Bee, 2",
    }
    clean = {
        "boxes_px": [[1, 1, 9, 9], [2, 2, 8, 8]],
        "box_images": [1, 2],
        "extra_answers": ["b", "Bee, 2"],
    }
    expected = load_dataset([ROW | clean | {"image": ["pics/a.png", "pics/new.png"]}])[0]
    assert (
        load_dataset(save([ROW | extras | {"image": cell}], "rows.txt", "utf-16", "\t"))[0]
        == expected
    )


def test_a_name_is_found_however_its_accents_are_stored_and_is_not_cut(tmp_path):
    name = "café.1, b.png"
    noise(tmp_path / unicodedata.normalize("NFD", name), 8, 8)
    noise(tmp_path / "x.1, b.png", 8, 9)
    first, second = load_dataset([ROW | {"image": name}, ROW | {"image": "x.1, b.png"}])
    assert (first.sources[0].size, second.sources[0].size) == ((8, 8), (8, 9))


@pytest.mark.parametrize("layout", [{}, {"is_video": False}])
def test_a_question_stays_as_typed_and_an_answer_is_composed(layout):
    typed = "Cafe\u0301\xa0?"
    (sample,) = load_dataset(
        save([ROW | layout | {"id": typed, "question": typed, "answer": "Cafe\u0301"}])
    )
    assert (sample.id, sample.question, sample.answers) == (typed, typed, ("Caf\xe9",))


def test_an_answer_finds_the_option_that_looks_the_same_and_no_other():
    def letter(answer, *options):
        return load_dataset([ROW | {"answer": answer, "options": options}])[0].answers[0][-2]

    assert letter("l'e\u0301te\u0301 ?", "x", "L’été\xa0?") == "B"
    assert letter("x2", "x²", "X2") == letter("it's", "it’s", "It's") == "B"
    with pytest.raises(InputError, match="not among the options"):
        letter("102", "10²", "10³")


def test_a_string_is_one_extra_answer_wherever_a_list_could_be_written():
    rows = [ROW | {"extra_answers": "stop; then go"}]
    parquet.write_table(pa.Table.from_pylist(rows), "rows.parquet")
    for data in (rows, save(rows, "rows.jsonl"), save(rows, "rows.json"), "rows.parquet"):
        assert load_dataset(data)[0].answers == ("B", "stop; then go")
    assert pickle.loads(pickle.dumps(load_dataset(save(rows))))[0].answers == (
        "B",
        "stop",
        "then go",
    )


@pytest.mark.parametrize("layout", [{}, {"qid": "7"}])
@pytest.mark.parametrize(
    ("row", "others"),
    [
        ({"answer": "7"}, {"a": 3, "b": 4}),
        ({"answer": "4"}, {"a": 3, "b": 4}),
        ({"answer": "x"}, {"a": [1], "b": {"c": 2}}),
        ({"question": "Which? a - cat, b - dog"}, {"A": "cat", "B": "dog"}),
        ({}, {"images": 3}),
        ({}, {"images": "3", "image_2": False}),
        ({"image": None, "video": "pics"}, {"images": ["pics/a.png"]}),
    ],
)
def test_a_users_own_fields_change_no_sample(layout, row, others):
    assert load_dataset([ROW | layout | row | others])[0] == load_dataset([ROW | layout | row])[0]


def test_options_that_say_so_take_an_answer_in_words():
    for options in ({"option_a": "cat", "option_b": "dog"}, {"options": {"A": "cat", "B": "dog"}}):
        assert load_dataset([ROW | options | {"answer": "dog"}])[0].answers == ("\\boxed{B}",)
    with pytest.raises(InputError, match="options has the keys 1, 2"):
        load_dataset([ROW | {"options": {1: "cat", 2: "dog"}}])[0]


def test_a_json_list_of_paths_may_escape_in_capitals(tmp_path):
    noise(tmp_path / "é.png", 8, 9)
    assert load_dataset(save([ROW | {"image": '["\\u00E9.png"]'}]))[0].sources[0].size == (8, 9)


def test_an_array_in_a_jsonl_file_and_a_fenced_csv_are_read(tmp_path):
    (tmp_path / "a.jsonl").write_text(json.dumps([ROW], indent=1))
    (tmp_path / "a.csv").write_text(f"```csv\n{(tmp_path / save([ROW])).read_text()}```\n")
    (tmp_path / "b.jsonl").write_text(f"```jsonl\n{json.dumps(ROW)}\n```\n")
    assert list(load_dataset("b.jsonl")) == list(load_dataset([ROW]))
    assert list(load_dataset("a.jsonl")) == list(load_dataset("a.csv")) == list(load_dataset([ROW]))


def test_malformed_rows_can_be_kept_so_that_each_is_reported(tmp_path):
    (tmp_path / "a.csv").write_text("question,image\na,b,c\nd,e\n")
    rows = open_table(tmp_path / "a.csv", keep_bad_rows=True)
    assert rows[1][1] == {"question": "d", "image": "e"}
    with pytest.raises(InputError, match="line 2 has more cells"):
        rows[0]
