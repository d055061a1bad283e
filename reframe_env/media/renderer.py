"""Turning views into pixels. Each source is decoded once, and each view is resized once."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from reframe_env.errors import MediaError
from reframe_env.media import frame_cache, images, scenes, videos
from reframe_env.media.cache import ByteCache
from reframe_env.rules.geometry import Size
from reframe_env.rules.settings import Settings
from reframe_env.rules.view import Source, View

Pixels = TypeVar("Pixels")
# As its reader gives it, so that it is converted once at most.
Decoded = Image.Image | NDArray[np.uint8]
GREY = (128, 128, 128)
_HELD_PX = 2**26


class Renderer(ABC, Generic[Pixels]):
    """Returns upright uint8 RGB pictures, height x width x 3.

    They are the cache's own: copy one before changing it.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        # Apart, or a batch's sources, which are far larger, would push out their own views.
        self.views: ByteCache[View, Pixels] = ByteCache(settings.cache_mb * 2**20)
        self.sources: ByteCache[Source, Any] = ByteCache(settings.cache_mb * 2**20)

    def render(self, views: Sequence[View]) -> list[Pixels]:
        upright = self._render_upright([view.turned(-view.degrees) for view in views])
        return [
            self._turn(pixels, view.degrees) if view.degrees else pixels
            for pixels, view in zip(upright, views, strict=True)
        ]

    def forget(self, locations: Collection[str]) -> None:
        """Free what is kept of the sources at these locations, which will not be wanted again."""
        self.views.discard(lambda view: view.source.location in locations)
        self.sources.discard(lambda source: source.location in locations)

    def _render_upright(self, views: Sequence[View]) -> list[Pixels]:
        found: dict[View, Any] = {view: self.views.get(view) for view in views}
        wanted: dict[Source, list[View]] = defaultdict(list)
        for view, pixels in found.items():
            if pixels is None:
                wanted[view.source].append(view)
        for jobs in self._jobs(wanted):
            for (_, view), pixels in zip(jobs, self._resize(jobs), strict=True):
                found[view] = pixels
                self.views.put(view, pixels, 3 * view.size[0] * view.size[1])
        return [found[view] for view in views]

    @abstractmethod
    def copy(self, pixels: Pixels) -> Pixels: ...

    @abstractmethod
    def _turn(self, pixels: Pixels, degrees: int) -> Pixels:
        """Return a picture turned clockwise."""

    @abstractmethod
    def _hold(self, image: Decoded) -> Any:
        """Return a decoded source in the form that `_resize` takes."""

    @abstractmethod
    def _resize(self, jobs: Sequence[tuple[Any, View]]) -> list[Pixels]:
        """Return the pixels of views, each given with its held source."""

    def _jobs(self, wanted: Mapping[Source, Sequence[View]]) -> Iterator[list[tuple[Any, View]]]:
        """Yield views a few sources at a time, so that a batch larger than the cache fits."""
        jobs: list[tuple[Any, View]] = []
        held_px = 0
        for source, held in self._sources(wanted):
            jobs += [(held, view) for view in wanted[source]]
            held_px += source.size[0] * source.size[1]
            if held_px > _HELD_PX:
                yield jobs
                jobs = []
                held_px = 0
        if jobs:
            yield jobs

    def _sources(self, sources: Collection[Source]) -> Iterator[tuple[Source, Any]]:
        missing = []
        for source in sources:
            held = self.sources.get(source)
            if held is None:
                missing.append(source)
            else:
                yield source, held
        # Few of a video's frames are wanted again, and they would fill the memory.
        has_video = any(source.kind == "video" for source in missing)
        on_disk = has_video and frame_cache.outlasts_memory(self.settings)
        for source, image in _decode(missing, self.settings):
            size = image.size if isinstance(image, Image.Image) else image.shape[1::-1]
            if size != source.size:
                raise MediaError(
                    f"{source.location} decodes to {size}, but was {source.size} when its row "
                    "was read. If it has not changed since, save it again upright."
                )
            held = self._hold(image)
            if source.kind != "video" or not on_disk:
                self.sources.put(source, held, 4 * size[0] * size[1])
            yield source, held


class PillowRenderer(Renderer[NDArray[np.uint8]]):
    """Renders with Pillow. Every other renderer is tested against it."""

    def copy(self, pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
        return pixels.copy()

    def _turn(self, pixels: NDArray[np.uint8], degrees: int) -> NDArray[np.uint8]:
        return np.ascontiguousarray(np.rot90(pixels, -degrees // 90))

    def _hold(self, image: Decoded) -> Image.Image:
        return image if isinstance(image, Image.Image) else Image.fromarray(image)

    def _resize(self, jobs: Sequence[tuple[Image.Image, View]]) -> list[NDArray[np.uint8]]:
        resized = []
        for source, view in jobs:
            # Crop first: resize(box=) would let the filter read pixels from outside the box.
            is_whole = view.pixel_box == (0, 0, *source.size)
            region = source if is_whole else source.crop(view.pixel_box)
            for size in resize_passes(region.size, view.size):
                region = region.resize(size, Image.Resampling.LANCZOS)
            resized.append(np.asarray(region))
        return resized


def height_first(before: Size, after: Size) -> bool:
    """Return whether a resize makes its vertical pass before its horizontal one.

    Each pass is clamped to uint8, so their order shows on sharp detail. This is Pillow 13's order,
    spelled out so that the pixels are the same under other releases and in torch.
    """
    return before[1] - after[1] > max(0, 2 * (before[0] - after[0]))


def resize_passes(before: Size, after: Size) -> list[Size]:
    """Return the size after each one-axis pass that changes anything."""
    between = (before[0], after[1]) if height_first(before, after) else (after[0], before[1])
    return [size for size in dict.fromkeys((between, after)) if size != before]


def _decode(sources: Sequence[Source], settings: Settings) -> Iterator[tuple[Source, Decoded]]:
    by_video: dict[str, dict[int, list[Source]]] = defaultdict(dict)
    for source in sources:
        match source.kind:
            case "image":
                # The file may have grown past the limit since its row was read.
                images.probe_image(Path(source.location), settings)
                yield source, images.read_image(Path(source.location))
            case "drawn":
                yield source, scenes.draw(source.location, source.frame)
            case "inline":
                yield source, images.read_inline(source, settings)
            case "grey":
                yield source, Image.new("RGB", source.size, GREY)
            case "video":
                by_video[source.location].setdefault(source.frame or 0, []).append(source)
    for location, frames in by_video.items():
        index = videos.index_video(Path(location), settings)
        index.source(max(frames))  # a stored trajectory may name a frame that is no longer there
        for number, image in videos.sample_frames(index, frames, settings):
            for source in frames[number]:  # several, if the file was touched between rows
                yield source, image
