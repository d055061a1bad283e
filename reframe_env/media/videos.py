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

__all__ = ["VideoIndex", "index_video", "sample_frames"]

_READERS = {"pyav": pyav_reader, "decord": decord_reader}
_INDEXES: ByteCache[str, VideoIndex] = ByteCache(2**27)
_SAMPLED_BYTES = 2**14


def index_video(path: Path, settings: Settings) -> VideoIndex:
    """Return a video's index from memory, from the disk cache, or from one pass over the file."""
    key, modified_ns = _identify(path, settings)
    index = _INDEXES.get(key)
    if index is None:
        cache = FrameCache(settings)
        index = cache.get_index(key, path)
        # 0.1.0 cached the index of a file that is cut short, with a notice. It is now refused.
        if index is None or (index.notice and index.reader == "pyav"):
            index = _READERS[settings.video_reader].build_index(path, modified_ns, key, settings)
            cache.put_index(index)
        _INDEXES.put(key, index, 8 * (2 * len(index.stamps) + len(index.keyframes)))
    if index.notice:
        warn_once(index.notice)
    return index


def sample_frames(
    index: VideoIndex, frames: Collection[int], settings: Settings
) -> Iterator[tuple[int, NDArray[np.uint8]]]:
    """Yield frames as upright RGB: first those in the disk cache, then the others, now cached."""
    cache = FrameCache(settings)
    reformatter = VideoReformatter()  # the shared one, with its threads, hangs in a forked process

    def in_rgb(frame: av.VideoFrame) -> av.VideoFrame:
        return reformatter.reformat(frame, *index.stored_size, format="rgb24", threads=1)

    def upright(rgb: av.VideoFrame) -> NDArray[np.uint8]:
        pixels = np.ascontiguousarray(rgb.to_ndarray(), np.uint8)
        if index.transpose is None:
            return pixels
        return np.array(Image.fromarray(pixels).transpose(index.transpose))

    missing = []
    for number in sorted(set(frames)):
        frame = cache.get(index, number)
        if frame is None:
            missing.append(number)
        else:
            yield number, upright(in_rgb(frame))
    for number, frame in _READERS[index.reader].decode(index, missing) if missing else ():
        rgb = in_rgb(frame)
        cache.put(index, number, frame if frame_cache.is_compact(frame, index) else rgb)
        yield number, upright(rgb)
    cache.flush()


def _identify(path: Path, settings: Settings) -> tuple[str, int]:
    """Return a key that changes with the file or the way it is read, and the file's time."""
    try:
        if not path.is_file():
            fault = "is not a file" if path.exists() else "does not exist"
            raise MediaError(f"{path} {fault}. Check the path.")
        with path.open("rb") as file:
            stat = os.fstat(file.fileno())
            # Copying tools may keep the time of what they replace.
            digest = hashlib.sha256(file.read(_SAMPLED_BYTES))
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
