"""Reading one field of a row, whether it is a JSON value or the text of a spreadsheet's cell."""

import json
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from reframe_env.datasets.tables import TypedFloat
from reframe_env.rules.errors import InputError


def is_blank(value: object) -> bool:
    if isinstance(value, float):
        return math.isnan(value)
    return not value.strip() if isinstance(value, str) else value is None or value == []


def as_text(value: object, name: str) -> str:
    if not isinstance(value, str | int | float):
        raise InputError(f"{name} is {value!r:.60}, which is not text. Give one string.")
    text = json.dumps(value) if isinstance(value, bool) else str(value)
    return text.replace("\r\n", "\n").strip().encode(errors="replace").decode()


def text(row: Mapping[str, Any], name: str) -> str:
    return "" if is_blank(row.get(name)) else as_text(row[name], name)


def items(row: Mapping[str, Any], name: str) -> list[Any]:
    """Return a field as a list. A cell may hold a JSON list, and any other single value is a list of one."""
    value = row.get(name)
    if is_blank(value):
        return []
    if isinstance(value, str) and value.lstrip().startswith("[") and value.rstrip().endswith("]"):
        try:
            return json.loads(value, parse_float=TypedFloat)
        except (ValueError, RecursionError):
            raise InputError(f'{name} is not a JSON list: {value!r:.60}. Write it like ["a", "b"] or [1, 2].') from None
    return list(value) if isinstance(value, list | tuple) else [value]


def texts(row: Mapping[str, Any], name: str) -> list[str]:
    return [as_text(item, name) for item in items(row, name)]


def flag(row: Mapping[str, Any], name: str) -> bool:
    value = text(row, name).lower()
    if value not in ("", "false", "0", "no", "true", "1", "yes"):
        raise InputError(f"{name} is {value!r:.60}. Give true or false.")
    return value in ("true", "1", "yes")


def number_lists(row: Mapping[str, Any], name: str, layout: str) -> list[list[float]]:
    """Return a list of lists, each laid out like `layout`. One bare list counts as a list of one."""
    values = items(row, name)
    values = [values] if values and not isinstance(values[0], list | tuple) else values
    for value in values:
        sized = isinstance(value, list | tuple) and len(value) == layout.count(",") + 1
        if not sized or not all(
            isinstance(v, int | float) and not isinstance(v, bool) and abs(v) < 1e12 for v in value
        ):
            raise InputError(f"{name} holds {value!r:.60}. Give a list of {layout}.")
    return [[float(number) for number in value] for value in values]


def paths(row: Mapping[str, Any], name: str, root: Path) -> list[Path]:
    found = []
    for value in texts(row, name):
        if re.match(r"[a-z][a-z0-9+.-]+://", value, re.IGNORECASE):
            raise InputError(
                f"{name} is the URL {value:.80}, and URLs are never opened. Download it and give its path."
            )
        if "\0" in value or len(value) > 4096 or any(len(part.encode()) > 255 for part in re.split(r"[\\/]", value)):
            raise InputError(f"{name} is {value!r:.60}, which cannot be a path. Give a file's path.")
        path = root / value
        found.append(path if path.exists() else root / value.replace("\\", "/"))
    return found
