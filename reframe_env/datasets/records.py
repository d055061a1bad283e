"""What every reader of a table returns, and the rows that are made of it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from reframe_env.datasets.lazy import Lazy
from reframe_env.datasets.values import MAX_DEPTH, is_too_deep
from reframe_env.errors import InputError, StorageError

# Each starts with its place, for messages. A record has what its file holds, or else the
# `InputError` that says why it is malformed. A row has fields under their plain names.
Record = tuple[str, Any]
Row = tuple[str, dict[str, Any]]

_NOT_IN_NAMES = str.maketrans("-()\ufeff", "    ")


class Rows(Lazy[Row]):
    """A table's rows. A malformed one raises when it is asked for, and spares the others."""

    def __init__(self, records: Sequence[Record]) -> None:
        self.records = records

    def __len__(self) -> int:
        return len(self.records)

    def __iter__(self) -> Iterator[Row]:
        return (as_row(*record) for record in self.records)

    def _get(self, index: int) -> Row:
        return as_row(*self.records[index])

    def sound(self) -> Iterator[dict[str, Any]]:
        """Yield the fields of every row that is not malformed, in one pass."""
        for record in self.records:
            with suppress(InputError):
                yield as_row(*record)[1]


def as_row(place: str, record: object) -> Row:
    if isinstance(record, InputError):
        raise InputError(str(record))
    if not isinstance(record, Mapping):
        raise InputError(
            f"{place} is not an object. "
            'Write a row as {"question": ..., "image": ..., "answer": ...}.'
        )
    fields = {field_name(key): value for key, value in record.items()}
    if len(fields) < len(record):
        raise InputError(
            f"{place} has two fields whose names differ only in case or spacing. Remove one."
        )
    if is_too_deep(fields):
        raise InputError(f"{place} nests lists or objects over {MAX_DEPTH} deep. Flatten them.")
    return place, fields


@lru_cache(maxsize=1024)
def field_name(header: object) -> str:
    """Return a header as a field's name: `Boxes (px)` is `boxes_px`."""
    return "_".join(str(header).lower().translate(_NOT_IN_NAMES).split())


def changed_file(path: Path) -> StorageError:
    return StorageError(
        f"{path} was changed or removed while it was being read, so its rows are no longer the "
        "ones that this command started with. Run the command again."
    )
