"""Printing results. Text from a user or a model is never shown as markup or as terminal codes."""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TextIO

from rich import box
from rich.console import Console
from rich.table import Table

from reframe_env.files.terminal import printable

__all__ = [
    "INCOMPLETE",
    "MISTAKE",
    "Page",
    "PlainStream",
    "Section",
    "markdown",
    "print_json",
    "print_page",
    "print_table",
    "printable",
]

MISTAKE = 2
INCOMPLETE = 3  # there is a result, but some of what it should cover is missing

_MARKDOWN = re.compile(r"[\\`*_\[\]<>|&#~$!]|(?<=:)/|(?<=www)\.")  # the last two would make a link
_PIPE_WIDTH = 160


@dataclass(frozen=True, slots=True)
class Section:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(slots=True)
class Page:
    """Tables and the lines under them. `warnings` are what their reader must not miss."""

    title: str
    sections: list[Section]
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class PlainStream:
    """Stands in for stdout, so that no command can send the terminal a code from a user's text."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(printable(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def print_json(result: Any) -> None:
    print(json.dumps(result))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], title: str = "") -> None:
    """Print a table whose first column names the rows. Floats get one decimal, and None a dash."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for place, name in enumerate(header):
        table.add_column(printable(name), justify="right" if place else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(_cell, row))
    if title:
        print(title)
    width = None if sys.stdout.isatty() else _PIPE_WIDTH
    # No styles, since `PlainStream` would spell their codes out.
    console = Console(markup=False, emoji=False, highlight=False, color_system=None, width=width)
    console.print(table)


def print_page(page: Page) -> None:
    print(page.title)
    for section in page.sections:
        print_table(section.header, section.rows, section.title and f"\n{section.title}")
    lines = page.notes + page.warnings
    if lines:
        print("", *map(printable, lines), sep="\n")


def markdown(page: Page) -> str:
    blocks = [f"# {_plain(page.title)}"]
    for section in page.sections:
        if section.title:
            blocks.append(f"## {_plain(section.title)}")
        rule = "|---|" + "--:|" * (len(section.header) - 1)
        lines = [_markdown_row(section.header), rule, *map(_markdown_row, section.rows)]
        blocks.append("\n".join(lines))
    blocks += map(_plain, page.notes + page.warnings)
    return "\n\n".join(blocks) + "\n"


def _cell(value: object) -> str:
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:.1f}"
    return printable(str(value))


def _markdown_row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(map(_plain, cells)) + " |"


def _plain(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", " ".join(printable(text).split()))
