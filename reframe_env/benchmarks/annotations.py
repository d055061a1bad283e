"""The benchmarks' tables. Several embed gigabytes of pictures, so that column is read apart, a cell at a time."""

import csv
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate, islice, pairwise
from pathlib import Path, PurePosixPath
from typing import Any

from reframe_env.datasets import fields
from reframe_env.datasets.tables import Row, open_table
from reframe_env.errors import InputError, MediaError
from reframe_env.files.text import decode
from reframe_env.media.embedded import MAX_EMBEDDED_BYTES

_PICTURE_COLUMNS = ("image", "bytes")
_UNREAD_COLUMNS = (*_PICTURE_COLUMNS, "crop_image")
_LONGEST_REFERENCE = 64  # in VLMEvalKit's tables, a shorter image cell is the index of the row that holds the picture


@dataclass(frozen=True, slots=True)
class Cell:
    """Where a row's embedded pictures are. `position` is the row's number from 0, or in a TSV file its first byte."""

    path: Path
    position: int
    column: str


@dataclass(frozen=True, slots=True)
class Record:
    """A row of a table, within the download in `folder`. `cell` is None unless it embeds a picture."""

    folder: Path
    path: Path
    place: str
    position: int
    fields: Mapping[str, Any]
    cell: Cell | None

    def optional(self, name: str) -> str:
        return fields.text(self.fields, name)

    def text(self, *names: str) -> str:
        """Return the first of these fields that is filled in. Published rows have blanks, but all have the field."""
        if any(name in self.fields for name in names):
            return next(filter(None, map(self.optional, names)), "")
        raise InputError(
            f"{' or '.join(names)} is missing. The row has: {', '.join(self.fields):.200}. "
            "Check that this is the benchmark's own file."
        )

    def texts(self, name: str) -> list[str]:
        return fields.texts(self.fields, name)

    def number(self, name: str) -> float:
        text = self.text(name)
        try:
            if abs(number := float(text)) < 1e12:
                return number
        except ValueError:
            pass
        raise InputError(f"{name} is {text!r:.60}, which is not a number. Download the file again.")

    def file(self, *names: str) -> str:
        """Return the path that these fields spell. A download cannot point at files outside itself."""
        path = PurePosixPath(*map(self.text, names))
        if path.is_absolute() or ".." in path.parts or "\0" in str(path):
            raise InputError(
                f"{names[-1]} is {str(path)!r:.80}, which is outside the download. Download it again."
            )
        return str(path)


def read_records(folder: Path, path: Path) -> Iterator[Record]:
    if path.suffix in (".parquet", ".tsv"):
        rows = _parquet_rows(path) if path.suffix == ".parquet" else _tsv_rows(path)
        for position, (row, cell) in enumerate(rows):
            yield Record(folder, path, f"{path}, row {position + 1}", position, row, cell)
    else:
        for position, (place, row) in enumerate(open_table(path)):
            cell = Cell(path, position, "image") if row.get("image") else None
            yield Record(folder, path, place, position, row, cell)


class CellReader:
    """Keeps its place in the last Parquet row group, so that reading forwards passes over each group once."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._tables: dict[Path, Sequence[Row]] = {}
        # the rows that `_values` has yet to yield
        self._path = Path()
        self._ahead = range(0)
        self._values: Iterator[Any] = iter(())

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return CellReader, ()

    def read(self, cell: Cell) -> list[bytes | str]:
        """Return each picture's bytes or base64 text."""
        with self._lock:
            pictures = _pictures(self._value(cell))
        if not pictures:
            raise MediaError(
                f"its {cell.column} in {cell.path} holds no picture. Download the file again."
            )
        return pictures

    def _value(self, cell: Cell) -> Any:
        if cell.path.suffix == ".tsv":
            return next(_tsv_lines(cell.path, cell.position))[1].get(cell.column)
        if cell.path.suffix != ".parquet":
            if cell.path not in self._tables:
                self._tables[cell.path] = open_table(cell.path)
            return self._tables[cell.path][cell.position][1].get(cell.column)
        # a read that fails leaves no place to go on from
        ahead = self._ahead
        self._ahead = range(0)
        if cell.path != self._path or cell.position not in ahead:
            with _parquet(cell.path) as file:
                groups = enumerate(_row_groups(file))
                group, ahead = next(
                    ((n, rows) for n, rows in groups if cell.position in rows), (0, range(0))
                )
            self._path = cell.path
            self._values = _column(cell.path, group, cell.column)
        value = next(islice(self._values, cell.position - ahead.start, None), None)
        self._ahead = range(cell.position + 1, ahead.stop)
        return None if value is None else value.as_py()


def _pictures(value: Any) -> list[Any]:
    """Return the pictures in a cell, or none unless all of them are there."""
    items = value if isinstance(value, list) else [value]
    pictures = [item.get("bytes") if isinstance(item, dict) else item for item in items]
    return (
        pictures
        if all(picture and isinstance(picture, bytes | str) for picture in pictures)
        else []
    )


@contextmanager
def _parquet(path: Path) -> Iterator[Any]:
    from pyarrow import ArrowException, parquet  # slow to import, and only Parquet needs it

    try:
        # With a buffer, a column is read a page at a time. Without, its whole row group is held as well.
        with parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            yield file
    except (ArrowException, OSError):
        raise InputError(f"{path} is not a whole Parquet file. Download it again.") from None


def _row_groups(file: Any) -> list[range]:
    sizes = (file.metadata.row_group(group).num_rows for group in range(file.num_row_groups))
    return [range(start, stop) for start, stop in pairwise(accumulate(sizes, initial=0))]


def _column(path: Path, group: int, column: str) -> Iterator[Any]:
    with _parquet(path) as file:
        for batch in file.iter_batches(1, [group], [column], use_threads=False):
            yield batch[0][0]


def _parquet_rows(path: Path) -> list[tuple[dict[str, Any], Cell | None]]:
    with _parquet(path) as file:
        names = file.schema_arrow.names
        rows = file.read([name for name in names if name not in _UNREAD_COLUMNS]).to_pylist()
        column = next((name for name in _PICTURE_COLUMNS if name in names), None)
        empty = set(_empty_cells(path, file, column)) if column else set()
    return [
        (row, Cell(path, n, column) if column and n not in empty else None)
        for n, row in enumerate(rows)
    ]


def _empty_cells(path: Path, file: Any, column: str) -> Iterator[int]:
    """Yield the rows without a picture. Only a row group whose statistics count a null is read."""
    leaves = [
        n
        for n in range(len(file.schema))
        if file.schema.column(n).path in (column, f"{column}.bytes")
    ]
    for group, rows in enumerate(_row_groups(file)):
        statistics = (file.metadata.row_group(group).column(leaf).statistics for leaf in leaves)
        if any(found is not None and found.null_count for found in statistics):
            values = zip(rows, _column(path, group, column), strict=True)
            yield from (position for position, value in values if not _pictures(value.as_py()))


def _tsv_lines(path: Path, start: int = 0) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield each row's first byte and its cells. They stay text, so an option that reads None or NA is kept."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_EMBEDDED_BYTES))
    try:
        with path.open("rb") as file:
            lines = iter(lambda: file.readline(MAX_EMBEDDED_BYTES), b"")
            rows = csv.reader((decode(line, path) for line in lines), delimiter="\t")
            header = next(rows, [])
            position = file.seek(start or file.tell())
            for cells in rows:
                if cells:
                    yield position, dict(zip(header, cells, strict=False))
                position = file.tell()
    except (OSError, csv.Error) as error:
        raise InputError(f"Cannot read {path} ({error}). Download it again.") from None


def _tsv_rows(path: Path) -> list[tuple[dict[str, Any], Cell | None]]:
    rows = []
    cells = {}
    for position, row in _tsv_lines(path):
        holder = row.pop("image", "")
        if len(holder) > _LONGEST_REFERENCE:
            holder = row.get("index", "")
            cells[holder] = Cell(path, position, "image")
        rows.append((row, holder))
    return [(row, cells.get(holder)) for row, holder in rows]
