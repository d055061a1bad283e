"""Pictures as values: where the pixels are, not the pixels."""

from dataclasses import dataclass
from typing import Literal

from reframe_env.rules.geometry import Box, Size, fit
from reframe_env.rules.settings import Settings


@dataclass(frozen=True, slots=True)
class Source:
    """One full-resolution picture: an image file, a frame of a video file, a drawn scene or flat grey.

    Attributes:
        location: An absolute path, or a drawn scene's name.
        size: Width and height of the upright picture.
        frame: The frame's place in its video, from 0, in display order.
        time_s: When that frame appears.
        modified_ns: When the file was last changed, so that a cache never serves what it used to hold.
    """

    kind: Literal["image", "video", "drawn", "grey"]
    location: str
    size: Size
    frame: int | None = None
    time_s: float | None = None
    modified_ns: int | None = None


@dataclass(frozen=True, slots=True)
class View:
    """The pixels `pixel_box` of `source`, resized to `size`. Equal views are equal pixels, so a view is a cache key."""

    source: Source
    pixel_box: Box
    size: Size


def view_of(source: Source, budget: int, settings: Settings, pixel_box: Box | None = None) -> View:
    """Return the view of a box, or of the whole source, that costs at most `budget` tokens."""
    x1, y1, x2, y2 = box = pixel_box or (0, 0, *source.size)
    return View(
        source,
        box,
        fit(
            x2 - x1,
            y2 - y1,
            budget=budget,
            floor=settings.min_tokens,
            unit=settings.pixels_per_token,
        ),
    )


def count_tokens(view: View, settings: Settings) -> int:
    return view.size[0] * view.size[1] // settings.pixels_per_token**2
