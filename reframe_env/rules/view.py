"""Pictures as values: where the pixels are, not the pixels."""

from dataclasses import dataclass
from typing import Literal

from reframe_env.rules.geometry import Box, Size, fit
from reframe_env.rules.settings import Settings


@dataclass(frozen=True, slots=True)
class Source:
    """One full-resolution picture: an image, a video's frame, a scene, flat grey or a tool's own.

    Attributes:
        location: An absolute path, a drawn scene's name, or an inline picture's PNG in base64.
        size: Width and height of the upright picture.
        frame: The frame's place in its video, from 0, in display order.
        time_s: When that frame appears.
        modified_ns: When the file last changed, so that no cache serves what it used to hold.
    """

    kind: Literal["image", "video", "drawn", "grey", "inline"]
    location: str
    size: Size
    frame: int | None = None
    time_s: float | None = None
    modified_ns: int | None = None


@dataclass(frozen=True, slots=True)
class View:
    """The pixels `pixel_box` of `source`, turned clockwise by `degrees`, and shown at `size`.

    Equal views are equal pixels, so a view is a cache key.
    """

    source: Source
    pixel_box: Box
    size: Size
    degrees: int = 0

    def turned(self, degrees: int) -> "View":
        """Return this view turned further clockwise, by a multiple of 90."""
        if not degrees:
            return self
        width, height = self.size
        size = (height, width) if degrees % 180 else self.size
        return View(self.source, self.pixel_box, size, (self.degrees + degrees) % 360)

    def __repr__(self) -> str:
        # Stored keys were made from this text, so an upright view's must stay as it is.
        turn = f", degrees={self.degrees}" if self.degrees else ""
        return f"View(source={self.source!r}, pixel_box={self.pixel_box}, size={self.size}{turn})"


def view_of(source: Source, budget: int, settings: Settings, pixel_box: Box | None = None) -> View:
    """Return the view of a box, or of the whole source, that costs at most `budget` tokens."""
    box = pixel_box or (0, 0, *source.size)
    x1, y1, x2, y2 = box
    size = fit(
        x2 - x1, y2 - y1, budget=budget, floor=settings.min_tokens, unit=settings.pixels_per_token
    )
    return View(source, box, size)


def count_tokens(view: View, settings: Settings) -> int:
    return view.size[0] * view.size[1] // settings.pixels_per_token**2
