"""The evidence in one of our rows. It is tight and in real units, and is expanded here, once."""

import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from reframe_env.datasets import fields
from reframe_env.errors import InputError
from reframe_env.rules.sample import Evidence, box_evidence, frame_evidence
from reframe_env.rules.settings import Settings
from reframe_env.rules.toolbox import SHIPPED
from reframe_env.rules.view import Source

BOX = "[x1, y1, x2, y2]"
SPAN = "[start, end]"
# Each field of boxes, with how it lays out one. Its name is all that says which unit it is in.
BOX_FIELDS = {
    "boxes_px": (BOX, "in pixels"),
    "boxes_xywh_px": ("[x, y, width, height]", "in pixels"),
    "boxes_1000": (BOX, "from 0 to 1000"),
    "boxes_unit": (BOX, "from 0 to 1"),
}
_FULL_SIDE = {"boxes_1000": 1000, "boxes_unit": 1}
MAX_BOXES = 256
_NEAR_S = 0.5  # a frame this near to a span is taken to show it
_SAME_BOX_PX = 1  # rounding moves an edge by this much

# Names that other datasets give to evidence, in one column or in one for each number.
_BOX_NAME = re.compile(
    r"box|evidence|(?:^|_)(?:bb|rects?|rectangles?|regions?|rois?|coords?|coordinates|xyxy|xywh"
    r"|crops?|locations?)(?:_|$)"
)
_SPAN_NAME = re.compile(
    r"span|evidence|(?:^|_)(?:segments?|time_?stamps?|intervals?|windows?|moments?|ranges?|times?"
    r"|ts|locations?|start_end)(?:_|$)"
)
_BOX_COLUMNS = (
    ("x1", "y1", "x2", "y2"),
    ("x0", "y0", "x1", "y1"),
    ("xmin", "ymin", "xmax", "ymax"),
    ("x_min", "y_min", "x_max", "y_max"),
    ("left", "top", "right", "bottom"),
    ("left", "top", "width", "height"),
    ("x", "y", "w", "h"),
    ("x", "y", "width", "height"),
)
_SPAN_COLUMNS = tuple(
    (f"start{suffix}", f"end{suffix}") for suffix in ("", "_s", "_time", "_sec", "_seconds")
)


def read_boxes(row: Mapping[str, Any], sources: Sequence[Source], settings: Settings) -> Evidence:
    """Return the evidence of a row's boxes and `box_images`. A repeated box counts once."""
    name = _box_field(row)
    boxes = fields.number_lists(row, name, BOX_FIELDS[name][0])
    if not boxes:
        return Evidence(tool="crop")
    if len(boxes) > MAX_BOXES:
        raise InputError(f"{name} holds {len(boxes)} boxes. Give {MAX_BOXES} at most.")
    distinct: list[tuple[list[float], int]] = []
    for given, image in zip(boxes, _box_images(row, len(boxes), len(sources)), strict=True):
        box = _in_pixels(given, name, sources[image - 1])
        if not any(on == image and _is_same_box(box, other) for other, on in distinct):
            distinct.append((box, image))
    images = [image for _, image in distinct]
    return box_evidence([box for box, _ in distinct], images, sources, settings)


def read_spans(row: Mapping[str, Any], sources: Sequence[Source], settings: Settings) -> Evidence:
    """Return the evidence of `spans_s`: the candidate frames in each span, or else the nearest.

    Boxes beside it say where in those frames to look.
    """
    spans = fields.number_lists(row, "spans_s", SPAN)
    boxed = read_boxes({name: row.get(name) for name in BOX_FIELDS}, sources[:1], settings)
    if boxed.boxes and not spans:
        raise InputError(
            f"{_box_field(row)} on a video needs spans_s, to say when. Give both, or no boxes."
        )
    if not spans:
        return Evidence(tool="select")
    times_s = [source.time_s for source in sources if source.time_s is not None]
    if not times_s:
        raise InputError(
            "spans_s needs a video file, since separate frames have no times. "
            "Give the file, or no spans."
        )
    frames = []
    missed = []
    for start, end in spans:
        if not 0 <= start <= end or start > times_s[-1] + 1:
            raise InputError(
                f"spans_s holds [{start:g}, {end:g}], which is reversed or outside the video's "
                f"{times_s[-1]:.1f} seconds. Give [start, end] in seconds."
            )
        distances_s = [max(start - time, time - end, 0) for time in times_s]
        within = [number for number, gap in enumerate(distances_s, 1) if gap < 1e-9]
        nearest = distances_s.index(min(distances_s)) + 1
        if min(distances_s) <= _NEAR_S:
            frames += within or [nearest]
        else:
            missed.append(nearest)
    evidence = frame_evidence(frames or missed, len(sources), settings)
    # Shipped tools alone, since reading a row must not import a user's.
    can_seek = any(SHIPPED[name].needs_times for name in SHIPPED.keys() & set(settings.tools or ()))
    if not frames and not can_seek:
        # No tool can show the event. A reward for the nearest frame would teach a wrong look.
        evidence = Evidence(tool="select")
    return replace(
        evidence,
        spans_s=tuple(dict.fromkeys((start, end) for start, end in spans)),
        boxes=boxed.boxes,
        original_boxes=boxed.original_boxes,
        box_step=boxed.box_step,
    )


def refuse_misnamed(row: Mapping[str, Any], modality: str) -> None:
    """Raise if a row holds evidence under another name only, which would be lost in silence."""
    if row.keys() & {*BOX_FIELDS, "spans_s", "tool_metadata"}:
        return
    nested = row.get("extra_info")  # where verl keeps a row's other columns
    if isinstance(nested, Mapping):
        row = {**row, **{f"extra_info.{name}": value for name, value in nested.items()}}
    if modality == "image":
        names = _misnamed(row, _BOX_NAME, BOX, _BOX_COLUMNS)
        units = (f"{name} for {layout} {unit}" for name, (layout, unit) in BOX_FIELDS.items())
        fix = ", ".join(units)
    else:
        names = _misnamed(row, _SPAN_NAME, SPAN, _SPAN_COLUMNS)
        fix = f"spans_s, as a list of {SPAN} in seconds"
    if not names:
        return
    source = names[0] if len(names) == 1 else " ".join(f"{{{name}}}" for name in names)
    pair = shlex.quote(f",FIELD={source:.80}")
    column = names[0].partition(".")[0]
    raise InputError(
        f"it seems to hold evidence in {', '.join(names):.80}, which is not read. Give it in the "
        f"field {fix}. To do so without editing the file, put {pair} after its name. "
        f"If it is something else, rename it _{column:.40}, or put ,_{column:.40}={column:.40}"
    )


def _misnamed(
    row: Mapping[str, Any], pattern: re.Pattern[str], layout: str, groups: Sequence[Sequence[str]]
) -> Sequence[str]:
    for name, value in row.items():
        if (
            not name.startswith("_")
            and pattern.search(name.rpartition(".")[2])
            and _holds(value, layout, groups)
        ):
            return [name]
    for group in groups:
        if all(name in row for name in group) and _holds([row[n] for n in group], layout, ()):
            return group
    return ()


def _holds(value: object, layout: str, groups: Sequence[Sequence[str]]) -> bool:
    """Return whether a value reads as boxes or spans: as numbers, or as objects with such keys."""
    first = value[0] if isinstance(value, list) and value else value
    if isinstance(first, Mapping):
        return any(set(group) <= first.keys() for group in groups)
    with suppress(InputError):
        return bool(fields.number_lists({"value": value}, "value", layout))
    return False


def _box_images(row: Mapping[str, Any], num_boxes: int, num_images: int) -> list[int]:
    given = "" if fields.is_absent(row.get("box_images")) else str(row["box_images"])
    numbers = [re.sub(r"\.0+$", "", word) for word in re.findall(r"[^\s,;|'\"\[\]()]+", given)]
    if not numbers and num_images == 1:
        return [1] * num_boxes
    if len(numbers) != num_boxes or not set(numbers) <= {str(n + 1) for n in range(num_images)}:
        raise InputError(
            f"box_images must give each of the {num_boxes} box(es) an image from 1 to {num_images}."
        )
    return [int(number) for number in numbers]


def _box_field(row: Mapping[str, Any]) -> str:
    filled = [name for name in BOX_FIELDS if not fields.is_absent(row.get(name))]
    if len(filled) > 1:
        raise InputError(f"it has both {filled[0]} and {filled[1]}. Give its boxes in one unit.")
    return filled[0] if filled else "boxes_px"


def _in_pixels(given: Sequence[float], name: str, source: Source) -> list[float]:
    """Return a box of the field `name` as corners in pixels, once it is known to fit."""
    width, height = source.size
    x1, y1, x2, y2 = given
    if name == "boxes_xywh_px":
        x2 += x1
        y2 += y1
    elif name in _FULL_SIDE:
        # Rounded, so that 0.3 of 1000 pixels is 300 and not a hair less.
        x1, x2 = (round(x * width / _FULL_SIDE[name], 6) for x in (x1, x2))
        y1, y2 = (round(y * height / _FULL_SIDE[name], 6) for y in (y1, y2))
    is_inside = min(x1, y1) >= -1 and x2 <= width + 1 and y2 <= height + 1  # but for rounding
    # On a large picture, fractions of 1 would pass for thousandths, in its top left corner.
    is_fraction = name == "boxes_1000" and max(given) <= 1
    if not is_inside or min(x2 - x1, y2 - y1) < 1 or is_fraction:
        layout, unit = BOX_FIELDS[name]
        others = ", ".join(other for other in BOX_FIELDS if other != name)
        raise InputError(
            f"{name} holds [{', '.join(f'{number:g}' for number in given)}], which is under a "
            f"pixel across or outside the {width} x {height} image. Give {layout} {unit} of the "
            f"upright image, or use the field of its unit: {others}."
        )
    return [x1, y1, x2, y2]


def _is_same_box(a: Sequence[float], b: Sequence[float]) -> bool:
    return all(abs(ours - theirs) <= _SAME_BOX_PX for ours, theirs in zip(a, b, strict=True))
