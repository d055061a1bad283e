"""Messages and progress on stderr: a bar in a terminal, and a line now and then in a log.

Whatever is shown here is text: never markup, never a terminal code, and never a key.
"""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.text import Text

from reframe_agents.runtime.secrets import hide_secrets
from reframe_env.files.terminal import printable

_LOG_EVERY_S = 15


class _PlainConsole(Console):
    """rich passes each string that it prints through `render_str`."""

    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(_shown(text), **options)


stderr = _PlainConsole(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


class StderrHandler(logging.Handler):
    """Shows a log's records as `stderr` shows any message."""

    def emit(self, record: logging.LogRecord) -> None:
        stderr.print(self.format(record))


@contextmanager
def progress_bar(
    label: str, total: int, done: int = 0, *, quiet: bool = False
) -> Iterator[Callable[[int, str], None]]:
    """Yield a function that takes the count done so far, and a note to show beside it."""
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.fields[note]}", markup=False),
        console=stderr,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=2,
        disable=quiet or not stderr.is_terminal,
    )
    task = bar.add_task(_shown(label), total=total, completed=done, note="")
    logged_at = time.monotonic()

    def report(count: int, note: str) -> None:
        nonlocal logged_at
        bar.update(task, completed=count, note=_shown(note))
        is_due = count == total or time.monotonic() - logged_at > _LOG_EVERY_S
        if bar.disable and not quiet and is_due:
            stderr.print(f"{label} {count}/{total} {note}".rstrip())
            logged_at = time.monotonic()

    with bar:
        yield report


def _shown(text: str) -> str:
    return printable(hide_secrets(text))
