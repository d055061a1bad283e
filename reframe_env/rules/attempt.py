"""A call, and what came of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from reframe_env.rules.geometry import WHOLE, Box, FloatBox
from reframe_env.rules.view import View


@dataclass(frozen=True, slots=True)
class Call:
    """A tool's name and its arguments as JSON values, right or wrong."""

    name: str
    arguments: Mapping[str, Any] = field(hash=False)


@dataclass(frozen=True, slots=True)
class Picture:
    """A picture that a tool returned.

    Attributes:
        root: The original image's id, or the candidate frame's index, that its pixels come from.
        root_box: What it covers, on the root's grid.
        box: The box that was asked for, on the target's grid. None for a selected frame.
    """

    id: int
    view: View
    root: int
    root_box: FloatBox = WHOLE
    box: Box | None = None


@dataclass(frozen=True, slots=True)
class Attempt:
    """A counted call: the pictures that it returned, or an error code and a sentence that says what to change.

    Attributes:
        output: What the call printed, in a dialect whose calls are code.
    """

    call: Call
    pictures: tuple[Picture, ...] = ()
    error: str | None = None
    reason: str = ""
    output: str = ""
