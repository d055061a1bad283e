"""A crop tool for the rivals: regions of the inputs become pictures, within our token budget."""

from collections.abc import Sequence
from dataclasses import dataclass

from reframe_env.rules.attempt import Attempt, Call, Picture, Refusal
from reframe_env.rules.geometry import GRID, Box, FloatBox, Size, fit, to_grid
from reframe_env.rules.state import Episode
from reframe_env.rules.view import View


@dataclass(frozen=True, slots=True)
class Region:
    """A picture as an agent measures it: `size` pixels that show `box_px` of input `root`."""

    root: int
    box_px: FloatBox
    size: Size

    def crop(self, box: Sequence[float]) -> "Region":
        """Return the part within a box in this picture's own pixels. What sticks out is clipped."""
        x1, y1, x2, y2 = (
            min(side, max(0, value)) for value, side in zip(box, self.size * 2, strict=True)
        )
        if x1 >= x2 or y1 >= y2:
            size = "{}x{}".format(*self.size)
            raise Refusal(
                "empty_crop",
                f"The box holds none of the {size} image. Give x1 < x2 and y1 < y2 within it.",
            )
        left, top, right, bottom = self.box_px
        across = (right - left) / self.size[0]
        down = (bottom - top) / self.size[1]
        box_px = (left + x1 * across, top + y1 * down, left + x2 * across, top + y2 * down)
        return Region(self.root, box_px, (max(1, round(x2 - x1)), max(1, round(y2 - y1))))

    def locate(self, box_px: Sequence[float]) -> Box:
        """Return a box of the original in the pixels of this picture, which shows all of it."""
        sides = zip(box_px, self.size * 2, self.box_px[2:] * 2, strict=True)
        x1, y1, x2, y2 = (round(value * seen / whole) for value, seen, whole in sides)
        x1 = min(x1, self.size[0] - 1)
        y1 = min(y1, self.size[1] - 1)
        return x1, y1, max(x2, x1 + 1), max(y2, y1 + 1)

    @property
    def pixel_box(self) -> Box:
        x1, y1, x2, y2 = map(round, self.box_px)
        return x1, y1, x2, y2


def cut(episode: Episode, regions: Sequence[Region], *, keep_size: bool = False) -> Attempt:
    """Return regions as the pictures of a crop, cut from the full-resolution source.

    Args:
        keep_size: Show each at the size that the agent gave it, not the source's, as far as the
            budget allows.
    """
    settings = episode.settings
    pictures = []
    if len(regions) > settings.max_boxes:
        raise Refusal(
            "too_many_pictures",
            f"At most {settings.max_boxes} images can be returned. Ask for fewer.",
        )
    for number, region in enumerate(regions, episode.next_id):
        source = episode.sample.sources[region.root - 1]
        box = region.pixel_box
        x1, y1, x2, y2 = box
        if x1 == x2 or y1 == y2:
            raise Refusal("empty_crop", "The box is less than a pixel across. Make it larger.")
        if episode.dropped and not any(_shows(picture, region) for picture in episode.returned):
            raise Refusal(
                "target_dropped", "The original is gone. Stay within an image that was returned."
            )
        wanted = region.size if keep_size else (x2 - x1, y2 - y1)
        size = fit(
            *wanted,
            budget=settings.crop_tokens,
            floor=settings.min_tokens,
            unit=settings.pixels_per_token,
        )
        left, top, right, bottom = (
            value * GRID / side for value, side in zip(box, source.size * 2, strict=True)
        )
        view = View(source, box, size)
        root_box = (left, top, right, bottom)
        pictures.append(Picture(number, view, region.root, root_box, to_grid(box, source.size)))
    boxes = [list(region.pixel_box) for region in regions]
    return Attempt(
        Call("crop", {"target_image": regions[0].root, "boxes_px": boxes}), tuple(pictures)
    )


def _shows(picture: Picture, region: Region) -> bool:
    left, top, right, bottom = picture.view.pixel_box
    x1, y1, x2, y2 = region.pixel_box
    return picture.root == region.root and left <= x1 and top <= y1 and x2 <= right and y2 <= bottom
