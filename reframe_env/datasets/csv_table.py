"""CSV and TSV as spreadsheets, R, pandas and editors write them."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from reframe_env.datasets.layouts.columns import proposed_map
from reframe_env.datasets.records import field_name
from reframe_env.datasets.table_name import Reading
from reframe_env.datasets.text_table import MAX_ROW_CHARS, Entry, Lines, TextTable
from reframe_env.datasets.values import Cell
from reframe_env.errors import InputError

_DELIMITERS = ",;\t|"
_MAX_LINES_TO_HEADER = 1000
_MAX_TITLE_LINES = 20
_FILE_NAME = re.compile(r"\w\.(?:jpe?g|png|webp|tiff?|bmp|gif|mp4|mov|mkv|webm|avi)\b", re.I)
_DOUBLE_IT = 'put quotes around that cell, and write each quote in it as "".'
_NEVER_CLOSES = f"opens a quote that never closes. Close it, or {_DOUBLE_IT}"
_STRAY_QUOTE = f"has a quote that ends within a cell. If it is text, {_DOUBLE_IT}"
_SWALLOWS = f"opens a quote that takes in the rows below it. If it is text, {_DOUBLE_IT}"


class CsvTable(TextTable):
    """The rows under the first line that has a column of questions, whichever delimiter shows it.

    Args:
        questions: What that column may be called, the likeliest name first.
        keep_bad_rows: A malformed row is an error when it is asked for, and not at once. It may
            have swallowed the rows after it, so only a caller that reports it should ask for this.
    """

    def __init__(
        self,
        path: Path,
        encoding: str | None,
        questions: Sequence[str] = ("question",),
        *,
        keep_bad_rows: bool = False,
        max_row_chars: int = MAX_ROW_CHARS,
    ) -> None:
        super().__init__(path, encoding, max_row_chars)
        self.delimiter, self.header, header_lines = self._find_header(questions)
        names = [field_name(name) for name in self.header]
        repeated = [name for name, count in Counter(names).items() if name and count > 1]
        if repeated:
            raise InputError(
                f"{path} has two columns called {repeated[0]!r}. Rename or remove one."
            )
        self._question = next(names.index(name) for name in questions if name in names)
        # Cells beyond the header are a shifted row's, unless every row has them in the same way.
        self._has_row_names = True
        self._ends_in_delimiter = True
        suspects: dict[tuple[int, bool], Entry] = {}
        with self._lines() as lines:
            for _ in range(header_lines):
                next(lines)
            for entry in self._index(lines):
                self._note_shape(entry)
                if not keep_bad_rows:
                    self._note_suspect(entry, suspects)
        for entry in sorted(suspects.values()):
            _, fields = self._record(entry)
            if isinstance(fields, InputError):
                raise fields

    def _find_header(self, questions: Sequence[str]) -> tuple[str, list[str], int]:
        headers: dict[str, tuple[str, list[str], int]] = {}
        widest: list[str] = []
        for delimiter in _DELIMITERS:
            with self._lines() as lines, suppress(csv.Error):
                head = (line[: 2**16] for line in islice(lines, _MAX_LINES_TO_HEADER))
                for cells in self._reader(head, delimiter, strict=False):
                    names = [field_name(cell) for cell in cells if 0 < len(cell) < 64]
                    header = delimiter, [cell.lstrip("\ufeff") for cell in cells], lines.count
                    if questions[0] in names:
                        return header
                    # A title, or a cell far below, may well be "Problem".
                    if len(names) > 1 and lines.count <= _MAX_TITLE_LINES:
                        headers = dict.fromkeys(names, header) | headers
                        widest = max(widest, names, key=len)
        for name in questions:
            if name in headers:
                return headers[name]
        raise InputError(
            f"{self.path} has no column called {questions[0]!r}. It needs a header line, such as "
            f"question,image,answer. {proposed_map(self.path, widest, Reading())}"
        )

    def _note_shape(self, entry: Entry) -> None:
        cells = entry.parsed
        if isinstance(cells, list):
            has_one_more = len(cells) == len(self.header) + 1
            # R's write.table numbers the rows, in quotes, in a column that has no header.
            self._has_row_names &= has_one_more and bool(re.match(r'"\d+"', entry.text))
            self._ends_in_delimiter &= has_one_more and not cells[-1].strip()

    def _note_suspect(self, entry: Entry, suspects: dict[tuple[int, bool], Entry]) -> None:
        """Keep the first row of each shape that may prove malformed once all have been seen."""
        cells = entry.parsed
        if isinstance(cells, str) or self._is_cut_at_comma(entry):
            suspects.setdefault((0, False), entry)
        elif len(cells) > len(self.header):
            suspects.setdefault((len(cells), bool(cells[-1].strip())), entry)

    def _reader(self, lines: Any, delimiter: str = "", **options: Any) -> Any:
        csv.field_size_limit(max(csv.field_size_limit(), 2 * self.max_row_chars))
        delimiter = delimiter or self.delimiter
        return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, **options)

    def _entries(self, lines: Lines) -> Iterator[Entry]:
        """Yield rows with their cells, or with a sentence that says what is wrong with them."""
        taken: list[str] = []

        def taking() -> Iterator[str]:
            chars = 0
            for line in lines:
                chars = len(line) + (chars if taken else 0)
                if chars > lines.max_chars:
                    raise lines.too_long()
                taken.append(line)
                yield line

        reader = self._reader(taking(), strict=True)
        while True:
            taken.clear()
            cells: list[str] | str
            try:
                cells = next(reader)
            except StopIteration:
                return
            except csv.Error as error:
                cells = self._with_loose_quotes(taken, is_open="end of data" in str(error))
            if len(taken) > 1 and any(map(self._looks_like_a_row, taken[1:])):
                cells = cells if isinstance(cells, str) else _SWALLOWS
            if "".join(cells).strip() not in ("", "```") and cells != self.header:
                yield Entry(lines.count - len(taken) + 1, "".join(taken), cells)

    def _with_loose_quotes(self, taken: list[str], *, is_open: bool) -> list[str] | str:
        """Read a row in which text follows a closing quote: as padding, or else as plain text."""
        if is_open:
            return _NEVER_CLOSES
        unpadded = re.sub(rf'"[ ]+(?={re.escape(self.delimiter)}|$)', '"', "".join(taken))
        with suppress(csv.Error):
            return list(next(self._reader([unpadded], strict=True)))
        if len(taken) == 1:
            with suppress(csv.Error, StopIteration):  # R writes a quote within quotes as \"
                if '\\"' in taken[0]:
                    doubled = taken[0].replace('\\"', '""')
                    return list(next(self._reader([doubled], strict=True)))
            cells = next(self._reader(taken, quoting=csv.QUOTE_NONE))
            is_quoted = any(cell.startswith('"') and cell.endswith('"') for cell in cells)
            if len(cells) == len(self.header) and not is_quoted:
                return list(cells)
        return _STRAY_QUOTE

    def _looks_like_a_row(self, line: str) -> bool:
        """Return whether a line within a quoted cell is more likely a row of its own."""
        if line.count(self.delimiter) != len(self.header) - 1 or len(self.header) < 2:
            return False
        # A cell's last line goes on with the rest of its own row, after the closing quote.
        if f'"{self.delimiter}' in line:
            line = line.partition(f'"{self.delimiter}')[0]
            return line.count(self.delimiter) > 0 and bool(_FILE_NAME.search(line))
        return self.delimiter == "\t" or bool(_FILE_NAME.search(line))

    def _is_cut_at_comma(self, entry: Entry) -> bool:
        """Return whether the question stops at a comma and the next cell finishes it."""
        if len(entry.parsed) < self._question + 2:
            return False
        start, rest = entry.parsed[self._question : self._question + 2]
        return rest.endswith("?") and start[-1:].isalnum() and f"{start}, {rest}" in entry.text

    def _fields(self, entry: Entry, place: str) -> Any:
        cells = entry.parsed
        if isinstance(cells, str):
            raise InputError(f"{place} {cells}")
        if self._has_row_names:
            cells = cells[1:]
        elif self._ends_in_delimiter:
            cells = cells[:-1]
        if len(cells) > len(self.header):
            raise InputError(
                f"{place} has more cells than the header. "
                f"Put quotes around cells with {self.delimiter!r}."
            )
        if self._is_cut_at_comma(entry):
            raise InputError(f"{place} has its question cut at a comma. Put quotes around it.")
        named = zip(self.header, cells, strict=False)
        return {name: Cell(cell) for name, cell in named if field_name(name)}
