"""Reading exact frames with PyAV.

Headers lie about frame counts, and seeks land on the wrong frame. So a file is demuxed once into an
index of its frames' timestamps, and a decoded frame is accepted only if its timestamp is the one in
the index.
"""

import os
from bisect import bisect_right
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeAlias

import av
import numpy as np
from av.container import InputContainer
from PIL import Image

from reframe_env.errors import MediaError
from reframe_env.media.video_index import VideoIndex, check_limits
from reframe_env.rules.settings import Settings

# The signs of a display matrix's upper left corner, and the turn or flip that they stand for.
_TRANSPOSES = {
    (0, -1, 1, 0): Image.Transpose.ROTATE_90,
    (-1, 0, 0, -1): Image.Transpose.ROTATE_180,
    (0, 1, -1, 0): Image.Transpose.ROTATE_270,
    (-1, 0, 0, 1): Image.Transpose.FLIP_LEFT_RIGHT,
    (1, 0, 0, -1): Image.Transpose.FLIP_TOP_BOTTOM,
    (0, 1, 1, 0): Image.Transpose.TRANSPOSE,
    (0, -1, -1, 0): Image.Transpose.TRANSVERSE,
}
_Packet: TypeAlias = "av.Packet[av.VideoStream]"
_MAX_THREADS = 8
_GRACE_S = 0.5  # by which a whole file may fall short of its declared length
_NO_PROBE = {"skip_frame": "all"}  # opening a file decodes some of it, unless told not to


def is_video(file: IO[bytes]) -> bool:
    """Return whether a file holds a video by itself."""
    options = {"protocol_whitelist": "none", **_NO_PROBE}  # a playlist must not lead to other files
    try:
        with av.open(file, "r", options=options, metadata_errors="ignore") as container:
            return bool(container.streams.video)
    except (av.FFmpegError, ValueError):
        return False


def require_video(path: Path) -> None:
    """Refuse all else, and above all a playlist, which would have the reader open other files."""
    try:
        with path.open("rb") as file:
            if is_video(file):
                return
    except OSError as error:
        raise MediaError(
            f"{path} cannot be read ({error.strerror}). Check its permissions."
        ) from None
    raise MediaError(
        f"{path} is not an image or a video that can be read. Give the whole contents of "
        "a file, such as a JPEG, a PNG or an MP4."
    )


class _Scan(NamedTuple):
    """What one pass over a stream's packets showed.

    Attributes:
        shown: The timestamp of each frame that is not hidden, in the file's order.
        orphans: Those of a recording's opening frames that refer to frames before its start.
    """

    shown: list[int | None]
    keyframes: list[int]
    orphans: set[int]
    first_frame: av.VideoFrame
    last_packet: _Packet


def build_index(path: Path, modified_ns: int, key: str, settings: Settings) -> VideoIndex:
    """Return a video's index. One that is over a limit or is cut short raises `MediaError`."""
    max_pixels = min((settings.max_video_side_px + 64) ** 2, 2**31 - 1)  # decoders pad their rows
    guard = {"max_pixels": str(max_pixels)}
    with _opened(path, guard) as (container, stream):
        # A decoder that the guard stops forgets the size, so ask the header alone.
        if not stream.width:
            with _opened(path, {"codec_whitelist": "none"}) as (_, unprobed):
                check_limits(path, (unprobed.width, unprobed.height), 0, settings)
        declared_s = (container.duration or 0) / av.time_base
        check_limits(path, (stream.width, stream.height), declared_s, settings)
        stream.codec_context.options = dict(guard)
        pixel_aspect = stream.sample_aspect_ratio or 1
        scan = _scan(path, container, stream, settings)

        stamps = sorted({pts for pts in scan.shown if pts is not None})
        seekable = len(stamps) == len(scan.shown) and container.format.name != "avi"
        if seekable:
            stamps = [stamp for stamp in stamps if stamp not in scan.orphans]
            tick_s = float(stream.time_base or 1)
        else:
            stamps = list(range(len(scan.shown)))
            tick_s = 1 / float(stream.average_rate or 25)
        if not stamps:
            raise _no_frame(path)
        times_s = [(stamp - stamps[0]) * tick_s for stamp in stamps]
        if _is_cut(path, container, stream, scan.last_packet):
            raise MediaError(
                f"{path} is cut short after {times_s[-1]:.1f} seconds. Replace it with a whole "
                "copy, or keep that much with `ffmpeg -i OLD -c copy NEW`."
            )

    frame = scan.first_frame
    stored_size = max(1, round(frame.width * pixel_aspect)), frame.height
    check_limits(path, stored_size, 0, settings)
    corner = _display_corner(frame)
    return VideoIndex(
        path=path,
        modified_ns=modified_ns,
        key=key,
        reader="pyav",
        stamps=stamps,
        keyframes=sorted(scan.keyframes),
        times_s=times_s,
        seekable=seekable,
        stored_size=stored_size,
        size=stored_size if corner[0] else stored_size[::-1],
        max_pixels=max_pixels,
        transpose=_TRANSPOSES.get(corner),
    )


def decode(index: VideoIndex, frames: Collection[int]) -> Iterator[tuple[int, av.VideoFrame]]:
    """Yield the frames with these numbers, as they are stored."""
    missing = sorted(set(frames))
    guard = {"max_pixels": str(index.max_pixels)}
    for way in (_by_seeking, _in_order) if index.seekable else (_in_order,):
        if not missing:
            return
        options = guard | _NO_PROBE if way is _by_seeking else guard
        with _opened(index.path, options) as (container, stream):
            stream.codec_context.options = dict(guard)
            stream.codec_context.thread_type = "AUTO"
            stream.codec_context.thread_count = _thread_count()
            for number, frame in way(container, stream, index, list(missing)):
                missing.remove(number)
                yield number, frame
    if missing:
        raise MediaError(
            f"Frame {missing[0]} of {index.path} cannot be decoded. "
            "Replace the file with a whole copy."
        )


def _scan(
    path: Path, container: InputContainer, stream: av.VideoStream, settings: Settings
) -> _Scan:
    tick_s = float(stream.time_base or 1)
    max_ticks = settings.max_video_hours * 3600 / tick_s
    shown: list[int | None] = []
    keyframes = []
    orphans: set[int] = set()
    first = None
    last = None
    began = None
    for packet in container.demux(stream):
        if first is None:
            first = next(iter(packet.decode()), None)
            if first is not None and first.pts is not None:
                orphans = {pts for pts in shown if pts is not None and pts < first.pts}
        if not packet.size:
            continue
        last = packet
        pts = packet.pts
        if not packet.is_discard:
            shown.append(pts)
        if pts is None:
            continue
        if began is None:
            began = pts
        if pts - began > max_ticks:  # a recording's header may give no length
            check_limits(path, (0, 0), (pts - began) * tick_s, settings)
        if packet.is_keyframe:
            keyframes.append(pts)
    if first is None or last is None:
        raise _no_frame(path)
    return _Scan(shown, keyframes, orphans, first, last)


def _no_frame(path: Path) -> MediaError:
    return MediaError(f"{path} has no frame that can be decoded. Replace it with a whole copy.")


def _display_corner(frame: av.VideoFrame) -> tuple[int, int, int, int]:
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return 1, 0, 0, 1
    corner = np.frombuffer(bytes(matrix), np.int32)[[0, 1, 3, 4]] / 2**16  # 16.16 fixed point
    a, b, c, d = (int(sign) for sign in np.sign(np.round(corner)))
    return a, b, c, d


def _thread_count() -> int:
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    return 1 if cores == 1 else min(cores + 1, _MAX_THREADS)


def _is_cut(path: Path, container: InputContainer, stream: av.VideoStream, last: _Packet) -> bool:
    # A transport stream declares no length, but is made of blocks of one of these sizes.
    is_torn = all(path.stat().st_size % block for block in (188, 192, 204))
    if container.format.name == "mpegts" and is_torn:
        return True
    return last.is_corrupt or _falls_short(container, stream, last)


def _falls_short(container: InputContainer, stream: av.VideoStream, last: _Packet) -> bool:
    """Return whether every stream ends before the declared length. Sound may outlast pictures."""

    def end_s(packet: "av.Packet[Any]") -> float:
        end = (packet.pts or packet.dts or 0) + (packet.duration or 0)
        return float(end * (packet.time_base or 0))

    declared_s = (container.duration or 0) / av.time_base - _GRACE_S
    if end_s(last) >= declared_s:
        return False
    try:
        container.seek(last.dts or last.pts or 0, stream=stream)
        return max(map(end_s, container.demux()), default=0) < declared_s
    except av.FFmpegError:
        return True


def _by_seeking(
    container: InputContainer, stream: av.VideoStream, index: VideoIndex, wanted: list[int]
) -> Iterator[tuple[int, av.VideoFrame]]:
    """Yield wanted frames until a seek fails to find one. Seek only when a keyframe lies ahead."""
    stamps = {index.stamps[number] for number in wanted}
    decoded: Iterator[av.VideoFrame] = iter(())
    position = None
    for number in wanted:
        stamp = index.stamps[number]
        key = bisect_right(index.keyframes, stamp) - 1
        if key < 0:
            return
        # An open group of pictures needs the one before.
        for start in reversed(index.keyframes[max(0, key - 1) : key + 1]):
            if position is None or not start <= position < stamp:
                container.seek(start, stream=stream)
                decoded = _sound(_skipping(container, stream, stamps), index)
            frame = next(
                (frame for frame in decoded if frame.pts is not None and frame.pts >= stamp), None
            )
            position = frame.pts if frame else None
            if frame and position == stamp:
                yield number, frame
                break
        else:
            return


def _sound(frames: Iterator[av.VideoFrame], index: VideoIndex) -> Iterator[av.VideoFrame]:
    """Pass frames on, and raise at one whose damage the decoder has painted over."""
    has_keyframe = False  # the frames before the first may refer to some that were never read
    for frame in frames:
        has_keyframe |= frame.key_frame
        if has_keyframe and frame.is_corrupt:
            raise MediaError(
                f"{index.path} is damaged near {frame.time or 0:.1f} seconds. Replace it with a "
                "whole copy, or accept the damage with `ffmpeg -i OLD NEW`."
            )
        yield frame


def _skipping(
    container: InputContainer, stream: av.VideoStream, stamps: set[int]
) -> Iterator[av.VideoFrame]:
    can_skip = stream.codec_context.name in ("h264", "hevc")
    for packet in container.demux(stream):
        if can_skip:  # frames that nothing refers to need not be decoded unless they are wanted
            stream.codec_context.skip_frame = "DEFAULT" if packet.pts in stamps else "NONREF"
        yield from packet.decode()


def _in_order(
    container: InputContainer, stream: av.VideoStream, index: VideoIndex, wanted: list[int]
) -> Iterator[tuple[int, av.VideoFrame]]:
    numbers: dict[int | None, int] = {index.stamps[number]: number for number in wanted}
    for place, frame in enumerate(_sound(container.decode(stream), index)):
        number = numbers.pop(frame.pts if index.seekable else place, None)
        if number is not None:
            yield number, frame
        if not numbers:
            return


@contextmanager
def _opened(path: Path, options: dict[str, str]) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    try:
        # A playlist can name URLs, and a relative path with a colon would be read as one.
        with av.open(
            str(path.absolute()),
            options={"protocol_whitelist": "file", **options},
            metadata_errors="ignore",
        ) as container:
            stream = container.streams.best("video")
            if not isinstance(stream, av.VideoStream) or stream.codec_context is None:
                raise MediaError(
                    f"{path} has no video stream that can be decoded. Give a video file."
                )
            yield container, stream
    except av.FFmpegError as error:
        raise MediaError(
            f"{path} cannot be read as a video ({error.strerror}). Replace it with a whole copy."
        ) from None
