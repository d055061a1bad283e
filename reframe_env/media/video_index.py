"""What is known of a video without its pixels, and the limits on it."""

import json
from array import array
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from reframe_env.errors import MediaError
from reframe_env.rules.geometry import Size
from reframe_env.rules.settings import Settings
from reframe_env.rules.view import Source


@dataclass(frozen=True)
class VideoIndex:
    """A video's visible frames, in display order.

    Attributes:
        key: Names this state of this file, as this reader sees it, in the caches.
        stamps: Each frame's timestamp, in the stream's own units.
        keyframes: The stamps that a seek can land on.
        seekable: Whether the stamps can be trusted. If not, frames are counted from the start.
        stored_size: The size in square pixels, before `transpose` turns it upright.
        max_pixels: The largest frame that may be decoded, since a stream can change its size.
        notice: How decord's frames differ from the file's, if they do.
    """

    path: Path
    modified_ns: int
    key: str
    reader: str
    stamps: Sequence[int]
    keyframes: Sequence[int]
    times_s: Sequence[float]
    seekable: bool
    stored_size: Size
    size: Size
    max_pixels: int
    transpose: Image.Transpose | None = None
    notice: str = ""

    def __post_init__(self) -> None:
        # An array takes a quarter of a list's memory.
        for name, code in {"stamps": "q", "keyframes": "q", "times_s": "d"}.items():
            object.__setattr__(self, name, array(code, getattr(self, name)))

    def source(self, frame: int) -> Source:
        if not 0 <= frame < len(self.stamps):
            raise MediaError(
                f"{self.path} has frames 0 to {len(self.stamps) - 1}, not {frame}. "
                "Is the file cut short?"
            )
        return Source(
            "video", str(self.path), self.size, frame, self.times_s[frame], self.modified_ns
        )

    def spread(self, count: int) -> list[int]:
        """Return up to `count` different frames from the first to the last, evenly spaced in time.

        With decord they are evenly spaced by number, as in the pipelines that it must match.
        """
        times = self.times_s
        if len(times) <= count:
            return list(range(len(times)))
        if self.reader == "decord":
            return np.linspace(0, len(times) - 1, count).round().astype(int).tolist()
        frames: list[int] = []
        for place, time in enumerate(np.linspace(0, times[-1], count)):
            after = min(bisect_left(times, time), len(times) - 1)
            is_before_nearer = after and time - times[after - 1] < times[after] - time
            nearest = after - 1 if is_before_nearer else after
            # Repeat no frame, and leave one for each of the places still to come.
            earliest = frames[-1] + 1 if frames else 0
            frames.append(min(max(nearest, earliest), len(times) - count + place))
        return frames

    def to_json(self) -> bytes:
        return json.dumps(
            {name: value for name, value in vars(self).items() if name != "path"}, default=list
        ).encode()

    @classmethod
    def from_json(cls, text: bytes, path: Path) -> Self:
        fields = json.loads(text)
        fields |= {name: tuple(fields[name]) for name in ("stored_size", "size")}
        if fields["transpose"] is not None:
            fields["transpose"] = Image.Transpose(fields["transpose"])
        return cls(path, **fields)


def check_limits(path: Path, size: Size, duration_s: float, settings: Settings) -> None:
    if max(size) > settings.max_video_side_px:
        raise MediaError(
            f"{path} is {size[0]} x {size[1]} pixels, over the limit of "
            f"{settings.max_video_side_px} a side. Shrink it or raise max_video_side_px."
        )
    if duration_s > settings.max_video_hours * 3600:
        raise MediaError(
            f"{path} lasts {duration_s / 3600:.1f} hours or more, over the limit of "
            f"{settings.max_video_hours:g}. Trim it or raise max_video_hours."
        )
