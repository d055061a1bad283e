"""Reading one field of a row, whether it is a JSON value or the text of a spreadsheet's cell."""

import json
import math
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Any

from PIL import Image

from reframe_env.datasets.values import is_base64, is_bracketed, read_list, read_number_lists, split
from reframe_env.errors import InputError
from reframe_env.media.embedded import store_embedded
from reframe_env.rules.settings import Settings

MEDIA = ("image", "images", "video")
# What R, pandas, databases and people put in a cell that has no value. An answer is never one.
_NO_VALUE = {"na", "n/a", "#n/a", "<na>", "nan", "none", "null", "-", "[]"}
_TOO_LONG = re.compile(rb"\A.{4096}|[\\/][^\\/]{256}", re.DOTALL)  # a path, or one name in it
# JSON reads the backslash in "pics\new.png" as the start of an escape.
_UNESCAPED = str.maketrans({"\b": "/b", "\f": "/f", "\n": "/n", "\r": "/r", "\t": "/t", "\\": "/"})


def is_blank(value: object) -> bool:
    if isinstance(value, float):
        return math.isnan(value)
    if isinstance(value, str):
        return not value.strip()
    return value is None or value == []


def is_absent(value: object) -> bool:
    """Return whether a field of media, evidence or options is blank or says that it is empty."""
    return is_blank(value) or (isinstance(value, str) and value.strip().lower() in _NO_VALUE)


def as_text(value: object, name: str) -> str:
    if not isinstance(value, str | int | float | Decimal | date):
        raise InputError(f"{name} is {value!r:.60}, which is not text. Give one string.")
    text = json.dumps(value) if isinstance(value, bool) else str(value)
    return text.replace("\r\n", "\n").strip().encode(errors="replace").decode()


def text(row: Mapping[str, Any], name: str) -> str:
    return "" if is_blank(row.get(name)) else as_text(row[name], name)


def items(row: Mapping[str, Any], name: str) -> list[Any]:
    """Return a field as a list. Text in square brackets is one, and any other value is an item."""
    value = row.get(name)
    if is_blank(value):
        return []
    if isinstance(value, str) and is_bracketed(value):
        return read_list(value, name)
    return list(value) if isinstance(value, list | tuple) else [value]


def texts(row: Mapping[str, Any], name: str) -> list[str]:
    return [as_text(item, name) for item in items(row, name)]


def as_answers(answers: Iterable[str]) -> tuple[str, ...]:
    """Drop empty and repeated answers, and compose accents as models write them."""
    composed = (unicodedata.normalize("NFC", answer) for answer in answers if answer)
    return tuple(dict.fromkeys(composed))


def flag(row: Mapping[str, Any], name: str) -> bool:
    value = text(row, name).lower()
    if value not in ("", "false", "0", "no", "true", "1", "yes"):
        raise InputError(f"{name} is {value!r:.60}. Give true or false.")
    return value in ("true", "1", "yes")


def number_lists(row: Mapping[str, Any], name: str, layout: str) -> list[list[float]]:
    """Return a list of lists, each laid out like `layout`. One bare list is a list of one."""
    given = row.get(name)
    size = layout.count(",") + 1
    if is_absent(given):
        return []
    is_text = isinstance(given, str)
    values = read_number_lists(str(given), size, name, layout) if is_text else items(row, name)
    if values and not isinstance(values[0], list | tuple):
        values = [values]
    found = []
    for value in values:
        numbers = [_as_number(item) for item in value] if isinstance(value, list | tuple) else []
        if len(numbers) != size or not all(abs(number) < 1e12 for number in numbers):
            raise InputError(f"{name} holds {value!r:.60}. Give a list of {layout}.")
        found.append(numbers)
    return found


def _as_number(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, str | int | float | Decimal):
        return math.nan
    try:
        return float(value)
    except (ValueError, OverflowError):
        return math.nan


def paths(
    row: Mapping[str, Any], name: str, root: Path, settings: Settings | None = None
) -> list[Path]:
    """Return the files that a field names. Media that it embeds are first stored in the cache."""
    values = media_items(row.get(name), name, root)
    found = (_path(value, name, root, settings or Settings()) for value in values)
    return [path for path in found if path]


def named_files(rows: Iterable[Mapping[str, Any]], root: Path) -> Iterator[str]:
    """Yield the media files that rows name, passing over bad cells and embedded media."""
    folder = f"{root}{os.sep}"
    for cell in (row[name] for row in rows for name in MEDIA if row.get(name)):
        if isinstance(cell, str) and os.path.isfile(folder + cell):  # noqa: PTH113
            yield folder + cell  # the usual case, at a tenth of the cost of a Path
            continue
        with suppress(InputError, OSError):
            for value in media_items(cell, "media", root):
                if isinstance(value, Mapping) and not value.get("bytes"):
                    value = value.get("path")
                if isinstance(value, str) and not is_base64(value):
                    path = _locate(value.strip(), root)
                    yield from map(str, sorted(path.glob("[!.]*")) if path.is_dir() else [path])


def media_items(given: object, name: str, root: Path) -> list[Any]:
    """Return a cell of media as a list, without opening any."""
    if not isinstance(given, str) or given.lstrip().startswith("data:"):
        return items({name: given}, name)
    if is_absent(given):
        return []
    if is_bracketed(given):  # a lone backslash is a folder's here, and no escape
        return read_list(re.sub(r'\\(?:[\\"/]|u[0-9a-fA-F]{4})?', _keep_backslash, given), name)
    parts = split(given, ",")
    is_several = len(parts) > 1 and all(Path(part).suffix for part in parts)
    return parts if is_several and not exists(_locate(given.strip(), root)) else [given]


def _keep_backslash(escape: re.Match[str]) -> str:
    return escape[0] if len(escape[0]) > 1 else "\\\\"


def _path(value: object, name: str, root: Path, settings: Settings) -> Path | None:
    # Hugging Face stores an image or a video like this.
    if isinstance(value, Mapping) and value.keys() & {"bytes", "path"}:
        value = value.get("bytes") or value.get("path")
        if value is None:
            return None
    if isinstance(value, bytes | Image.Image) or (isinstance(value, str) and is_base64(value)):
        return store_embedded(value, settings)
    typed = as_text(value, name)
    if re.match(r"[a-z][a-z0-9+.-]+://", typed, re.IGNORECASE):
        raise InputError(
            f"{name} is the URL {typed:.80}, and URLs are never opened. "
            "Download it and give its path."
        )
    path = _locate(typed, root)
    if "\0" in typed or _TOO_LONG.search(os.fsencode(path)):
        raise InputError(f"{name} is {typed!r:.60}, which cannot be a path. Give a file's path.")
    return path


def _locate(typed: str, root: Path) -> Path:
    if exists(root / typed):
        return root / typed
    meant = typed.strip('"').translate(_UNESCAPED)
    with suppress(ValueError):  # what follows the ~ cannot be a user's name
        meant = os.path.expanduser(meant)  # noqa: PTH111  Path's own raises for an unknown user
    spellings = (root / unicodedata.normalize(form, meant) for form in ("NFC", "NFD"))
    return next(filter(exists, spellings), root / meant)


def exists(path: Path) -> bool:
    """Return false where `Path.exists` raises: for a name that is too long, or is not readable."""
    return os.path.exists(path)  # noqa: PTH110
