"""A report's pictures: each view once, as the agent saw it but no larger than a page can use."""

import base64
import io
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

from PIL import Image

from reframe_env import InputError, Settings, Source, View
from reframe_env.files.privacy import without_home
from reframe_env.media.renderer import PillowRenderer

_LOSSLESS_PX = 96 * 96  # where every pixel can be seen


class Album:
    """Numbers pictures at once, and draws them together later, so that a source is decoded once.

    Attributes:
        pictures: Each one's size as the agent saw it, and its `src`, or else why it is `missing`.
        decoded_px: The sources' pixels so far, which is what a report's time goes on.
    """

    def __init__(self) -> None:
        self.pictures: list[dict[str, Any]] = []
        self.decoded_px = 0
        self._numbers: dict[tuple[View, int, str], int] = {}
        self._decoded: set[Source] = set()
        self._renderers: dict[str, PillowRenderer] = {}

    def add(self, view: View, side_px: int, settings: Settings) -> int:
        """Return a view's number.

        The readers number a video's frames differently, so the run's own is used. Its other
        settings are not.
        """
        reader = settings.video_reader if view.source.kind == "video" else "pyav"
        if reader not in self._renderers:
            self._renderers[reader] = PillowRenderer(
                Settings(cache_mb=256, disk_cache_mb=0, video_reader=reader)
            )
        return self._numbers.setdefault((view, side_px, reader), len(self._numbers))

    def encode_new(self) -> list[dict[str, Any]]:
        """Draw the pictures that were added since the last call, and return them."""
        start = len(self.pictures)
        by_file = defaultdict(list)
        for view, side_px, reader in list(self._numbers)[start:]:
            picture = {"size": view.size}
            self.pictures.append(picture)
            scale = min(1.0, side_px / max(1, *view.size))
            size = (max(1, round(view.size[0] * scale)), max(1, round(view.size[1] * scale)))
            by_file[view.source.location, reader].append((picture, replace(view, size=size)))
        for (_, reader), jobs in by_file.items():
            pictures, views = zip(*jobs, strict=True)
            for picture, drawn in zip(pictures, self._draw(views, reader), strict=True):
                picture |= drawn
        return self.pictures[start:]

    def forget(self, count: int) -> None:
        """Keep only the first `count` pictures."""
        del self.pictures[count:]
        while len(self._numbers) > count:
            self._numbers.popitem()

    def _draw(self, views: tuple[View, ...], reader: str) -> list[dict[str, Any]]:
        """Draw views of one file."""
        try:
            drawn = self._renderers[reader].render(views)
        except (InputError, OSError) as error:
            return [{"missing": without_home(str(error))[:500]}] * len(views)
        except (LookupError, ValueError):
            return [
                {"missing": f"{views[0].source.location!r:.200} cannot be drawn by this Reframe."}
            ] * len(views)
        fresh = {view.source for view in views} - self._decoded
        self._decoded |= fresh
        self.decoded_px += sum(source.size[0] * source.size[1] for source in fresh)
        changed = {"changed": True} if _has_changed(views[0].source) else {}
        return [{"src": _data_url(Image.fromarray(pixels)), **changed} for pixels in drawn]


def _has_changed(source: Source) -> bool:
    path = Path(source.location)
    return (
        source.modified_ns is not None
        and path.is_file()
        and path.stat().st_mtime_ns != source.modified_ns
    )


def _data_url(image: Image.Image) -> str:
    kind = "png" if image.width * image.height <= _LOSSLESS_PX else "jpeg"
    saved = io.BytesIO()
    image.save(saved, kind, quality=80)
    return f"data:image/{kind};base64,{base64.b64encode(saved.getvalue()).decode()}"
