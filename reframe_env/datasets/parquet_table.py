"""Parquet files, read a small batch at a time, however large their row groups are."""

import json
import os
import tempfile
import threading
import weakref
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import accumulate
from pathlib import Path
from typing import IO, Any

from reframe_env.datasets.lazy import Lazy
from reframe_env.datasets.records import Record, changed_file
from reframe_env.errors import InputError

_BATCH_BYTES = 2**20
_MAX_BATCH_ROWS = 64
# A row group can only be read from its start. Past these sizes that is too slow to do for each row.
_LARGE_GROUP_BYTES = 2**27
_LARGE_GROUP_ROWS = 4096
_SMALL_FILE_BYTES = 2**30

_BatchKey = tuple[int, int]  # the row group, and the batch's number within it


class ParquetTable(Lazy[Record]):
    """A Parquet file's records, of which memory holds one batch.

    Reading forwards passes over each row group once. Once rows are asked for out of order, as in
    training, the batches that have been decoded are kept in a temporary file.

    Args:
        columns: Read only these. A nested one is named like `image.path`.
    """

    def __init__(self, path: Path, columns: Sequence[str] | None = None) -> None:
        self.path = path.absolute()
        self.columns = columns
        with self._opened() as file:
            self.stamp = self._stamp()
            self.metadata = file.metadata
            self.names: list[str] = file.schema_arrow.names
        groups = map(self.metadata.row_group, range(self.metadata.num_row_groups))
        self.starts = list(accumulate((group.num_rows for group in groups), initial=0))
        self._answer_names = _answer_names(self.metadata.metadata or {})
        self._cursor = _Cursor()

    @property
    def leaves(self) -> list[str]:
        """The dotted names of the innermost columns."""
        schema = self.metadata.schema
        return [schema.column(number).path for number in range(len(schema))]

    def without_bytes(self) -> "ParquetTable":
        """Return the same rows without the media that they embed, which are slow to read."""
        leaves = [leaf for leaf in self.leaves if not leaf.endswith(".bytes")]
        return ParquetTable(self.path, leaves)

    def __len__(self) -> int:
        return self.starts[-1]

    def __iter__(self) -> Iterator[Record]:
        index = 0
        for group in range(self.metadata.num_row_groups):
            for batch in self._batches(group):
                for record in batch.to_pylist():
                    yield self._record(index, record)
                    index += 1

    def _get(self, index: int) -> Record:
        group = bisect_right(self.starts, index) - 1
        number, place = divmod(index - self.starts[group], self._batch_rows(group))
        if self._cursor.process != os.getpid():  # a forked child must not share its parent's files
            self._cursor = _Cursor()
        with self._cursor.lock:
            batch = self._batch((group, number))
        return self._record(index, batch.slice(place, 1).to_pylist()[0])

    def _record(self, index: int, fields: dict[str, Any]) -> Record:
        return f"{self.path}, row {index + 1}", name_answer(fields, self._answer_names)

    def _batch(self, key: _BatchKey) -> Any:
        cursor = self._cursor
        if key == cursor.key:
            return cursor.batch
        if key in cursor.kept:
            return cursor.read_kept(key)
        group, number = key
        cursor.is_out_of_order |= cursor.key is not None and key < cursor.key
        first = 0
        if cursor.key is not None and cursor.key[0] == group and cursor.key[1] < number:
            first = cursor.key[1] + 1
        else:
            cursor.batches = self._batches(group)
        cursor.key = None  # a read that fails leaves no place to go on from
        keeps = cursor.is_out_of_order and self._is_worth_keeping(group)
        for passed in range(first, number + 1):
            cursor.batch = next(cursor.batches)
            if keeps:
                cursor.keep((group, passed), cursor.batch)
        cursor.key = key
        return cursor.batch

    def _is_worth_keeping(self, group: int) -> bool:
        """Return false for a large file of small row groups, which is better read than copied."""
        about = self.metadata.row_group(group)
        is_large = about.total_byte_size > _LARGE_GROUP_BYTES or about.num_rows > _LARGE_GROUP_ROWS
        return is_large or self.stamp[0] < _SMALL_FILE_BYTES

    def _batch_rows(self, group: int) -> int:
        about = self.metadata.row_group(group)
        rows = _BATCH_BYTES * about.num_rows // max(1, about.total_byte_size)
        return max(1, min(rows, _MAX_BATCH_ROWS))

    def _batches(self, group: int) -> Iterator[Any]:
        self._refuse_change()
        with self._opened(self.metadata) as file:
            size = self._batch_rows(group)
            for batch in file.iter_batches(size, [group], self.columns, use_threads=False):
                self._refuse_change()
                yield batch

    def _stamp(self) -> tuple[int, int]:
        status = self.path.stat()
        return status.st_size, status.st_mtime_ns

    def _refuse_change(self) -> None:
        with suppress(OSError):
            if self._stamp() == self.stamp:
                return
        raise changed_file(self.path)

    @contextmanager
    def _opened(self, metadata: Any = None) -> Iterator[Any]:
        from pyarrow import ArrowException, parquet  # slow to import, and only Parquet needs it

        try:
            # With a buffer, a column is read a page at a time. Without, all of its row group is.
            with parquet.ParquetFile(
                self.path, metadata=metadata, buffer_size=_BATCH_BYTES, pre_buffer=False
            ) as file:
                yield file
        except (ArrowException, OSError):
            raise InputError(
                f"{self.path} is not a whole Parquet file. Download or write it again."
            ) from None


class _Cursor:
    """Where one process has got to in a file, and the batches that it has kept on disk."""

    def __init__(self) -> None:
        self.process = os.getpid()
        self.lock = threading.Lock()
        self.key: _BatchKey | None = None
        self.batch: Any = None
        self.batches: Iterator[Any] = iter(())
        self.is_out_of_order = False
        self.kept: dict[_BatchKey, tuple[int, int]] = {}  # each one's first byte and its length
        self._file: IO[bytes] | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Cursor, ()

    def keep(self, key: _BatchKey, batch: Any) -> None:
        if key in self.kept:
            return
        with suppress(OSError):  # without room for it, a batch is only decoded again
            if self._file is None:
                self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            data = _as_bytes(batch)
            start = self._file.seek(0, os.SEEK_END)
            if self._file.write(data) == len(data):
                self.kept[key] = start, len(data)

    def read_kept(self, key: _BatchKey) -> Any:
        from pyarrow import ipc

        assert self._file is not None
        start, length = self.kept[key]
        self._file.seek(start)
        return ipc.open_stream(self._file.read(length)).read_next_batch()


def _as_bytes(batch: Any) -> Any:
    from pyarrow import BufferOutputStream, ipc

    sink = BufferOutputStream()
    with ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return sink.getvalue()


def name_answer(fields: dict[str, Any], names: Sequence[str] | None) -> dict[str, Any]:
    """Return a row with its answer's name, where Hugging Face stored a `ClassLabel`'s number."""
    label = fields.get("answer")
    if not names or type(label) is not int:
        return fields
    return fields | {"answer": names[label] if 0 <= label < len(names) else None}


def _answer_names(metadata: Mapping[bytes, bytes]) -> list[str] | None:
    try:
        return list(json.loads(metadata[b"huggingface"])["info"]["features"]["answer"]["names"])
    except (KeyError, TypeError, ValueError):
        return None
