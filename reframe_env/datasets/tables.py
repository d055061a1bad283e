"""Tables of rows: JSON Lines and Parquet, which are read lazily, and JSON and CSV, which are read whole."""

import codecs
import csv
import io
import json
from array import array
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from typing import Any, Self

from reframe_env.datasets.lazy import Lazy
from reframe_env.media.cache import ByteCache
from reframe_env.rules.errors import InputError
from reframe_env.text_files import decode, read_text

MAX_WHOLE_FILE_BYTES = 2**30
MAX_ROW_BYTES = 2**26
_END_OF_FILE = "\uffff"  # not a character; it lands inside a cell if a quote is left open

Row = tuple[str, dict[str, Any]]  # where it is, for messages, and its fields


class TypedFloat(float):
    """A JSON number that remembers its spelling, so that an answer of 1.10 is not graded as 1.1."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number

    def __str__(self) -> str:
        return str(self.text)


def open_table(path: Path) -> Sequence[Row]:
    readers = {".jsonl": _JsonLines, ".ndjson": _JsonLines, ".parquet": _Parquet, ".json": _read_json}
    reader: Any = (readers | dict.fromkeys((".csv", ".tsv"), _read_csv)).get(path.suffix.lower())
    if not path.is_file():
        raise InputError(f"{path} is not a file. Check the path.")
    if reader is None:
        raise InputError(f"{path} is not a table that can be read. Give a .jsonl, .json, .csv, .tsv or .parquet file.")
    try:
        return reader(path)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from None


def _field_name(header: object) -> str:
    return "_".join(str(header).lower().replace("-", " ").split())


def _as_row(place: str, record: object) -> Row:
    if not isinstance(record, dict):
        raise InputError(f'{place} is not an object. Write a row as {{"question": ..., "image": ..., "answer": ...}}.')
    fields = {_field_name(key): value for key, value in record.items()}
    if len(fields) < len(record):
        raise InputError(f"{place} has two fields whose names differ only in case or spacing. Remove one.")
    return place, fields


def _parse_json(text: str, place: str) -> Any:
    try:
        return json.loads(text, parse_float=TypedFloat)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{place} is not valid JSON ({error}). Correct it there.") from None


class _JsonLines(Lazy[Row]):
    """Holds two numbers a row: where its line starts, and the line's number."""

    def __init__(self, path: Path) -> None:
        self.path, self.offsets, self.line_numbers = path.absolute(), array("q"), array("I")
        with path.open("rb") as file:
            head = file.read(2**16)
        self.converted = None
        if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or (b"\r" in head and b"\n" not in head):
            self.converted = read_text(path, MAX_WHOLE_FILE_BYTES).replace("\r\n", "\n").replace("\r", "\n").encode()
        with self._open() as file:
            offset = 0
            for number, line in enumerate(iter(lambda: file.readline(MAX_ROW_BYTES), b""), 1):
                if len(line) == MAX_ROW_BYTES:
                    raise InputError(f"{path}, line {number} is over {MAX_ROW_BYTES >> 20} MB. Put one row on a line.")
                if line.removeprefix(codecs.BOM_UTF8).strip():
                    self.offsets.append(offset)
                    self.line_numbers.append(number)
                offset += len(line)

    def _open(self) -> io.BufferedIOBase:
        return self.path.open("rb") if self.converted is None else io.BytesIO(self.converted)

    def __len__(self) -> int:
        return len(self.offsets)

    def _get(self, index: int) -> Row:
        place = f"{self.path}, line {self.line_numbers[index]}"
        with self._open() as file:
            file.seek(self.offsets[index])
            return _as_row(place, _parse_json(decode(file.readline(), place).rstrip(), place))


class _Parquet(Lazy[Row]):
    """Reads a row group at a time, and keeps the latest ones."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        with self._opened() as file:
            metadata = file.metadata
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
            raise InputError(f"{self.path} is not a whole Parquet file. Download or write it again.") from None

    def __len__(self) -> int:
        return self.starts[-1]

    def _get(self, index: int) -> Row:
        group = bisect_right(self.starts, index) - 1
        if (table := self.groups.get(group)) is None:
            with self._opened() as file:
                table = file.read_row_group(group)
            self.groups.put(group, table, table.nbytes)
        return _as_row(f"{self.path}, row {index + 1}", table.slice(index - self.starts[group], 1).to_pylist()[0])


def _read_json(path: Path) -> Sequence[Row]:
    text = read_text(path, MAX_WHOLE_FILE_BYTES)
    if not text.lstrip().startswith("[") and text.strip().partition("\n")[0].rstrip().endswith("}"):
        return _JsonLines(path)
    records = _parse_json(text, str(path))
    records = records if isinstance(records, list) else [records]
    return [_as_row(f"{path}, row {number}", record) for number, record in enumerate(records, 1)]


def _read_csv(path: Path) -> list[Row]:
    """Read the rows under the first line that has a `question` column, whichever delimiter shows it."""
    text = read_text(path, MAX_WHOLE_FILE_BYTES)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_WHOLE_FILE_BYTES + 2))
    for delimiter in ",;\t|":
        lines = csv.reader(
            io.StringIO(f"{text}\n{_END_OF_FILE}", newline=""), delimiter=delimiter, skipinitialspace=True
        )
        header = next((cells for cells in lines if "question" in map(_field_name, cells)), None)
        if header is None:
            continue
        names = list(map(_field_name, header))
        if repeated := [name for name in names if name and names.count(name) > 1]:
            raise InputError(f"{path} has two columns called {repeated[0]!r}. Rename or remove one.")
        rows = []
        last_line = lines.line_num
        for cells in lines:
            place, last_line = f"{path}, line {last_line + 1}", lines.line_num
            if any(_END_OF_FILE in cell for cell in cells):
                if cells != [_END_OF_FILE]:
                    raise InputError(
                        f'{place} opens a quote that never closes. Close it, or write a quote in text as "".'
                    )
                break
            if any(cell.strip() for cell in cells[len(names) :]):
                raise InputError(f"{place} has more cells than the header. Put quotes around cells with {delimiter!r}.")
            if any(cell.strip() for cell in cells) and cells != header:
                rows.append((place, dict(zip(names, cells, strict=False))))
        return rows
    raise InputError(f"{path} has no column called 'question'. Add a header line: question,image,answer.")
