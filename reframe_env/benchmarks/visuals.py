"""What a question shows: where its pictures or video are, and their sources and evidence."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from reframe_env.benchmarks.annotations import CellAddress
from reframe_env.benchmarks.download import Download
from reframe_env.media.images import probe_image
from reframe_env.media.videos import index_video
from reframe_env.rules.geometry import expand_box
from reframe_env.rules.sample import Evidence, box_evidence, frame_evidence
from reframe_env.rules.view import Source

Opened = tuple[tuple[Source, ...], Evidence]
Span = tuple[float, float]
_VIDEO_SUFFIXES = (".mp4", ".MP4", ".mkv")


def interior(first: int, last: int, count: int) -> list[int]:
    """Return the frames at the inner edges of `count + 1` equal parts.

    A short video repeats frames.
    """
    return [
        first + int(place * ((last - first + 1) / (count + 1))) for place in range(1, count + 1)
    ]


def end_to_end(first: int, last: int, count: int) -> list[int]:
    """Return evenly spaced frames from the first to the last. A short video repeats frames."""
    return np.rint(np.linspace(first, last, count)).astype(int).tolist()


@dataclass(frozen=True, slots=True)
class Images:
    """An image file or a table's cell (None if empty), with any evidence as [x1, y1, x2, y2]."""

    where: str | CellAddress | None
    boxes_px: Sequence[Sequence[float]] = ()

    def missing(self, download: Download) -> str | None:
        if self.where is None:
            return "a table's picture"
        return self.where if isinstance(self.where, str) and not download.find(self.where) else None

    def open(self, download: Download) -> Opened:
        assert self.where is not None, "see `missing`"
        paths = (
            download.embedded(self.where)
            if isinstance(self.where, CellAddress)
            else [download.path(self.where)]
        )
        sources = tuple(probe_image(path, download.settings) for path in paths)
        clipped = (expand_box(box, sources[0].size, 1) for box in self.boxes_px)
        boxes = [
            box
            for box, (x1, y1, x2, y2) in zip(self.boxes_px, clipped, strict=True)
            if x1 < x2 and y1 < y2
        ]
        if not boxes:
            return sources, Evidence("crop")
        return sources, box_evidence(boxes, [1] * len(boxes), sources, download.settings)


@dataclass(frozen=True, slots=True)
class Video:
    """A video file under any of `names`, of which only `clip_s` is shown.

    The answer is seen during `evidence_s`.
    """

    names: tuple[str, ...]
    sampler: Callable[[int, int, int], list[int]]
    clip_s: Span | None = None
    evidence_s: Span | None = None

    def missing(self, download: Download) -> str | None:
        return None if download.find(*self.names) else self.names[0]

    def open(self, download: Download) -> Opened:
        settings = download.settings
        index = index_video(download.path(*self.names), settings)
        count = len(index.times_s)
        duration_s = index.times_s[-1]
        fps = (count - 1) / duration_s if duration_s else 0
        first, last = _clip_frames(self.clip_s, fps, count)
        frames = self.sampler(first, last, settings.video_frames)
        sources = tuple(map(index.source, frames))
        if self.evidence_s is None:
            return sources, Evidence("select")
        start, end = self.evidence_s
        times = np.array([index.times_s[frame] for frame in frames])
        # The frames within it, or else the nearest.
        distances = np.maximum(0, np.maximum(start - times, times - end))
        nearest = np.flatnonzero(distances <= distances.min() + 1e-9) + 1
        evidence = frame_evidence(nearest.tolist(), len(sources), settings)
        return sources, replace(evidence, spans_s=((start, end),))


@dataclass(frozen=True, slots=True)
class FrameFolder:
    """A video that was published as a folder of pictures, `fps` to the second."""

    name: str
    fps: float
    clip_s: Span | None = None

    def missing(self, download: Download) -> str | None:
        return None if download.frames(self.name) else self.name

    def open(self, download: Download) -> Opened:
        files = download.frames(self.name)
        settings = download.settings
        frames = end_to_end(*_clip_frames(self.clip_s, self.fps, len(files)), settings.video_frames)
        paths = download.paths([files[frame] for frame in frames])
        return tuple(probe_image(path, settings) for path in paths), Evidence("select")


Visuals = Images | Video | FrameFolder


def video_names(stem: str) -> tuple[str, ...]:
    return tuple(stem + suffix for suffix in _VIDEO_SUFFIXES)


def _clip_frames(clip_s: Span | None, fps: float, count: int) -> tuple[int, int]:
    if clip_s is None:
        return 0, count - 1
    first, last = (min(max(0, round(time_s * fps)), count - 1) for time_s in clip_s)
    return first, last
