"""Failures of an engine: which cost one question, and when to stop trying."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from reframe_agents.runtime.secrets import hide_secrets
from reframe_env import InputError

Item = TypeVar("Item")
Value = TypeVar("Value")

MAX_FAILURES_IN_A_ROW = 32
_MAX_CAUSE_CHARS = 800


class RequestError(InputError):
    """One request failed, and others may well succeed.

    Attributes:
        outage: Whether the cause is the server's state, and not what was asked.
    """

    def __init__(self, message: str, outage: bool = True) -> None:
        super().__init__(message)
        self.outage = outage


# torch's out-of-memory error is a RuntimeError.
ENGINE_ERRORS = (RequestError, RuntimeError, MemoryError)


def describe(error: BaseException) -> str:
    """Return an error as one line that may be stored and shown."""
    text = " ".join(hide_secrets(str(error)).split())[:_MAX_CAUSE_CHARS]
    if isinstance(error, ValueError):
        return text
    return f"{type(error).__name__}: {text}"


class FailureStreak:
    """Counts an engine's failures in a row.

    Refusals count like outages, since some providers answer a bad key or a field that they do not
    know as they would a bad question. Only a long run of them tells the two apart.
    """

    def __init__(self) -> None:
        self.length = 0

    def fail(self, count: int = 1) -> None:
        self.length += count

    def succeed(self) -> None:
        self.length = 0

    @property
    def too_long(self) -> bool:
        return self.length >= MAX_FAILURES_IN_A_ROW


def split_on_failure(
    function: Callable[[Sequence[Item]], Value],
    items: Sequence[Item],
    errors: tuple[type[Exception], ...] = ENGINE_ERRORS,
) -> Iterator[tuple[Sequence[Item], Value | Exception]]:
    """Call `function` on all the items, or on each half if that raises one of `errors`.

    Yields, in order, each stretch of items with its result, and each item that fails by itself
    with its error.
    """
    result: Value | Exception
    failed = False
    try:
        result = function(items)
    except errors as error:
        # The traceback would hold on to the failed batch's GPU memory.
        result = error.with_traceback(None)
        failed = True
    if not failed or len(items) == 1:
        yield items, result
        return
    middle = len(items) // 2
    yield from split_on_failure(function, items[:middle], errors)
    yield from split_on_failure(function, items[middle:], errors)
