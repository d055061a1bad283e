"""Tables of rows: JSON Lines and Parquet, which are read lazily, and JSON and CSV, which are read whole."""

import codecs
import csv
import io
import json
import re
from array import array
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from typing import Any

from reframe_env.datasets.lazy import Lazy
from reframe_env.datasets.values import Cell
from reframe_env.errors import InputError
from reframe_env.files.text import (
    TypedFloat,
    UnknownEncodingError,
    decode,
    find_encoding,
    is_utf8,
    read_text,
    unicode_encoding,
)
from reframe_env.media.cache import ByteCache

MAX_WHOLE_FILE_BYTES = 2**30
MAX_ROW_BYTES = 2**26
_WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")
TABLE_SUFFIXES = (".jsonl", ".ndjson", ".json", ".parquet", ".csv", ".tsv", ".txt", *_WORKBOOKS)
_END_OF_FILE = "\uffff"  # not a character; it lands inside a cell if a quote is left open
_NAMED_ENCODING = ",encoding="
_NOT_IN_NAMES = str.maketrans("-()\ufeff", "    ")

Row = tuple[str, dict[str, Any]]  # where it is, for messages, and its fields


def open_table(path: Path, *, keep_bad_rows: bool = False) -> Sequence[Row]:
    """Return a file's rows. Its name may be followed by its encoding, as in `rows.csv,encoding=cp1251`.

    Args:
        keep_bad_rows: A malformed row of a file that is read whole raises when it is asked for, and not at once.
    """
    path, encoding = split_encoding(path)
    readers = {
        ".jsonl": _read_lines,
        ".ndjson": _read_lines,
        ".json": _read_json,
        ".parquet": lambda p, _: _Parquet(p),
    }
    reader: Any = (readers | dict.fromkeys((".csv", ".tsv", ".txt"), _read_csv)).get(
        path.suffix.lower()
    )
    if not path.is_file():
        raise InputError(f"{path} is not a file. Check the path.")
    if path.suffix.lower() in _WORKBOOKS:
        raise InputError(f"{path} is a workbook, which is not read. Save its sheet as CSV.")
    if reader is None:
        raise InputError(
            f"{path} is not a table that can be read. Give a .jsonl, .json, .csv, .tsv or .parquet file."
        )
    try:
        rows = reader(path, encoding)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from None
    except UnknownEncodingError as error:
        raise InputError(
            f"{error} Or name its encoding, like {path}{_NAMED_ENCODING}{error.likeliest}"
        ) from None
    return list(rows) if isinstance(rows, _Whole) and not keep_bad_rows else rows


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


def _field_name(header: object) -> str:
    return "_".join(str(header).lower().translate(_NOT_IN_NAMES).split())


def as_row(place: str, record: object) -> Row:
    if not isinstance(record, Mapping):
        raise InputError(
            f'{place} is not an object. Write a row as {{"question": ..., "image": ..., "answer": ...}}.'
        )
    fields = {_field_name(key): value for key, value in record.items()}
    if len(fields) < len(record):
        raise InputError(
            f"{place} has two fields whose names differ only in case or spacing. Remove one."
        )
    return place, fields


def name_answer(record: dict[str, Any], features: Mapping[str, Any]) -> dict[str, Any]:
    """Hugging Face stores a `ClassLabel` as a number, and keeps the names among the dataset's features."""
    names = (features.get("answer") or {}).get("names")
    label = record.get("answer")
    if not names or type(label) is not int:
        return record
    return record | {"answer": names[label] if 0 <= label < len(names) else None}


def _parse_json(text: str, place: str) -> Any:
    try:
        return json.loads(text, parse_float=TypedFloat)
    except json.JSONDecodeError as error:
        where = f"{place}, line {error.lineno}" if "\n" in text else place
        near = text[max(0, error.pos - 20) : error.pos + 20]
        raise InputError(
            f"{where} is not valid JSON near {near!r} ({error.msg}). JSON has double quotes, doubled backslashes, no "
            "comments and no comma after the last item."
        ) from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{place} is not valid JSON ({error}). Correct it there.") from None


class _Whole(Lazy[Row]):
    """The rows of a file that was read whole. A malformed one is held as its error."""

    def __init__(self, records: Sequence[tuple[str, object]]) -> None:
        self.records = records

    def __len__(self) -> int:
        return len(self.records)

    def _get(self, index: int) -> Row:
        place, record = self.records[index]
        if isinstance(record, InputError):
            raise record
        return as_row(place, record)


class _JsonLines(Lazy[Row]):
    """Holds two numbers a row: where its line starts, and the line's number."""

    def __init__(self, path: Path, encoding: str | None) -> None:
        self.path = path.absolute()
        self.offsets = array("q")
        self.line_numbers = array("I")
        with path.open("rb") as file:
            head = file.read(2**16)
        self.converted = None
        encoding = unicode_encoding(head) or encoding
        if "\n".encode(encoding or "ascii") != b"\n" or (b"\r" in head and b"\n" not in head):
            text = read_text(path, MAX_WHOLE_FILE_BYTES, encoding)
            self.converted = text.replace("\r\n", "\n").replace("\r", "\n").encode()
            encoding = "utf-8"
        with self._open() as file:
            offset = 0
            for number, line in enumerate(iter(lambda: file.readline(MAX_ROW_BYTES), b""), 1):
                if len(line) == MAX_ROW_BYTES:
                    raise InputError(
                        f"{path}, line {number} is over {MAX_ROW_BYTES >> 20} MB. Put one row on a line."
                    )
                if line.removeprefix(codecs.BOM_UTF8).strip():
                    self.offsets.append(offset)
                    self.line_numbers.append(number)
                offset += len(line)
            self.encoding = encoding or self._find_encoding(file)
        # Lines may have been appended by another program, and Western text is hardly ever UTF-8 by chance.
        self.may_be_mixed = not encoding and self.encoding == "cp1252"

    def _find_encoding(self, file: io.BufferedIOBase) -> str:
        """A few lines in an unknown encoding are bad rows, and leave the others readable."""
        file.seek(0)
        try:
            return find_encoding(file, self.path)
        except UnknownEncodingError:
            file.seek(0)
            if 20 * sum(not line.isascii() for line in file) > len(self):
                raise
            return "utf-8"

    def _open(self) -> io.BufferedIOBase:
        return self.path.open("rb") if self.converted is None else io.BytesIO(self.converted)

    def __len__(self) -> int:
        return len(self.offsets)

    def _get(self, index: int) -> Row:
        place = f"{self.path}, line {self.line_numbers[index]}"
        with self._open() as file:
            file.seek(self.offsets[index])
            line = file.readline()
        encoding = "utf-8" if self.may_be_mixed and is_utf8(line) else self.encoding
        return as_row(place, _parse_json(decode(line, place, encoding).rstrip(), place))


class _Parquet(Lazy[Row]):
    """Reads a row group at a time, and keeps the latest ones."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        with self._opened() as file:
            metadata = file.metadata
        self.features = _features(metadata.metadata or {})
        sizes = (metadata.row_group(group).num_rows for group in range(metadata.num_row_groups))
        self.starts = list(accumulate(sizes, initial=0))
        self.groups: ByteCache[int, Any] = ByteCache(MAX_WHOLE_FILE_BYTES)

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        from pyarrow import ArrowException, parquet  # slow to import, and only Parquet needs it

        try:
            with parquet.ParquetFile(self.path) as file:
                yield file
        except (ArrowException, OSError):
            raise InputError(
                f"{self.path} is not a whole Parquet file. Download or write it again."
            ) from None

    def __len__(self) -> int:
        return self.starts[-1]

    def _get(self, index: int) -> Row:
        group = bisect_right(self.starts, index) - 1
        if (table := self.groups.get(group)) is None:
            with self._opened() as file:
                table = file.read_row_group(group)
            # One that is larger than the cache is kept alone, or each of its rows would read it again.
            self.groups.put(group, table, min(table.nbytes, MAX_WHOLE_FILE_BYTES - 2**20))
        record = table.slice(index - self.starts[group], 1).to_pylist()[0]
        return as_row(f"{self.path}, row {index + 1}", name_answer(record, self.features))


def _features(metadata: Mapping[bytes, bytes]) -> dict[str, Any]:
    try:
        return {"answer": dict(json.loads(metadata[b"huggingface"])["info"]["features"]["answer"])}
    except (KeyError, TypeError, ValueError):
        return {}


def _read_lines(path: Path, encoding: str | None) -> Sequence[Row]:
    with path.open("rb") as file:
        is_array = re.match(
            rb"\[\s*\{", file.read(2**10).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xfe\xff \t\r\n")
        )
    return _read_json(path, encoding) if is_array else _JsonLines(path, encoding)


def _read_json(path: Path, encoding: str | None) -> Sequence[Row]:
    text = read_text(path, MAX_WHOLE_FILE_BYTES, encoding)
    if not text.lstrip().startswith("[") and text.strip().partition("\n")[0].rstrip().endswith("}"):
        return _JsonLines(path, encoding)
    records = _parse_json(text, str(path))
    records = records if isinstance(records, list) else [records]
    return _Whole([(f"{path}, row {number}", record) for number, record in enumerate(records, 1)])


def _read_csv(path: Path, encoding: str | None) -> Sequence[Row]:
    """Read the rows under the first line that has a `question` column, whichever delimiter shows it."""
    text = read_text(path, MAX_WHOLE_FILE_BYTES, encoding)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_WHOLE_FILE_BYTES + 2))
    for delimiter in ",;\t|":
        lines = csv.reader(
            io.StringIO(f"{text}\n{_END_OF_FILE}", newline=""),
            delimiter=delimiter,
            skipinitialspace=True,
        )
        header = next((cells for cells in lines if "question" in map(_field_name, cells)), None)
        if header is None:
            continue
        names = list(map(_field_name, header))
        if repeated := [name for name in names if name and names.count(name) > 1]:
            raise InputError(
                f"{path} has two columns called {repeated[0]!r}. Rename or remove one."
            )
        rows: list[tuple[str, object]] = []
        last_line = lines.line_num
        for cells in lines:
            place = f"{path}, line {last_line + 1}"
            last_line = lines.line_num
            filled = [cell for cell in cells if cell.strip()]
            if cells == [_END_OF_FILE] or not filled or cells == header or filled == ["```"]:
                continue
            fault = None
            if _END_OF_FILE in cells[-1]:
                fault = 'opens a quote that never closes. Close it, or write a quote in text as "".'
            elif any(cell.strip() for cell in cells[len(names) :]):
                fault = (
                    f"has more cells than the header. Put quotes around cells with {delimiter!r}."
                )
            record = {name: Cell(cell) for name, cell in zip(names, cells, strict=False) if name}
            rows.append((place, InputError(f"{place} {fault}") if fault else record))
        return _Whole(rows)
    raise InputError(
        f"{path} has no column called 'question'. Add a header line: question,image,answer."
    )
