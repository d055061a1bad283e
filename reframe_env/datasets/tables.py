"""Opening a table of rows, whatever its format."""

from pathlib import Path

from reframe_env.datasets.csv_table import CsvTable
from reframe_env.datasets.json_table import read_json
from reframe_env.datasets.parquet_table import ParquetTable
from reframe_env.datasets.records import Rows
from reframe_env.errors import InputError

_JSON = (".jsonl", ".ndjson", ".json")
_CSV = (".csv", ".tsv", ".txt")
_WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")
TABLE_SUFFIXES = (*_JSON, ".parquet", *_CSV, *_WORKBOOKS)
_NAMED_ENCODING = ",encoding="


def open_table(path: Path, *, keep_bad_rows: bool = False) -> Rows:
    """Return a file's rows. Its encoding may follow its name, as in `rows.csv,encoding=cp1251`.

    Args:
        keep_bad_rows: A CSV file's malformed row raises when it is asked for, and not at once.
    """
    path, encoding = split_encoding(path)
    suffix = path.suffix.lower()
    try:
        if not path.is_file():
            raise InputError(f"{path} is not a file. Check the path.")
        if suffix in _JSON:
            return Rows(read_json(path, encoding))
        if suffix in _CSV:
            return Rows(CsvTable(path, encoding, keep_bad_rows=keep_bad_rows))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from None
    if suffix == ".parquet":
        return Rows(ParquetTable(path))
    if suffix in _WORKBOOKS:
        raise InputError(f"{path} is a workbook, which is not read. Save its sheet as CSV.")
    raise InputError(
        f"{path} is not a table that can be read. "
        "Give a .jsonl, .json, .csv, .tsv or .parquet file."
    )


def split_encoding(path: Path) -> tuple[Path, str | None]:
    """Return the file that `path` means, and the encoding that follows its name if one does."""
    name, named, encoding = path.name.rpartition(_NAMED_ENCODING)
    if not named or not name or path.exists():
        return path, None
    try:
        "a".encode(encoding)  # unlike a look-up, this refuses codecs that are not for text
    except (LookupError, ValueError):
        raise InputError(
            f"{path}: there is no encoding {encoding!r}. Give one like cp1252, cp1251 or gbk."
        ) from None
    return path.with_name(name), encoding
