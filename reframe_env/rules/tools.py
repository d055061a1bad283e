"""The crop and select tools. The order of the checks is part of the rules: it decides which error a call gets."""

import math
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

from reframe_env.rules import geometry
from reframe_env.rules.attempt import Attempt, Call, Picture
from reframe_env.rules.geometry import GRID, WHOLE, Box, FloatBox
from reframe_env.rules.state import Episode
from reframe_env.rules.view import view_of


class _Refusal(Exception):
    """Carries an error code and a reason out of a tool."""


def execute(episode: Episode, call: Call) -> Attempt:
    """Return what `call` would give now. Any arguments at all are safe."""
    try:
        offered = " or ".join(episode.tools)
        if call.name not in ("crop", "select"):
            raise _Refusal(
                "unknown_tool", f"There is no tool called {call.name[:60]!r}. Use {offered}."
            )
        if call.name not in episode.tools:
            raise _Refusal(
                "tool_disabled", f"The {call.name} tool is not offered here. Use {offered}."
            )
        return Attempt(call, (_crop if call.name == "crop" else _select)(episode, call.arguments))
    except _Refusal as refusal:
        code, reason = refusal.args
        return Attempt(call, error=code, reason=reason)


def read_boxes(arguments: Mapping[str, Any], max_boxes: int) -> tuple[Box, ...] | None:
    """Return a crop's boxes, or None if they break the box rule."""
    if ("bbox_2d" in arguments) == ("bboxes_2d" in arguments):
        return None
    values = [arguments["bbox_2d"]] if "bbox_2d" in arguments else arguments["bboxes_2d"]
    if not isinstance(values, list | tuple) or not 1 <= len(values) <= max_boxes:
        return None
    boxes = tuple(box for box in map(geometry.as_box, values) if box)
    return boxes if len(set(boxes)) == len(values) else None


def _crop(episode: Episode, arguments: Mapping[str, Any]) -> tuple[Picture, ...]:
    settings = episode.settings
    root, parent = _find_target(episode, arguments.get("target_image"))
    boxes = read_boxes(arguments, settings.max_boxes)
    if boxes is None:
        raise _Refusal(
            "bad_boxes",
            f"Give either bbox_2d, one box, or bboxes_2d, 1 to {settings.max_boxes} different boxes. "
            "A box is [x1, y1, x2, y2]: whole numbers from 0 to 1000, with x1 < x2 and y1 < y2.",
        )
    if sum(map(geometry.area, boxes)) > round(settings.max_crop_area * GRID**2):
        raise _Refusal(
            "area",
            f"The boxes add up to over {settings.max_crop_area:.0%} of the image. Ask for less.",
        )

    source = episode.sample.sources[root - 1]
    pictures = []
    for number, box in enumerate(boxes, episode.next_id):
        root_box = geometry.nest(box, parent)
        x1, y1, x2, y2 = pixel_box = geometry.to_pixels(root_box, source.size)
        short, long = sorted((x2 - x1, y2 - y1))
        if short == 0:
            raise _Refusal(
                "empty_crop", f"The box {list(box)} is less than a pixel across. Make it larger."
            )
        if long / short >= settings.max_crop_aspect:
            raise _Refusal("aspect", f"The box {list(box)} is too thin. Widen its short side.")
        pictures.append(
            Picture(
                number,
                view_of(source, settings.crop_tokens, settings, pixel_box),
                root,
                root_box,
                box,
            )
        )
    return tuple(pictures)


def _find_target(episode: Episode, target: object) -> tuple[int, FloatBox]:
    """Return the root of the picture that `target` names, and the part of that root which it shows."""
    if type(target) is not int:
        raise _Refusal("bad_target_type", "Give target_image as an integer, such as 1.")
    returned = episode.returned
    is_video = episode.sample.modality == "video"
    is_original = 1 <= target <= (1 if is_video and returned else len(episode.sample.sources))
    if is_original and episode.dropped:
        raise _Refusal(
            "target_dropped", "The original is gone. Target an image that a tool returned."
        )
    if is_original and not (is_video and returned):
        return target, WHOLE
    for picture in returned:
        if picture.id == target:
            return picture.root, picture.root_box
    first = returned[0].id if returned and (is_video or episode.dropped) else 1
    last = returned[-1].id if returned else len(episode.sample.sources)
    raise _Refusal(
        "bad_target", f"There is no such image. Give a target_image from {first} to {last}."
    )


def _select(episode: Episode, arguments: Mapping[str, Any]) -> tuple[Picture, ...]:
    settings = episode.settings
    sample = episode.sample
    previous = episode.selection
    count = len(sample.sources) if sample.modality == "video" else 0
    frames = arguments.get("target_frames")
    if (
        not isinstance(frames, list | tuple)
        or not frames
        or any(type(frame) is not int for frame in frames)
    ):
        raise _Refusal(
            "bad_frames_type", "Give target_frames as a list of integers, such as [3, 4, 5]."
        )
    if any(a >= b for a, b in pairwise(frames)):
        raise _Refusal("frames_order", "List the frames in increasing order, each once.")
    if frames[0] < 1 or frames[-1] > count:
        raise _Refusal(
            "frames_range",
            f"Frames run from 1 to {count}." if count else "There is no video to select from.",
        )
    if episode.dropped and not previous:
        raise _Refusal(
            "video_dropped",
            "The video is gone, so no frame can be selected. Use what was returned.",
        )
    if previous and not set(frames) < set(previous):
        raise _Refusal(
            "not_subset", f"Choose some of the frames already selected: {list(previous)}."
        )
    most = math.floor(len(previous or sample.sources) * settings.max_select_share)
    if len(frames) > most:
        raise _Refusal(
            "too_many_frames", f"At most {most} frames can be selected now. Ask for fewer."
        )

    left = settings.select_tokens - episode.select_tokens_used
    reserve = (
        math.floor(len(frames) * settings.max_select_share) if episode.calls_left > 1 else 0
    )  # for narrowing
    share = left // (len(frames) + reserve)
    if share < settings.min_selected_frame_tokens:
        raise _Refusal("token_budget", "There is no room for that many frames. Ask for fewer.")
    budget = min(settings.selected_frame_tokens, share)
    return tuple(
        Picture(number, view_of(sample.sources[frame - 1], budget, settings), frame)
        for number, frame in enumerate(frames, episode.next_id)
    )
