"""What an agent can do in a turn.

Typed actions are not checked when they are built. The tools judge them exactly as they judge a model's text, so a bad
box is an observation whichever way it arrives.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from reframe_env.rules.attempt import Attempt, Call

Finish = Literal["stop", "length"]


@dataclass(frozen=True, slots=True)
class CropImage:
    """Look closer at one box (`bbox_2d`) or several (`bboxes_2d`): left, top, right, bottom, in thousandths."""

    target_image: int = 1
    bbox_2d: Sequence[int] | None = None
    bboxes_2d: Sequence[Sequence[int]] | None = None

    def as_call(self) -> Call:
        arguments = {
            "target_image": self.target_image,
            "bbox_2d": self.bbox_2d,
            "bboxes_2d": self.bboxes_2d,
        }
        return Call(
            "crop", {key: _as_json(value) for key, value in arguments.items() if value is not None}
        )


@dataclass(frozen=True, slots=True)
class SelectFrames:
    """Look closer at some of a video's candidate frames, numbered from 1."""

    target_frames: Sequence[int]

    def as_call(self) -> Call:
        return Call("select", {"target_frames": _as_json(self.target_frames)})


@dataclass(frozen=True, slots=True)
class Answer:
    """End the episode with a well-formed boxed answer."""

    text: str


@dataclass(frozen=True, slots=True)
class Reply:
    """A model's raw turn.

    Attributes:
        finish: "length" if a token limit cut it off.
        ids: The tokens exactly as sampled, where the engine knows them.
        logprobs: The sampler's log-probability of each, after temperature and before top-p.
        weights_version: In training, how many optimiser steps lay behind the weights that drew it.
    """

    text: str
    finish: Finish = "stop"
    ids: tuple[int, ...] | None = None
    logprobs: tuple[float, ...] | None = None
    weights_version: int | None = None


@dataclass(frozen=True, slots=True)
class Move:
    """A turn as the rules see it, once a dialect has read it: its text, and the call in it if there is one.

    Attributes:
        attempt: What the call gives, from a dialect with tools of its own. Otherwise ours run it.
        answer: The turn's answer, from a dialect that finds it in its own way; `faults` likewise.
    """

    text: str
    call: Call | None = None
    finish: Finish = "stop"
    attempt: Attempt | None = None
    answer: str | None = None
    faults: tuple[str, ...] | None = None


Action = CropImage | SelectFrames | Answer | Reply | Move | str


def _as_json(value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy and torch values
        return value.tolist()
    return [_as_json(item) for item in value] if isinstance(value, list | tuple | range) else value
