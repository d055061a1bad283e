"""Ctrl-C and SIGTERM, turned into a request to save and stop."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import NoReturn

from reframe_agents.runtime.progress import stderr

Stop = Callable[[], bool]
"""Says whether the run has been asked to stop."""


@contextmanager
def deferred_signals() -> Iterator[Stop]:
    """Hold the first signal back until the block has ended. A second one takes effect at once."""
    caught: list[int] = []

    def catch(number: int, _frame: FrameType | None) -> None:
        if caught:
            _leave(number)
        caught.append(number)
        with suppress(RuntimeError):  # the signal has interrupted a write to stderr
            stderr.print("Saving, and then stopping. Ask again to stop at once.")

    in_main = threading.current_thread() is threading.main_thread()
    numbers = [
        n
        for n in (signal.SIGINT, signal.SIGTERM)
        if in_main and signal.getsignal(n) != signal.SIG_IGN
    ]
    before = {number: signal.signal(number, catch) for number in numbers}
    try:
        yield lambda: bool(caught)
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
    if caught:
        _leave(caught[0])


def _leave(number: int) -> NoReturn:
    if number == signal.SIGINT:
        raise KeyboardInterrupt
    sys.exit(128 + number)
