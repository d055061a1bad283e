"""JSON Lines, which is read lazily, and JSON, which is read whole."""

import json
import re
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from reframe_env.datasets.records import Record, field_name
from reframe_env.datasets.text_table import MAX_ROW_CHARS, Entry, Lines, TextTable
from reframe_env.datasets.values import TypedFloat
from reframe_env.errors import InputError
from reframe_env.files.text import read_text

MAX_WHOLE_FILE_BYTES = 2**30
_DECODER = json.JSONDecoder(parse_float=TypedFloat)
_NOT_TEXT = b"\0\xef\xbb\xbf\xfe\xff"  # byte-order marks, and the zeros of UTF-16


def read_json(path: Path, encoding: str | None, questions: Sequence[str]) -> Sequence[Record]:
    """Return the records of either format. People give both to files of either suffix.

    Args:
        questions: What the column of questions may be called.
    """
    with path.open("rb") as file:
        head = file.read(2**10).translate(None, _NOT_TEXT).lstrip()
    if path.suffix.lower() != ".json" and not re.match(rb"\[\s*\{", head):
        return JsonLines(path, encoding)
    text = read_text(path, MAX_WHOLE_FILE_BYTES, encoding).strip()
    text = text.removeprefix("```json").strip("`")  # as it is copied from a chat
    if re.match(r"\s*\{.*\}[ \t]*[\r\n]\s*\{", text):
        return JsonLines(path, encoding)
    records = _rows_of(_parse(text, str(path)), questions)
    return [(f"{path}, row {number}", record) for number, record in enumerate(records, 1)]


class JsonLines(TextTable):
    """A table with one JSON object on each line."""

    def __init__(self, path: Path, encoding: str | None) -> None:
        super().__init__(path, encoding, MAX_ROW_CHARS)
        with self._lines() as lines:
            deque(self._index(lines), maxlen=0)

    def _entries(self, lines: Lines) -> Iterator[Entry]:
        for line in lines:
            text = line.removeprefix("\ufeff")  # files that were joined have one each
            if text and not text.isspace() and not text.startswith("```"):
                yield Entry(lines.count, text)

    def _fields(self, entry: Entry, place: str) -> Any:
        return _parse(entry.text.rstrip(), place)


def _rows_of(content: Any, questions: Sequence[str]) -> list[Any]:
    """Return the rows of a list, of one row, or of a data frame in any of pandas' layouts."""
    if not isinstance(content, dict):
        return content if isinstance(content, list) else [content]
    by_name = {field_name(key): value for key, value in content.items()}
    question = next((by_name[name] for name in questions if name in by_name), "")
    if isinstance(question, dict) and all(isinstance(part, dict) for part in content.values()):
        return [{name: part.get(key) for name, part in content.items()} for key in question]
    rows = content.get("data")
    if question or not isinstance(rows, list):
        return [content]
    names = content.get("columns")
    if isinstance(names, list) and all(isinstance(row, list) for row in rows):
        return [dict(zip(map(str, names), row, strict=False)) for row in rows]
    return rows


def _parse(text: str, place: str) -> Any:
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        where = f"{place}, line {error.lineno}" if "\n" in text else place
        near = text[max(0, error.pos - 20) : error.pos + 20]
        raise InputError(
            f"{where} is not valid JSON near {near!r} ({error.msg}). JSON has double quotes, "
            "doubled backslashes, no comments and no comma after the last item."
        ) from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{place} is not valid JSON ({error}). Correct it there.") from None
