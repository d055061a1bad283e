"""Video indexes and sampled frames on disk, so that no frame is decoded twice, by any process.

A frame is kept at full size and without loss, so every view of it, a crop included, is the same as
from the video.
"""

import struct
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from reframe_env.media.disk import DiskCache, cost_bytes
from reframe_env.media.notices import warn_once
from reframe_env.media.video_index import VideoIndex
from reframe_env.rules.settings import Settings

VERSION = 2  # part of every key, so that entries of another version are never read, and age out
_HEADER = struct.Struct("<16s4i")  # pixel format, width, height, colour space, colour range
_PLANAR = ("yuv420p", "yuvj420p")  # what most videos decode to, at half the size of RGB
_BATCH_BYTES = 2**23
_MIN_FREE_BYTES = 2**31  # checkpoints need the disk more
_REFUSING: set[Path] = set()  # the folders whose latest write failed


def is_compact(frame: av.VideoFrame, index: VideoIndex) -> bool:
    """Return whether a frame can be stored as it was decoded. Any other is stored in RGB."""
    is_plain = (frame.width, frame.height) == index.stored_size and not frame.interlaced_frame
    return is_plain and frame.format.name in _PLANAR and frame.width % 2 == frame.height % 2 == 0


def outlasts_memory(settings: Settings) -> bool:
    """Return whether the disk should keep a frame for longer than a renderer's own cache would."""
    return (
        settings.disk_cache_mb > settings.cache_mb
        and FrameCache(settings).disk.folder not in _REFUSING
    )


class FrameCache:
    """The disk's cache of indexes and frames.

    It never raises: a damaged entry is a miss, and a disk that refuses one gets a warning.
    """

    def __init__(self, settings: Settings) -> None:
        self.disk = DiskCache("frames", settings)
        self.is_writable = self.disk.max_bytes > 0
        self._pending: dict[str, memoryview] = {}
        self._pending_bytes = 0

    def get_index(self, key: str, path: Path) -> VideoIndex | None:
        data = self._read(f"{key}.index")
        return None if data is None else VideoIndex.from_json(bytes(data), path)

    def put_index(self, index: VideoIndex) -> None:
        if self.is_writable:
            self._write(f"{index.key}.index", index.to_json())
            self.flush()

    def get(self, index: VideoIndex, number: int) -> av.VideoFrame | None:
        data = self._read(f"{index.key}-{number}.frame")
        if data is None:
            return None
        name, width, height, colorspace, color_range = _HEADER.unpack_from(data)
        layout = name.rstrip(b"\0").decode()
        pixels = np.frombuffer(data, np.uint8, offset=_HEADER.size)
        frame = av.VideoFrame.from_ndarray(
            pixels.reshape((-1, width) if layout in _PLANAR else (height, width, 3)), format=layout
        )
        frame.colorspace = colorspace
        frame.color_range = color_range
        return frame

    def put(self, index: VideoIndex, number: int, frame: av.VideoFrame) -> None:
        if self.is_writable:
            tags = (
                frame.format.name.encode(),
                frame.width,
                frame.height,
                frame.colorspace,
                frame.color_range,
            )
            self._write(f"{index.key}-{number}.frame", _HEADER.pack(*tags), *_unpadded(frame))

    def flush(self) -> None:
        """Write what has been put. A lock for each frame would cost as much as decoding it."""
        pending = self._pending
        self._pending = {}
        self._pending_bytes = 0
        try:
            if pending and self.is_writable:
                self.disk.write(pending, leave_bytes=_MIN_FREE_BYTES)
                _REFUSING.discard(self.disk.folder)
        except OSError as error:
            self.is_writable = False
            _REFUSING.add(self.disk.folder)
            warn_once(
                f"Frames cannot be cached in {self.disk.folder} ({error.strerror or error}), so "
                "they may be decoded again when needed. Set cache_dir to another folder, or "
                "disk_cache_mb to 0."
            )

    def _read(self, name: str) -> memoryview | None:
        with suppress(OSError):  # another process has just dropped it
            path = self.disk.find(name) if self.disk.max_bytes else None
            if path:
                data = memoryview(path.read_bytes())
                if len(data) > 4 and data[-4:] == _checksum(data[:-4]):
                    return data[:-4]
        return None

    def _write(self, name: str, header: bytes, *planes: NDArray[Any]) -> None:
        """Queue an entry as one buffer, which takes one copy and one call to the system."""
        entry = np.empty(len(header) + sum(plane.size for plane in planes) + 4, np.uint8)
        cost = cost_bytes(entry.data)
        if cost > self.disk.max_bytes / 2:
            return
        if self._pending_bytes + cost > min(_BATCH_BYTES, self.disk.max_bytes / 2):
            self.flush()
        at = len(header)
        entry.data[:at] = header
        for plane in planes:
            entry[at : at + plane.size].reshape(plane.shape)[:] = plane
            at += plane.size
        entry.data[at:] = _checksum(entry.data[:at])
        self._pending[name] = entry.data
        self._pending_bytes += cost


def _unpadded(frame: av.VideoFrame) -> list[NDArray[Any]]:
    if frame.format.name not in _PLANAR or any(plane.line_size < 0 for plane in frame.planes):
        return [frame.to_ndarray()]
    planes: Sequence[Any] = frame.planes  # their stubs omit the buffer protocol
    return [np.frombuffer(p, np.uint8).reshape(p.height, -1)[:, : p.width] for p in planes]


def _checksum(data: memoryview) -> bytes:
    return zlib.crc32(data).to_bytes(4)
