"""Printing results. Text from a user or a model is shown as text: never as markup, and never as terminal codes."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def print_json(result: Any) -> None:
    print(json.dumps(result))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], title: str = "") -> None:
    """Print a table whose first column names the rows. Floats get one decimal, and None a dash."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for place, name in enumerate(header):
        table.add_column(name, justify="right" if place else "left", overflow="fold")
    for row in rows:
        table.add_row(*("-" if v is None else f"{v:.1f}" if isinstance(v, float) else printable(str(v)) for v in row))
    if title:
        print(printable(title))
    Console(markup=False, emoji=False, highlight=False).print(table)
