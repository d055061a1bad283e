"""Progress on stderr: a bar in a terminal, and a line now and then in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

_LOG_EVERY_S = 15

stderr = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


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
    task = bar.add_task(label, total=total, completed=done, note="")
    logged_at = time.monotonic()

    def report(count: int, note: str) -> None:
        nonlocal logged_at
        bar.update(task, completed=count, note=note)
        if (
            bar.disable
            and not quiet
            and (count == total or time.monotonic() - logged_at > _LOG_EVERY_S)
        ):
            stderr.print(f"{label} {count}/{total} {note}".rstrip())
            logged_at = time.monotonic()

    with bar:
        yield report
