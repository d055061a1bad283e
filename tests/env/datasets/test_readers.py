"""The readers of CSV, JSON and Parquet, apart from what a row means."""

import csv
import json
import pickle
import random
import tempfile
import tracemalloc
from contextlib import suppress

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from reframe_env import InputError
from reframe_env.datasets.parquet_table import ParquetTable
from reframe_env.datasets.tables import open_table
from reframe_env.errors import StorageError

HEADER = "image,question,answer\n"


def numbered(count):
    return [{"question": f"Número {n},\nor not?", "answer": str(n)} for n in range(count)]


def write(path, rows, encoding="utf-8", end="\r\n"):
    if path.suffix == ".parquet":
        parquet.write_table(pa.Table.from_pylist(rows), path, row_group_size=700)
        return path
    with path.open("w", encoding=encoding, newline="") as file:
        if path.suffix == ".jsonl":
            file.writelines(json.dumps(row, ensure_ascii=False) + end for row in rows)
        else:
            delimiter = "\t" if path.suffix == ".tsv" else ","
            quoting = csv.QUOTE_ALL if end == "\r" else csv.QUOTE_MINIMAL
            writer = csv.DictWriter(
                file, list(rows[0]), delimiter=delimiter, lineterminator=end, quoting=quoting
            )
            writer.writeheader()
            writer.writerows(rows)
    return path


@pytest.fixture
def read(tmp_path):
    def read(text, name="rows.csv"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return [tuple(row.values()) for _, row in open_table(tmp_path / name)]

    return read


@pytest.mark.parametrize(
    ("name", "encoding", "end"),
    [
        ("a.csv", "utf-8-sig", "\r\n"),
        ("a.tsv", "utf-16", "\r\n"),
        ("a.csv", "utf-8", "\r"),
        ("a.jsonl", "utf-16", "\n"),
        ("a.parquet", "", ""),
    ],
)
def test_rows_are_the_same_in_any_order_and_in_another_process(tmp_path, name, encoding, end):
    rows = numbered(1500)
    table = open_table(write(tmp_path / name, rows, encoding, end))
    assert list(table.sound()) == rows
    order = random.Random(0).choices(range(len(rows)), k=100)
    for reader in (table, pickle.loads(pickle.dumps(table))):
        assert [reader[index][1] for index in order] == [rows[index] for index in order]


def test_a_csv_is_not_held_in_memory(tmp_path):
    path = write(tmp_path / "a.csv", [{"question": "x" * 400, "answer": "y"}] * 10_000)
    open_table(path)  # the libraries load their tables once
    tracemalloc.start()
    try:
        assert open_table(path)[9999][1]["answer"] == "y"
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < path.stat().st_size / 10


@pytest.mark.parametrize("has_room", [True, False])
def test_parquet_in_random_order_is_decoded_only_a_few_times(tmp_path, monkeypatch, has_room):
    table = ParquetTable(write(tmp_path / "a.parquet", numbered(700)))
    passes = []
    batches = ParquetTable._batches
    monkeypatch.setattr(ParquetTable, "_batches", lambda *args: passes.append(1) or batches(*args))
    if not has_room:
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    order = random.Random(0).choices(range(700), k=60)
    assert [int(table[index][1]["answer"]) for index in order] == order
    assert (len(passes) <= 2) == has_room


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet"])
def test_a_file_that_is_saved_again_is_not_read_as_a_mixture(tmp_path, name):
    rows = numbered(1500)
    table = open_table(write(tmp_path / name, rows))
    write(tmp_path / name, rows[::-1][:-1])
    with pytest.raises(StorageError, match="was changed or removed while"):
        table[800]


def test_appended_rows_do_no_harm(tmp_path):
    table = open_table(write(tmp_path / "a.jsonl", numbered(10)))
    write(tmp_path / "a.jsonl", numbered(20))
    assert list(table.sound()) == numbered(10)


@pytest.mark.parametrize(
    ("text", "question"),
    [
        (HEADER + 'a.png,"Exit" is where?,x\n', '"Exit" is where?'),
        (HEADER + 'a.png,"Yes, or no?" ,x\n', "Yes, or no?"),
        (HEADER + 'a.png,Is it 12" wide?,x\n', 'Is it 12" wide?'),
        (HEADER + "a.png,Where?,x,\n", "Where?"),
        ('"image","question","answer"\n"1","a.png","Say \\"hi\\", or?","x"\n', 'Say "hi", or?'),
        ('"image","question","answer"\n"1","a.png","Where?","x"\n', "Where?"),
        (HEADER + 'a.png,"Which?\nA, B, or C",x\n', "Which?\nA, B, or C"),
        ("sep=;\nimage;question;answer\na.png;Yes, or no?;x\n", "Yes, or no?"),
        ('image\tquestion\tanswer\na.png\t"Exit" is where?\tx\n', '"Exit" is where?'),
    ],
)
def test_a_csv_is_read_as_its_writer_meant_it(read, text, question):
    assert read(text) == [("a.png", question, "x")]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("a.png,Over 1,200?,\n", "line 3 has more cells"),
        ("a.png,In the photo, what is red?\n", "line 3 has its question cut at a comma"),
        ('a.png,What?,"Hello\nb.png,How wide?,12"\n', "line 3 opens a quote that takes in"),
        ('a.png,"Hello,x\nb.png,Is it 12",x\n', "line 3 opens a quote that takes in"),
        ('a.png,"Hello,x\nb.png,12" wide?,x\n', "line 3 has a quote that ends within a cell"),
    ],
)
def test_cells_that_may_have_shifted_are_refused(read, lines, message):
    text = HEADER + "a.png,Where?,x\n" + lines
    with pytest.raises(InputError, match=message):
        read(text)
    if "quote" in message:
        with pytest.raises(InputError, match=message):
            read(text.replace(",", "\t"), "rows.tsv")


@pytest.mark.parametrize("orient", ["records", "columns", "split", "table"])
def test_json_in_each_of_pandas_layouts(tmp_path, orient):
    pandas = pytest.importorskip("pandas")
    pandas.DataFrame(numbered(3)).to_json(tmp_path / "a.json", orient=orient)
    rows = open_table(tmp_path / "a.json").sound()
    assert [{key: row[key] for key in ("question", "answer")} for row in rows] == numbered(3)


CELLS = st.text('ab ,\t"\n\\?é', max_size=8).map(lambda text: f"x{text}")


@given(st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=4))
def test_what_the_csv_module_writes_is_read_back(tmp_path_factory, cells):
    rows = [{"question": question, "answer": answer} for question, answer in cells]
    path = write(tmp_path_factory.getbasetemp() / "round.csv", rows)
    assert list(open_table(path).sound()) == rows


@given(st.text('ab ,\t"\r\n\\{}[]:1\0', max_size=40), st.sampled_from(["csv", "jsonl", "json"]))
def test_any_text_gives_rows_or_a_message(tmp_path_factory, text, suffix):
    path = tmp_path_factory.getbasetemp() / f"any.{suffix}"
    path.write_text(HEADER + text if suffix == "csv" else text, newline="")
    with suppress(InputError):
        table = open_table(path, keep_bad_rows=True)
        assert len(list(table.records)) == len(table)
