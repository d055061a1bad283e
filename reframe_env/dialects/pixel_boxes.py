"""Boxes for models that count in pixels of a picture as it was shown, as Qwen2.5-VL does.

The rules and the tools always count in thousandths. In a call to any tool, the arguments `bbox_2d`
and `bboxes_2d` are boxes on the picture `target_image`, and are converted on the way in and out.
"""

from collections.abc import Callable
from typing import Any

from reframe_env.rules.attempt import Call, Refusal
from reframe_env.rules.geometry import GRID, Size
from reframe_env.rules.state import Episode
from reframe_env.tools.targets import find_target


def from_pixels(call: Call, episode: Episode) -> Call:
    """Return a model's call in thousandths. A box that sticks out is clipped."""
    return _convert(call, episode, lambda box, size: _rescale(box, size, (GRID, GRID)))


def to_pixels(call: Call, episode: Episode) -> Call:
    """Return a call in thousandths as the model would write it."""
    return _convert(call, episode, lambda box, size: _rescale(box, (GRID, GRID), size))


def _convert(call: Call, episode: Episode, convert: Callable[[Any, Size], Any]) -> Call:
    try:
        size = find_target(episode, call.arguments.get("target_image")).view.size
    except Refusal:  # which the tool will repeat
        return call
    arguments = dict(call.arguments)
    if "bbox_2d" in arguments:
        arguments["bbox_2d"] = convert(arguments["bbox_2d"], size)
    if isinstance(arguments.get("bboxes_2d"), list | tuple):
        arguments["bboxes_2d"] = [convert(box, size) for box in arguments["bboxes_2d"]]
    return Call(call.name, arguments)


def _rescale(box: Any, old: Size, new: Size) -> Any:
    """Return a box on another scale. What is no box stays as it is, for the tool to refuse."""
    if not isinstance(box, list | tuple) or len(box) != 4:
        return box
    if not all(type(value) in (int, float) and value == value for value in box):  # NaN is not
        return box
    x1, x2 = _rescale_side(box[0], box[2], old[0], new[0])
    y1, y2 = _rescale_side(box[1], box[3], old[1], new[1])
    return [x1, y1, x2, y2]


def _rescale_side(start: float, end: float, old: int, new: int) -> tuple[int, int]:
    start = min(old, max(0, start))
    end = min(old, max(0, end))
    first = round(start * new / old)
    last = round(end * new / old)
    if start < end and first == last:  # rounding must not empty a sound box
        first = min(first, new - 1)
        last = first + 1
    return first, last
