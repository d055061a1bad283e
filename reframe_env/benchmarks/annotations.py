"""The benchmarks' tables.

Several embed gigabytes of pictures, so that column is read apart, a cell at a time.
"""

import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path, PurePosixPath
from typing import Any

from reframe_env.datasets import fields
from reframe_env.datasets.csv_table import CsvTable
from reframe_env.datasets.parquet_table import ParquetTable
from reframe_env.datasets.records import Rows
from reframe_env.datasets.tables import open_table
from reframe_env.errors import InputError, MediaError
from reframe_env.media.embedded import MAX_EMBEDDED_BYTES

_PICTURE_COLUMNS = ("image", "bytes")
_UNREAD_COLUMNS = (*_PICTURE_COLUMNS, "crop_image")
# In VLMEvalKit's tables, a shorter image cell is the index of the row that holds the picture.
_LONGEST_REFERENCE = 64


@dataclass(frozen=True, slots=True)
class CellAddress:
    """Where a row's embedded pictures are. `position` is the row's number, from 0."""

    path: Path
    position: int
    column: str


@dataclass(frozen=True, slots=True)
class Record:
    """A row of a table, within the download in `folder`.

    `cell` is None unless it embeds a picture.
    """

    folder: Path
    path: Path
    place: str
    position: int
    fields: Mapping[str, Any]
    cell: CellAddress | None

    def optional(self, name: str) -> str:
        return fields.text(self.fields, name)

    def text(self, *names: str) -> str:
        """Return the first of these fields that is filled in.

        Published rows have blanks, but all have the field.
        """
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
            number = float(text)
            if abs(number) < 1e12:
                return number
        except ValueError:
            pass
        raise InputError(f"{name} is {text!r:.60}, which is not a number. Download the file again.")

    def file(self, *names: str) -> str:
        """Return the path that these fields spell.

        A download cannot point at files outside itself.
        """
        path = PurePosixPath(*map(self.text, names))
        if path.is_absolute() or ".." in path.parts or "\0" in str(path):
            raise InputError(
                f"{names[-1]} is {str(path)!r:.80}, which is outside the download. "
                "Download it again."
            )
        return str(path)


def read_records(folder: Path, path: Path) -> Iterator[Record]:
    if path.suffix in (".parquet", ".tsv"):
        rows = _parquet_rows(path) if path.suffix == ".parquet" else _tsv_rows(path)
        for position, (row, cell) in enumerate(rows):
            yield Record(folder, path, f"{path}, row {position + 1}", position, row, cell)
    else:
        for position, (place, row) in enumerate(open_table(path)):
            cell = CellAddress(path, position, "image") if row.get("image") else None
            yield Record(folder, path, place, position, row, cell)


class CellReader:
    """Keeps each table open, so that reading forwards passes over a Parquet row group once."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._tables: dict[Path, Rows] = {}

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return CellReader, ()

    def read(self, cell: CellAddress) -> list[bytes | str]:
        """Return each picture's bytes or base64 text."""
        with self._lock:
            if cell.path not in self._tables:
                self._tables[cell.path] = _open(cell.path, cell.column)
            _, row = self._tables[cell.path][cell.position]
        pictures = _pictures(row.get(cell.column))
        if not pictures:
            raise MediaError(
                f"its {cell.column} in {cell.path} holds no picture. Download the file again."
            )
        return pictures


def _open(path: Path, column: str) -> Rows:
    if path.suffix == ".parquet":
        return Rows(ParquetTable(path, [column]))
    return Rows(_tsv_table(path)) if path.suffix == ".tsv" else open_table(path)


def _pictures(value: Any) -> list[Any]:
    """Return the pictures in a cell, or none unless all of them are there."""
    items = value if isinstance(value, list) else [value]
    pictures = [item.get("bytes") if isinstance(item, dict) else item for item in items]
    is_whole = all(picture and isinstance(picture, bytes | str) for picture in pictures)
    return pictures if is_whole else []


def _parquet_rows(path: Path) -> Iterator[tuple[dict[str, Any], CellAddress | None]]:
    names = ParquetTable(path).names
    column = next((name for name in _PICTURE_COLUMNS if name in names), None)
    empty = set(_empty_cells(ParquetTable(path, [column]), column)) if column else set()
    table = ParquetTable(path, [name for name in names if name not in _UNREAD_COLUMNS])
    for position, (_, row) in enumerate(table):
        yield row, CellAddress(path, position, column) if column and position not in empty else None


def _empty_cells(table: ParquetTable, column: str) -> Iterator[int]:
    """Yield the rows without a picture. Only a row group whose statistics count a null is read."""
    leaves = [n for n, leaf in enumerate(table.leaves) if leaf in (column, f"{column}.bytes")]
    for group, (start, stop) in enumerate(pairwise(table.starts)):
        statistics = (table.metadata.row_group(group).column(leaf).statistics for leaf in leaves)
        if any(found is not None and found.null_count for found in statistics):
            yield from (n for n in range(start, stop) if not _pictures(table[n][1][column]))


def _tsv_table(path: Path) -> CsvTable:
    try:
        return CsvTable(path, "utf-8", max_row_chars=MAX_EMBEDDED_BYTES)
    except OSError as error:
        raise InputError(f"Cannot read {path} ({error.strerror}). Download it again.") from None


def _tsv_rows(path: Path) -> list[tuple[dict[str, Any], CellAddress | None]]:
    rows = []
    cells = {}
    for position, (_, row) in enumerate(_tsv_table(path)):
        if isinstance(row, InputError):
            raise row
        holder = row.pop("image", "")
        if len(holder) > _LONGEST_REFERENCE:
            holder = row.get("index", "")
            cells[holder] = CellAddress(path, position, "image")
        rows.append((row, holder))
    return [(row, cells.get(holder)) for row, holder in rows]
