"""Ctrl-C and SIGTERM, turned into a request to save and stop, which ends the rollouts at once."""

import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from types import FrameType
from typing import NoReturn

from reframe_agents.policy import (
    Context,
    Policy,
    ReplyOrError,
    Request,
    as_completed,
    replies_in_order,
)
from reframe_agents.runtime.progress import stderr
from reframe_env import Reply

Stop = Callable[[], bool]
"""Says whether the run has been asked to stop."""

_POLL_S = 0.2


class Stopped(Exception):
    """The work under way was given up, because the run was asked to stop."""


class Stoppable:
    """A policy that raises `Stopped` soon after it is asked to, even in the middle of replies."""

    def __init__(self, policy: Policy, stop: Stop) -> None:
        self.policy = policy
        self.stop = stop

    def act(self, contexts: Sequence[Context], *, seeds: Sequence[int]) -> list[Reply]:
        return replies_in_order(self, contexts, seeds)

    def as_completed(
        self, waiting: deque[Request], *, slots: int
    ) -> Generator[tuple[Request, ReplyOrError]]:
        if self.stop():
            raise Stopped
        unanswered = set(waiting)
        stopped = threading.Event()
        over = threading.Event()

        def watch() -> None:  # a thread, since the policy has this one until a reply ends
            while not over.wait(_POLL_S):
                if self.stop():
                    stopped.set()
                    for request in unanswered.copy():
                        request.cancelled = True

        threading.Thread(target=watch, name="reframe-stop", daemon=True).start()
        try:
            with closing(as_completed(self.policy, waiting, slots=slots)) as results:
                for request, result in results:
                    if stopped.is_set():
                        break
                    unanswered.discard(request)
                    yield request, result
                    unanswered.update(waiting)
        finally:
            over.set()
        if stopped.is_set():
            raise Stopped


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
