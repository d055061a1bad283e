"""A table in any known layout, as rows of ours."""

from array import array
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from reframe_env.datasets.layouts.columns import MISSING, look_up, paths_in, renamed
from reframe_env.datasets.layouts.convert import ForeignRow, is_foreign
from reframe_env.datasets.layouts.media import refuse_two_places
from reframe_env.datasets.records import Record, Row, Rows, as_row
from reframe_env.datasets.table_name import Reading
from reframe_env.errors import InputError, StorageError, error_context

_ROWS_THAT_SHOW_THE_LAYOUT = 20


class QuestionRows(Rows):
    """One row for each question. A conversation of several exchanges gives several.

    Args:
        outline: The same records, without whatever is costly to read and holds no text.
    """

    def __init__(
        self,
        records: Sequence[Record],
        root: Path,
        reading: Reading,
        outline: Sequence[Record] | None = None,
    ) -> None:
        super().__init__(records)
        self.root = root
        self.reading = reading
        self.outline = records if outline is None else outline
        self._refuse_unknown_columns()
        self._starts = self._index()

    def __len__(self) -> int:
        return len(self.records) if self._starts is None else self._starts[-1]

    def __iter__(self) -> Iterator[Row]:
        for number, record in enumerate(self.records):
            for part in range(self._count_at(number)):
                yield self._convert(record, number, part)

    def _get(self, index: int) -> Row:
        number, part = self.locate(index)
        return self._convert(self.records[number], number, part)

    def locate(self, index: int) -> tuple[int, int]:
        """Return the record that holds a question, and which of its questions that is, from 0."""
        if self._starts is None:
            return index, 0
        number = bisect_right(self._starts, index) - 1
        return number, index - self._starts[number]

    def sound(self) -> Iterator[dict[str, Any]]:
        for number, record in enumerate(self.records):
            for part in range(self._count_at(number)):
                with suppress(InputError):
                    yield self._convert(record, number, part)[1]

    def media(self) -> Iterator[dict[str, Any]]:
        """Yield at least the fields of media of each sound record, perhaps without their bytes."""
        for row in Rows(self.outline).sound():
            with suppress(InputError):
                is_ours = not is_foreign(row, self.reading)
                yield row if is_ours else ForeignRow(row, self.reading).files(self.root)

    def _convert(self, record: Record, number: int, part: int) -> Row:
        place, row = as_row(*record)
        count = self._count_at(number)
        if count > 1:
            place += f", exchange {part + 1}"
        with error_context(place):
            if not is_foreign(row, self.reading):
                own = renamed(row, self.reading.columns)
                refuse_two_places(own)
                return place, own
            foreign = ForeignRow(row, self.reading)
            if foreign.count() != count:
                raise InputError(
                    "it holds several exchanges, but the first rows are no conversations. "
                    "Put it first, or in a file of its own."
                )
            return place, foreign.as_own(part, number + 1, self.root)

    def _count_at(self, number: int) -> int:
        return 1 if self._starts is None else self._starts[number + 1] - self._starts[number]

    def _index(self) -> "array[int] | None":
        """Return each record's first question. That takes a pass, so only conversations get one."""
        first = islice(self.outline, _ROWS_THAT_SHOW_THE_LAYOUT)
        if not any(row and row.turns and not row.answer_column for row in map(self._open, first)):
            return None
        starts = array("q", [0])
        for row in map(self._open, self.outline):
            count = 1
            with suppress(InputError):  # it is raised again when the row is asked for
                count = row.count() if row else 1
            starts.append(starts[-1] + count)
        return starts

    def _open(self, record: Record) -> ForeignRow | None:
        try:
            row = as_row(*record)[1]
            return ForeignRow(row, self.reading) if is_foreign(row, self.reading) else None
        except StorageError:
            raise
        except InputError:
            return None

    def _refuse_unknown_columns(self) -> None:
        """Some rows may lack a mapped column. If all do, it is a slip that would lose a field."""
        unseen = [path for source in self.reading.columns.values() for path in paths_in(source)]
        if not unseen:
            return
        names: dict[str, Any] = {}
        for row in Rows(self.records).sound():
            names = names or dict.fromkeys(row)
            unseen = [path for path in unseen if look_up(row, path) is MISSING]
            if not unseen:
                return
        if names:
            raise InputError(
                f"no row has the column {unseen[0]!r}. The first has: {', '.join(names):.200}."
            )
