"""A table's name, with what may follow it: `rows.csv,encoding=cp1251,question=query`."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from reframe_env.datasets.records import field_name
from reframe_env.errors import InputError, suggest

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
CSV_SUFFIXES = (".csv", ".tsv", ".txt")
WORKBOOK_SUFFIXES = (".xlsx", ".xls", ".ods", ".numbers")
TABLE_SUFFIXES = (*JSON_SUFFIXES, ".parquet", *CSV_SUFFIXES, *WORKBOOK_SUFFIXES)

_FIELDS = (
    *("id", "question", "answer", "extra_answers", "options", "image", "video"),
    *("boxes_px", "boxes_xywh_px", "boxes_1000", "boxes_unit", "box_images", "spans_s"),
)
_OPTION_OR_UNREAD = re.compile(r"option_(?:[a-z]|\d\d?)|_\w+")
_CHOICES = {"exchanges": ("together", "apart"), "instructions": ("remove", "keep")}
_WITH_PAIRS = re.compile(
    rf"(.+?(?:{'|'.join(map(re.escape, TABLE_SUFFIXES))})),([^/=]{{0,255}}=.*)",
    re.IGNORECASE | re.DOTALL,
)


@dataclass(frozen=True)
class Reading:
    """How the user has asked for rows to be read.

    Attributes:
        columns: For each of our fields, where the file has it: a column, a dotted path into one,
            or a text with columns in braces, such as `{image_id}.jpg`.
        exchanges: "apart" asks each question of a conversation without those before it.
        instructions: "keep" leaves another trainer's instructions in the question.
    """

    columns: Mapping[str, str] = field(default_factory=dict)
    exchanges: str = "together"
    instructions: str = "remove"


@dataclass(frozen=True)
class TableName:
    """The file that a name means, and what follows it in the name."""

    path: Path
    encoding: str | None = None
    reading: Reading = field(default_factory=Reading)


def split_name(name: Path) -> TableName:
    """Return the parts of a name. A file that exists under all of it has no others."""
    found = _WITH_PAIRS.fullmatch(str(name))
    if not found or os.path.exists(name):  # noqa: PTH110  Path's own raises for a long name
        return TableName(name)
    pairs: dict[str, str] = {}
    for pair in found[2].split(","):
        key, _, value = (part.strip() for part in pair.partition("="))
        key = field_name(key)
        if not key or not value:
            raise InputError(f"{name}: {pair!r} is not a pair. Write it like question=COLUMN.")
        if key in pairs:
            raise InputError(f"{name}: {key} is given twice. Remove one.")
        _check_pair(name, key, value)
        pairs[key] = value
    encoding = pairs.pop("encoding", None)
    choices = {key: pairs.pop(key) for key in _CHOICES if key in pairs}
    return TableName(Path(found[1]), encoding, Reading(pairs, **choices))


def _check_pair(name: Path, key: str, value: str) -> None:
    if key == "encoding":
        try:
            "a".encode(value)  # unlike a look-up, this refuses codecs that are not for text
        except (LookupError, ValueError):
            raise InputError(
                f"{name}: there is no encoding {value!r}. Give one like cp1252, cp1251 or gbk."
            ) from None
    elif key in _CHOICES:
        if value not in _CHOICES[key]:
            raise InputError(f"{name}: {key} is {value!r}. Give {' or '.join(_CHOICES[key])}.")
    elif key not in _FIELDS and not _OPTION_OR_UNREAD.fullmatch(key):
        advice = suggest(key, (*_FIELDS, "encoding", *_CHOICES))
        if field_name(value) in _FIELDS:
            advice = f"Our name comes first: {field_name(value)}={key}."
        raise InputError(f"{name}: there is no field {key!r}. {advice}")
