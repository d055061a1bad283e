"""Columns under other names: reading those that the user maps, and proposing a map."""

import ast
import re
import shlex
import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from reframe_env.datasets import fields
from reframe_env.datasets.records import field_name
from reframe_env.datasets.table_name import Reading
from reframe_env.datasets.values import load_json

CHATS = ("messages", "conversations", "conversation")
QUESTIONS = ("question", *CHATS, "problem", "prompt", "query")
MISSING: Any = object()

# What a column is often called. These only fill in the line that an error proposes.
LIKE_AN_ANSWER = re.compile(
    r"(?:^|_)(?:ans|answers?|labels?|gt|gold|truth|targets?|output|chosen|reply|solution)$|^a$"
)
_LIKE = {
    "question": re.compile(r"question(?!_?(?:id|type))|query|prompt|^(?:q|text|instruction|ask)$"),
    "image": re.compile(r"im(?:a?ge?)|pic|photo|scan|file|path|media"),
    "video": re.compile(r"vid|clip|movie"),
    "answer": LIKE_AN_ANSWER,
}
_IN_BRACES = re.compile(r"\{([^{}]+)\}")
_MAX_LITERAL_CHARS = 2**20


def question_columns(reading: Reading) -> tuple[str, ...]:
    """Return the names by which a table's column of questions is known, the likeliest first."""
    if "question" not in reading.columns:
        return QUESTIONS
    path = paths_in(reading.columns["question"])[0]
    return field_name(path), field_name(path.partition(".")[0])


def paths_in(source: str) -> list[str]:
    """Return the columns, or dotted paths, that one entry of a map reads."""
    return _IN_BRACES.findall(source) or [source]


def renamed(row: Mapping[str, Any], columns: Mapping[str, str]) -> dict[str, Any]:
    """Return a row with its mapped columns under our names. One that is in the way gains a `_`."""
    moved = {field_name(source) for source in columns.values()}
    kept = {
        f"_{name}" if name in columns else name: value
        for name, value in row.items()
        if name not in moved
    }
    return kept | {name: _read(row, source) for name, source in columns.items()}


def look_up(row: Mapping[str, Any], path: str) -> Any:
    """Return the value of a column, or at a path such as `extra_info.boxes.0`, or `MISSING`."""
    if field_name(path) in row:
        return row[field_name(path)]
    value: Any = row
    for step in path.split("."):
        value = structured(value)
        if isinstance(value, Mapping):
            by_name = {field_name(key): item for key, item in value.items()}
            value = by_name.get(field_name(step), MISSING)
        elif isinstance(value, list) and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
        else:
            return MISSING
    return value


def structured(value: Any) -> Any:
    """Return the list or mapping that a text holds as JSON or as pandas writes it, or the value."""
    if not isinstance(value, str) or not re.match(r"\s*(?:\[\s*[\[{]|\{\s*['\"])", value):
        return value
    with suppress(ValueError):
        return load_json(value)
    if len(value) <= _MAX_LITERAL_CHARS:
        errors = (ValueError, TypeError, SyntaxError, RecursionError, MemoryError)
        with suppress(*errors), warnings.catch_warnings(action="ignore"):
            # NumPy puts a line break, and no comma, between an array's items.
            literal = ast.literal_eval(value.strip().replace("}\n {", "}, {"))
            repr(literal)  # raises for an integer that is too long for any message to show
            return literal
    return value


def proposed_map(path: Path, names: Iterable[str], reading: Reading) -> str:
    """Return a sentence with the line that maps a table's columns, as far as their names tell."""
    names = list(names)
    pairs = dict(reading.columns)
    has_media = any(name in names for name in fields.MEDIA)
    is_video = any(map(_LIKE["video"].search, names))
    wanted = ["question", "answer"]
    if not has_media:
        wanted.insert(1, "video" if is_video else "image")
    for ours in wanted:
        if ours not in names:
            free = (name for name in names if name not in pairs.values())
            pairs[ours] = next(filter(_LIKE[ours].search, free), "COLUMN")
    line = ",".join([str(path), *(f"{ours}={theirs}" for ours, theirs in pairs.items())])
    return f"Name its columns after the file, like this: {shlex.quote(line)}"


def _read(row: Mapping[str, Any], source: str) -> Any:
    values = {path: look_up(row, path) for path in paths_in(source)}
    if any(value is MISSING or value is None for value in values.values()):
        return None
    if source in values:
        return values[source]
    return _IN_BRACES.sub(lambda found: fields.as_text(values[found[1]], found[1]), source)
