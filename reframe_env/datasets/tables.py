"""Opening a table of rows, whatever its format."""

from pathlib import Path

from reframe_env.datasets.csv_table import CsvTable
from reframe_env.datasets.json_table import read_json
from reframe_env.datasets.layouts.columns import question_columns
from reframe_env.datasets.parquet_table import ParquetTable
from reframe_env.datasets.records import Rows
from reframe_env.datasets.table_name import (
    CSV_SUFFIXES,
    JSON_SUFFIXES,
    WORKBOOK_SUFFIXES,
    split_name,
)
from reframe_env.errors import InputError


def open_table(path: Path, *, keep_bad_rows: bool = False) -> Rows:
    """Return a file's rows as it has them. `split_name` says what may follow its name.

    Args:
        keep_bad_rows: A CSV file's malformed row raises when it is asked for, and not at once.
    """
    name = split_name(path)
    path = name.path
    suffix = path.suffix.lower()
    questions = question_columns(name.reading)
    try:
        if not path.is_file():
            raise InputError(f"{path} is not a file. Check the path.")
        if suffix in JSON_SUFFIXES:
            return Rows(read_json(path, name.encoding, questions))
        if suffix in CSV_SUFFIXES:
            return Rows(CsvTable(path, name.encoding, questions, keep_bad_rows=keep_bad_rows))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from None
    if suffix == ".parquet":
        return Rows(ParquetTable(path))
    if suffix in WORKBOOK_SUFFIXES:
        raise InputError(f"{path} is a workbook, which is not read. Save its sheet as CSV.")
    raise InputError(
        f"{path} is not a table that can be read. "
        "Give a .jsonl, .json, .csv, .tsv or .parquet file."
    )
