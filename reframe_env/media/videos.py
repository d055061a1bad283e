"""Reading frames of a video file, by either reader and through the caches."""

import hashlib
import os
from collections.abc import Collection, Iterator
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray
from PIL import Image

from reframe_env.errors import MediaError
from reframe_env.media import decord_reader, frame_cache, pyav_reader
from reframe_env.media.cache import ByteCache
from reframe_env.media.frame_cache import FrameCache
from reframe_env.media.notices import warn_once
from reframe_env.media.video_index import VideoIndex
from reframe_env.rules.settings import Settings

__all__ = ["VideoIndex", "index_video", "read_frames", "sample_frames"]

_READERS = {"pyav": pyav_reader, "decord": decord_reader}
_INDEXES: ByteCache[str, VideoIndex] = ByteCache(2**27)
_SAMPLED_BYTES = 2**14


def index_video(path: Path, settings: Settings) -> VideoIndex:
    key, modified_ns = _identify(path, settings)
    if (index := _INDEXES.get(key)) is None:
        cache = FrameCache(settings)
        if (index := cache.get_index(key, path)) is None:
            index = _READERS[settings.video_reader].build_index(path, modified_ns, key, settings)
            cache.put_index(index)
        _INDEXES.put(key, index, 8 * (2 * len(index.stamps) + len(index.keyframes)))
    if index.notice:
        warn_once(index.notice)
    return index


def read_frames(index: VideoIndex, frames: Collection[int]) -> Iterator[tuple[int, Image.Image]]:
    """Decode the frames with these numbers, and yield them upright and in order."""
    for number, pixels in sample_frames(index, frames, Settings(disk_cache_mb=0)):
        yield number, Image.fromarray(pixels)


def sample_frames(
    index: VideoIndex, frames: Collection[int], settings: Settings
) -> Iterator[tuple[int, NDArray[np.uint8]]]:
    """Yield frames as upright RGB: first those in the disk cache, then the others, which are added to it."""
    cache = FrameCache(settings)
    reformatter = VideoReformatter()  # the shared one, with its threads, hangs in a forked process

    def in_rgb(frame: av.VideoFrame) -> av.VideoFrame:
        return reformatter.reformat(frame, *index.stored_size, format="rgb24", threads=1)

    def upright(rgb: av.VideoFrame) -> NDArray[np.uint8]:
        pixels = np.ascontiguousarray(rgb.to_ndarray(), np.uint8)
        return (
            pixels
            if index.transpose is None
            else np.array(Image.fromarray(pixels).transpose(index.transpose))
        )

    missing = []
    for number in sorted(set(frames)):
        if (frame := cache.get(index, number)) is None:
            missing.append(number)
        else:
            yield number, upright(in_rgb(frame))
    for number, frame in _READERS[index.reader].decode(index, missing) if missing else ():
        rgb = in_rgb(frame)
        cache.put(index, number, frame if frame_cache.is_compact(frame, index) else rgb)
        yield number, upright(rgb)
    cache.flush()


def _identify(path: Path, settings: Settings) -> tuple[str, int]:
    """Return a key that changes whenever the file or the way that it is read does, and when the file last changed."""
    if not path.is_file():
        raise MediaError(
            f"{path} {'is not a file' if path.exists() else 'does not exist'}. Check the path."
        )
    try:
        with path.open("rb") as file:
            stat = os.fstat(file.fileno())
            digest = hashlib.sha256(
                file.read(_SAMPLED_BYTES)
            )  # copying tools may keep the time of what they replace
            file.seek(max(0, stat.st_size - _SAMPLED_BYTES))
            digest.update(file.read(_SAMPLED_BYTES))
    except OSError as error:
        raise MediaError(
            f"{path} cannot be read ({error.strerror}). Check its permissions."
        ) from None
    reading = (
        settings.video_reader,
        settings.max_video_side_px,
        float(settings.max_video_hours),
        av.__version__,
    )
    digest.update(
        ascii((frame_cache.VERSION, str(path), stat.st_size, stat.st_mtime_ns, reading)).encode()
    )
    return digest.hexdigest()[:32], stat.st_mtime_ns
