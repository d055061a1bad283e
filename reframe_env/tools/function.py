"""`@tool`: a typed function as a tool, with limits on its time and on what it returns."""

import ctypes
import inspect
import logging
import random
import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial, update_wrapper
from numbers import Real
from typing import Any, overload

from PIL import Image

from reframe_env.errors import InputError, MediaError
from reframe_env.media import images
from reframe_env.rules.attempt import Attempt, Call, Picture, Refusal, ToolAction
from reframe_env.rules.geometry import GRID
from reframe_env.rules.sample import Sample
from reframe_env.rules.settings import Settings
from reframe_env.rules.state import Episode
from reframe_env.rules.tools import Arguments, Render, Tool, ToolResult
from reframe_env.rules.view import View, view_of
from reframe_env.tools.schema import Signature, random_value
from reframe_env.tools.targets import find_target, targets

Overlap = Callable[[Sample, dict[str, Any]], float]
Canonical = Callable[[Sample], Mapping[str, Any] | None]
FAILED = "tool_failed"
TIMED_OUT = "tool_timeout"
FAULTS = (FAILED, TIMED_OUT)  # the errors that are the tool's own, and not the model's
_CUT = " [cut]"
_LEFT_OUT = " more images left out]"
_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")  # as chat APIs allow
_TARGET = "target_image"
_REASON_CHARS = 300


class ToolContext:
    """What a tool's function can see.

    Attributes:
        sample: The row, gold answer included.
        settings: The environment's settings.
    """

    def __init__(self, episode: Episode, render: Render) -> None:
        self.sample: Sample = episode.sample
        self.settings: Settings = episode.settings
        self._episode = episode
        self._render = render

    def picture(self, number: int) -> Image.Image:
        """Return a copy of a picture, by the number that the model knows, at full resolution.

        If there is no such picture, or it was dropped, the call ends and the model is told so.
        """
        seen = find_target(self._episode, number).view
        x1, y1, x2, y2 = seen.pixel_box
        view = View(seen.source, seen.pixel_box, (x2 - x1, y2 - y1)).turned(seen.degrees)
        return Image.fromarray(self._render([view])[0]).copy()


class FunctionTool(Tool):
    """What `@tool` returns. It can still be called as the function."""

    def __init__(
        self,
        function: Callable[..., Any],
        name: str | None,
        modalities: Sequence[str],
        overlap: Overlap | None,
        canonical: Canonical | None,
    ) -> None:
        if not callable(function) or not hasattr(function, "__name__"):
            raise InputError(
                f"@tool needs a function or a method, not {function!r:.80}. To name the tool, "
                "write @tool(name=...)."
            )
        update_wrapper(self, function)
        self.function = function
        self.name = name or function.__name__
        self.description = inspect.getdoc(function) or ""
        self.modalities = (modalities,) if isinstance(modalities, str) else tuple(modalities)
        self.has_overlap = overlap is not None
        self._overlap = overlap
        self._canonical = canonical
        self._signature = Signature(function)
        self.parameters = self._signature.schema
        self._logged: set[str] = set()
        if not _NAME.fullmatch(self.name):
            raise self._complaint("needs a name of up to 64 letters, digits, _ and -.")
        if inspect.iscoroutinefunction(function):
            raise self._complaint("is async. Write it with def, and call asyncio.run inside.")
        if not self.modalities or not set(self.modalities) <= set(Tool.modalities):
            raise self._complaint(f"has modalities={modalities!r}. Give 'image', 'video' or both.")
        if (overlap is None) != (canonical is None):
            raise self._complaint("has only one of overlap and canonical. Give both or neither.")

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.function(*arguments, **keywords)

    @property
    def entry(self) -> str:
        return f"{self.function.__module__}:{self.function.__name__}"

    def check(self, episode: Episode, arguments: Arguments) -> tuple[Picture, ...]:
        with self._faults_as_refusals(episode):  # a type may bring a validator of the user's
            target = self._signature.read(arguments).get(_TARGET)
        if type(target) is int:
            find_target(episode, target)
        return ()

    def run(self, episode: Episode, arguments: Arguments, render: Render) -> ToolResult:
        def work() -> ToolResult:
            values = self._signature.read(arguments)
            return _as_result(self.function(ToolContext(episode, render), **values), episode)

        with self._faults_as_refusals(episode):
            return _within(episode.settings.tool_seconds, work)

    def example(self, rng: random.Random, episode: Episode | None = None) -> ToolAction:
        arguments = random_value(self.parameters, rng)
        if type(arguments.get(_TARGET)) is int:
            arguments[_TARGET] = rng.choice(targets(episode))
        return Call(self.name, arguments)

    def has_evidence(self, episode: Episode) -> bool:
        return bool(self.canonical(episode))

    def canonical(self, episode: Episode) -> tuple[Call, ...]:
        try:
            arguments = self._canonical(episode.sample) if self._canonical else None
        except Exception as error:
            raise self._complaint(
                f"has a canonical function that raised {error!r:.200} on row "
                f"{episode.sample.id!r}. Return None for a row that has no evidence."
            ) from error
        if arguments is None:
            return ()
        if not isinstance(arguments, Mapping):
            raise self._complaint(
                f"has the canonical call {arguments!r:.80} on row {episode.sample.id!r}. "
                "Return a dict of arguments, or None."
            )
        return (Call(self.name, arguments).as_call(),)

    def overlap(self, episode: Episode, arguments: Arguments) -> float | None:
        if self._overlap is None:
            return None
        with self._faults_as_refusals(episode):  # as when it divides by an empty box's area
            value = self._overlap(episode.sample, self._signature.read(arguments))
        if not isinstance(value, Real) or not 0 <= float(value) <= 1:
            raise self._complaint(
                f"has an overlap of {value!r:.80} on row {episode.sample.id!r}. "
                "Return a number from 0 to 1."
            )
        return float(value)

    @contextmanager
    def _faults_as_refusals(self, episode: Episode) -> Iterator[None]:
        """Guard the user's code that a model's arguments reach, so that no call can end a run."""
        settings = episode.settings
        try:
            yield
        except MediaError:  # the row's fault, and not the tool's
            raise
        except Refusal as refusal:
            code = _plain(str(refusal.code), _REASON_CHARS) or "refused"
            raise Refusal(code, _plain(str(refusal.reason), settings.tool_chars)) from None
        except _OutOfTime:
            self._log_once("ran over tool_seconds", None)
            reason = f"{self.name} took over {settings.tool_seconds:g} seconds."
            raise Refusal(TIMED_OUT, reason) from None
        except (Exception, SystemExit) as error:
            kind = type(error).__name__
            self._log_once(f"raised {kind}", error)
            reason = _plain(f"{self.name} failed. {kind}: {error}", _REASON_CHARS)
            raise Refusal(FAILED, reason) from None

    def _log_once(self, fault: str, error: BaseException | None) -> None:
        if fault not in self._logged:
            self._logged.add(fault)
            logging.getLogger("reframe_env.tools").warning(
                "The tool %s %s. The model is told so, and each such call counts as failed.",
                self.name,
                fault,
                exc_info=error,
            )

    def _complaint(self, text: str) -> InputError:
        return InputError(f"The tool {self.name!r} {text}")


@overload
def tool(function: Callable[..., Any], /) -> FunctionTool: ...
@overload
def tool(
    *,
    name: str | None = None,
    modalities: Sequence[str] = Tool.modalities,
    overlap: Overlap | None = None,
    canonical: Canonical | None = None,
) -> Callable[[Callable[..., Any]], FunctionTool]: ...
def tool(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    modalities: Sequence[str] = Tool.modalities,
    overlap: Overlap | None = None,
    canonical: Canonical | None = None,
) -> FunctionTool | Callable[[Callable[..., Any]], FunctionTool]:
    """Make a tool of a function. Its schema comes from the signature and the docstring.

    The function takes a `ToolContext` and then typed arguments. It returns text, a PIL image, or
    a list of both.

    Args:
        name: What the model calls it; by default the function's name.
        modalities: The rows on which it is offered.
        overlap: Given the sample and a call's arguments, how well they match the evidence, from 0
            to 1. It is called often, so it must be pure and quick.
        canonical: Given the sample, the arguments that fetch its evidence, or None if it has none.
    """
    make = partial(
        FunctionTool, name=name, modalities=modalities, overlap=overlap, canonical=canonical
    )
    return make if function is None else make(function)


def was_cut(attempt: Attempt) -> bool:
    """Return whether a limit took something from what a function returned."""
    return any(line.endswith((_CUT, _LEFT_OUT)) for line in attempt.text.splitlines())


class _OutOfTime(BaseException):
    """Not an `Exception`, so that a tool's own handler does not swallow it."""


def _within(seconds: float, work: Callable[[], ToolResult]) -> ToolResult:
    """Return what `work` returns, or raise `_OutOfTime`.

    It runs in a thread: a signal would reach only the main thread, and a process of its own could
    not share the models that a tool has loaded.
    """
    outcome: list[ToolResult | BaseException] = []

    def attempt() -> None:
        try:
            outcome.append(work())
        except BaseException as error:
            outcome.append(error)

    thread = threading.Thread(target=attempt, name="reframe-tool", daemon=True)
    thread.start()
    thread.join(seconds)
    if not outcome:
        # This ends the thread at its next line of Python, so that a loop does not spin on for the
        # rest of the run. A call into C is left to finish.
        ctypes.pythonapi.PyThreadState_SetAsyncExc(
            ctypes.c_ulong(thread.ident or 0), ctypes.py_object(_OutOfTime)
        )
        raise _OutOfTime
    if isinstance(outcome[0], BaseException):
        raise outcome[0]
    return outcome[0]


def _as_result(returned: object, episode: Episode) -> ToolResult:
    """Return a function's value within the limits. Text becomes the caption of the next picture."""
    settings = episode.settings
    items = returned if isinstance(returned, list | tuple) else [returned]
    pictures: list[Picture] = []
    lines: list[str] = []
    room = settings.tool_chars
    left_out = 0
    for item in items:
        if isinstance(item, str | Real):
            text = str(item)
            if room >= -1:  # lower once a text has been cut, and then the rest is left out
                lines.append(_plain(text, max(0, room)))
                room -= len(text) + 1
        elif not isinstance(item, Image.Image):
            raise TypeError(f"it returned a {type(item).__name__}, not text or a PIL image")
        elif len(pictures) < settings.tool_pictures:
            number = episode.next_id + len(pictures)
            pictures.append(_as_picture(item, number, "\n".join(lines), settings))
            lines = []
        else:
            left_out += 1
    if left_out:
        lines.append(f"[{left_out}{_LEFT_OUT}")
    return ToolResult(tuple(pictures), "\n".join(lines))


def _as_picture(image: Image.Image, number: int, caption: str, settings: Settings) -> Picture:
    if 0 in image.size:
        raise ValueError(f"its picture is empty, at {image.width} x {image.height} pixels")
    try:
        plain = images.plain_image(image, "its picture", settings)
    except MediaError as error:  # this one is the tool's fault, and not the row's
        raise ValueError(str(error)) from None
    source = images.inline_source(plain, settings.crop_tokens * settings.pixels_per_token**2)
    view = view_of(source, settings.crop_tokens, settings)
    return Picture(number, view, root=0, box=(0, 0, GRID, GRID), caption=caption)


def _plain(text: str, most: int) -> str:
    """Return up to `most` characters, as an exact `str` that any tokenizer or file can take."""
    if len(text) > most:
        text = text[:most] + _CUT
    return text.encode(errors="replace").decode()
