"""Printing results. Text from a user or a model is shown as text: never as markup, and never as terminal codes."""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_MARKDOWN = re.compile(r"[\\`*_\[\]<>|&#~$!]|(?<=:)/|(?<=www)\.")  # the last two would make a link
_PIPE_WIDTH = 160


@dataclass(frozen=True, slots=True)
class Section:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(slots=True)
class Page:
    """Tables and the lines under them. `warnings` are what a reader of the figures must not miss."""

    title: str
    sections: list[Section]
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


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
        table.add_row(
            *(
                "-" if v is None else f"{v:.1f}" if isinstance(v, float) else printable(str(v))
                for v in row
            )
        )
    if title:
        print(printable(title))
    width = None if sys.stdout.isatty() else _PIPE_WIDTH
    Console(markup=False, emoji=False, highlight=False, width=width).print(table)


def print_page(page: Page) -> None:
    print(printable(page.title))
    for section in page.sections:
        print_table(section.header, section.rows, section.title and f"\n{section.title}")
    if lines := page.notes + page.warnings:
        print("", *map(printable, lines), sep="\n")


def markdown(page: Page) -> str:
    blocks = [f"# {_plain(page.title)}"]
    for section in page.sections:
        header, *rows = (
            "| " + " | ".join(map(_plain, row)) + " |" for row in (section.header, *section.rows)
        )
        rule = "|---|" + "--:|" * (len(section.header) - 1)
        blocks += [f"## {_plain(section.title)}"] * bool(section.title) + [
            "\n".join((header, rule, *rows))
        ]
    return "\n\n".join([*blocks, *map(_plain, page.notes + page.warnings)]) + "\n"


def _plain(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", " ".join(printable(text).split()))
