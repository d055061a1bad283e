"""Tables in text files, which are indexed in one pass and then read a block at a time."""

import re
import zlib
from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from reframe_env.datasets.lazy import Lazy
from reframe_env.datasets.records import Record, changed_file
from reframe_env.errors import InputError
from reframe_env.files.text import find_encoding, undecodable

MAX_ROW_CHARS = 2**26
_BLOCK_CHARS = 2**13
_UNDECODED = re.compile("[\udc80-\udcff]")  # what `surrogateescape` makes of a bad byte


class Entry(NamedTuple):
    """The first line's number, the text, and whatever splitting it off has already found."""

    line: int
    text: str
    parsed: Any = None


class _Block(NamedTuple):
    position: int  # as `tell` gives it, which includes the state of the decoder
    lines_before: int
    rows: int
    checksum: int


class Lines(Iterator[str]):
    """A file's lines, counted. Unlike the file's own iterator, this leaves `tell` working."""

    def __init__(self, file: TextIO, count: int, max_chars: int) -> None:
        self.file = file
        self.count = count
        self.max_chars = max_chars

    def __next__(self) -> str:
        line = self.file.readline(self.max_chars)
        if not line:
            raise StopIteration
        self.count += 1
        if len(line) == self.max_chars:
            raise self.too_long()
        return line

    def too_long(self) -> InputError:
        return InputError(
            f"{self.file.name}, line {self.count}: a row is over {self.max_chars >> 20} MB. "
            "Put one row on a line, and close every quote."
        )


class TextTable(Lazy[Record]):
    """A text file's records, of which memory holds an index and one block of about 8 KB.

    Each block has a checksum, so a file that is saved again during a run is never read as a
    mixture of the two. Rows that are appended to it do no harm, and are not read.
    """

    def __init__(self, path: Path, encoding: str | None, max_row_chars: int) -> None:
        self.path = path
        self.absolute_path = path.absolute()
        self.max_row_chars = max_row_chars
        if encoding is None:
            with path.open("rb") as file:
                encoding = find_encoding(file, path)
        self.encoding = encoding
        self._blocks: list[_Block] = []
        self._starts = [0]
        self._latest: tuple[int, list[Entry]] = (-1, [])

    @abstractmethod
    def _entries(self, lines: Lines) -> Iterator[Entry]:
        """Yield each row as soon as its last line has been read, and pass over blank ones."""

    @abstractmethod
    def _fields(self, entry: Entry, place: str) -> Any:
        """Return what a row holds, or raise `InputError`."""

    def _index(self, lines: Lines) -> Iterator[Entry]:
        """Index the rest of the file, and yield its rows on the way."""
        entries = self._entries(lines)
        while True:
            position = lines.file.tell()
            lines_before = lines.count
            block = []
            chars = 0
            for entry in entries:
                block.append(entry)
                chars += len(entry.text)
                if chars >= _BLOCK_CHARS:
                    break
            if not block:
                return
            self._blocks.append(_Block(position, lines_before, len(block), _checksum(block)))
            self._starts.append(self._starts[-1] + len(block))
            yield from block

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[Record]:
        for number in range(len(self._blocks)):
            yield from map(self._record, self._read_block(number))

    def _get(self, index: int) -> Record:
        number = bisect_right(self._starts, index) - 1
        latest = self._latest  # another thread may replace it
        if latest[0] != number:
            latest = number, self._read_block(number)
            self._latest = latest
        return self._record(latest[1][index - self._starts[number]])

    def _record(self, entry: Entry) -> Record:
        place = f"{self.path}, line {entry.line}"
        if not entry.text.isascii() and _UNDECODED.search(entry.text):
            return place, undecodable(place, self.encoding)
        try:
            return place, self._fields(entry, place)
        except InputError as error:
            return place, error

    def _read_block(self, number: int) -> list[Entry]:
        block = self._blocks[number]
        try:
            with self._lines(block.position, block.lines_before) as lines:
                entries = list(islice(self._entries(lines), block.rows))
        except (OSError, InputError):
            raise changed_file(self.path) from None
        if _checksum(entries) != block.checksum:
            raise changed_file(self.path)
        return entries

    @contextmanager
    def _lines(self, position: int = 0, lines_before: int = 0) -> Iterator[Lines]:
        with self.absolute_path.open(encoding=self.encoding, errors="surrogateescape") as file:
            lines = Lines(file, lines_before, self.max_row_chars)
            try:
                file.seek(position)
                yield lines
            except UnicodeError:
                raise undecodable(
                    f"{self.path}, after line {lines.count},", self.encoding
                ) from None


def _checksum(entries: list[Entry]) -> int:
    text = "".join([entry.text for entry in entries]).rstrip("\n")
    return zlib.crc32(text.encode(errors="surrogatepass"))
