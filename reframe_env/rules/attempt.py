"""A call, and what came of it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from reframe_env.rules.geometry import WHOLE, Box, FloatBox
from reframe_env.rules.view import View


class ToolAction(ABC):
    """An action that calls a tool."""

    __slots__ = ()

    @abstractmethod
    def as_call(self) -> "Call":
        """Return the call, with plain JSON values for arguments."""


@dataclass(frozen=True, slots=True)
class Call(ToolAction):
    """A tool's name and its arguments as JSON values, right or wrong. It is an action too."""

    name: str
    arguments: Mapping[str, Any] = field(hash=False)

    def as_call(self) -> "Call":
        return Call(self.name, {key: _as_json(value) for key, value in self.arguments.items()})


class Refusal(Exception):
    """Ends a call with an error code, and a sentence that tells the model what to change."""

    def __init__(self, code: str, reason: str) -> None:
        super().__init__(code, reason)
        self.code = code
        self.reason = reason


@dataclass(frozen=True, slots=True)
class Picture:
    """A picture that a tool returned.

    Attributes:
        root: The original image's id, or the candidate frame's index, that its pixels come from.
            A frame between candidates has the nearest. It is 0 if a tool made the pixels.
        root_box: What it covers, on the grid of the root as that stands upright.
        box: The box that was asked for, on the target's grid. None for a whole frame of a video.
        caption: The tool's text that comes before it.
    """

    id: int
    view: View
    root: int
    root_box: FloatBox = WHOLE
    box: Box | None = None
    caption: str = ""


@dataclass(frozen=True, slots=True)
class Attempt:
    """A counted call: what it returned, or an error code and a sentence that says what to change.

    It holds all that the rewards need, so they can be worked out again without the tool.

    Attributes:
        output: The text that follows the pictures.
        shaped: Whether it counts for shaping, the gate and dropout, or only if it fails.
        overlap: How well it matches the evidence, for a tool that is scored call by call.
        pure: Whether the rules alone would give it again. If not, a trajectory stores it.
    """

    call: Call
    pictures: tuple[Picture, ...] = ()
    error: str | None = None
    reason: str = ""
    output: str = ""
    shaped: bool = True
    overlap: float | None = None
    pure: bool = True

    @property
    def text(self) -> str:
        """All the text that it returned."""
        captions = [picture.caption for picture in self.pictures]
        return "\n".join(filter(None, [*captions, self.output]))


def _as_json(value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy and torch values
        return value.tolist()
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, list | tuple | range):
        return [_as_json(item) for item in value]
    return value
