"""Reading exact frames with PyAV.

Headers lie about frame counts, and seeks land on the wrong frame. So a file is demuxed once into an index of its
frames' timestamps, and a decoded frame is accepted only if its timestamp is the one in the index.
"""

import io
import os
from bisect import bisect_right
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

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


def is_video(data: bytes) -> bool:
    options = {"protocol_whitelist": "none", **_NO_PROBE}  # a playlist must not lead to other files
    try:
        with av.open(io.BytesIO(data), "r", options=options, metadata_errors="ignore") as container:
            return bool(container.streams.video)
    except (av.FFmpegError, ValueError):
        return False


def build_index(path: Path, modified_ns: int, key: str, settings: Settings) -> VideoIndex:
    max_pixels = min((settings.max_video_side_px + 64) ** 2, 2**31 - 1)  # decoders pad their rows
    guard = {"max_pixels": str(max_pixels)}
    with _opened(path, guard) as (container, stream):
        if (
            not stream.width
        ):  # a decoder that the guard stops forgets the size, so ask the header alone
            with _opened(path, {"codec_whitelist": "none"}) as (_, unprobed):
                check_limits(path, (unprobed.width, unprobed.height), 0, settings)
        check_limits(
            path, (stream.width, stream.height), (container.duration or 0) / av.time_base, settings
        )
        stream.codec_context.options = dict(guard)
        tick_s = float(stream.time_base or 1)
        pixel_aspect = stream.sample_aspect_ratio or 1
        max_ticks = settings.max_video_hours * 3600 / tick_s
        shown: list[int | None] = []
        keyframes = []
        first = None
        last = None
        began = None
        orphans: set[int] = (
            set()
        )  # a recording may start with frames that refer to ones before its start
        for packet in container.demux(stream):
            if (
                first is None
                and (first := next(iter(packet.decode()), None))
                and first.pts is not None
            ):
                orphans = {pts for pts in shown if pts is not None and pts < first.pts}
            if not packet.size:
                continue
            last = packet
            pts = packet.pts
            if not packet.is_discard:
                shown.append(pts)
            if pts is not None:
                began = pts if began is None else began
                if pts - began > max_ticks:  # a recording's header may give no length
                    check_limits(path, (0, 0), (pts - began) * tick_s, settings)
                if packet.is_keyframe:
                    keyframes.append(pts)
        if first is None or last is None:
            raise MediaError(
                f"{path} has no frame that can be decoded. Replace it with a whole copy."
            )

        stamps = sorted({pts for pts in shown if pts is not None})
        seekable = len(stamps) == len(shown) and container.format.name != "avi"
        # A transport stream declares no length, but is made of blocks of one of these sizes.
        is_torn = container.format.name == "mpegts" and all(
            path.stat().st_size % block for block in (188, 192, 204)
        )
        is_torn |= last.is_corrupt
        is_cut = is_torn or _falls_short(container, stream, last)
        # The last frames of a file that is cut short are damaged, or follow a lost one and would be misnumbered.
        if not seekable:
            count = len(shown) - is_cut * (1 + stream.codec_context.reorder_depth)
            stamps = list(range(count))
            tick_s = 1 / float(stream.average_rate or 25)
        else:
            stamps = [stamp for stamp in stamps if stamp not in orphans]
            if is_cut and last.dts is not None:
                stamps = stamps[: bisect_right(stamps, last.dts - is_torn)]
    if not stamps:
        raise MediaError(f"{path} has no frame that can be decoded. Replace it with a whole copy.")

    stored_size = max(1, round(first.width * pixel_aspect)), first.height
    check_limits(path, stored_size, 0, settings)
    corner = (1, 0, 0, 1)
    if (matrix := first.side_data.get("DISPLAYMATRIX")) is not None:
        corner = tuple(
            np.sign(np.round(np.frombuffer(bytes(matrix), np.int32)[[0, 1, 3, 4]] / 2**16)).tolist()
        )
    times_s = [(stamp - stamps[0]) * tick_s for stamp in stamps]
    cut = f"{path} seems to be cut short: only {times_s[-1]:.1f} seconds are there. Replace it with a whole copy."
    return VideoIndex(
        path=path,
        modified_ns=modified_ns,
        key=key,
        reader="pyav",
        stamps=stamps,
        keyframes=sorted(keyframes),
        times_s=times_s,
        seekable=seekable,
        stored_size=stored_size,
        size=stored_size if corner[0] else stored_size[::-1],
        max_pixels=max_pixels,
        transpose=_TRANSPOSES.get(corner),
        notice=cut if is_cut else "",
    )


def decode(index: VideoIndex, frames: Collection[int]) -> Iterator[tuple[int, av.VideoFrame]]:
    """Yield the frames with these numbers, as they are stored."""
    missing = sorted(set(frames))
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    for way in (_by_seeking, _in_order) if index.seekable else (_in_order,):
        if not missing:
            return
        guard = {"max_pixels": str(index.max_pixels)}
        with _opened(index.path, guard | _NO_PROBE if way is _by_seeking else guard) as (
            container,
            stream,
        ):
            stream.codec_context.options = dict(guard)
            stream.codec_context.thread_type = "AUTO"
            stream.codec_context.thread_count = 1 if cores == 1 else min(cores + 1, _MAX_THREADS)
            for number, frame in way(container, stream, index, list(missing)):
                missing.remove(number)
                yield number, frame
    if missing:
        raise MediaError(
            f"Frame {missing[0]} of {index.path} cannot be decoded. Replace the file with a whole copy."
        )


def _falls_short(container: InputContainer, stream: av.VideoStream, last: _Packet) -> bool:
    """Return whether every stream ends before the declared length. The sound may well outlast the pictures."""

    def end_s(packet: "av.Packet[Any]") -> float:
        return float(
            ((packet.pts or packet.dts or 0) + (packet.duration or 0)) * (packet.time_base or 0)
        )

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
    """Yield wanted frames, seeking only when a keyframe lies ahead, and stop at the first that a seek cannot find."""
    stamps = {index.stamps[number] for number in wanted}
    decoded: Iterator[av.VideoFrame] = iter(())
    position = None
    for number in wanted:
        stamp = index.stamps[number]
        key = bisect_right(index.keyframes, stamp) - 1
        if key < 0:
            return
        for start in index.keyframes[max(0, key - 1) : key + 1][
            ::-1
        ]:  # an open group of pictures needs the one before
            if position is None or not start <= position < stamp:
                container.seek(start, stream=stream)
                decoded = _skipping(container, stream, index, stamps)
            frame = next(
                (frame for frame in decoded if frame.pts is not None and frame.pts >= stamp), None
            )
            position = frame.pts if frame else None
            if frame and position == stamp:
                yield number, frame
                break
        else:
            return


def _skipping(
    container: InputContainer, stream: av.VideoStream, index: VideoIndex, stamps: set[int]
) -> Iterator[av.VideoFrame]:
    can_skip = stream.codec_context.name in ("h264", "hevc")
    for packet in _packets(container, stream, index):
        if can_skip:  # frames that nothing refers to need not be decoded unless they are wanted
            stream.codec_context.skip_frame = "DEFAULT" if packet.pts in stamps else "NONREF"
        yield from packet.decode()


def _in_order(
    container: InputContainer, stream: av.VideoStream, index: VideoIndex, wanted: list[int]
) -> Iterator[tuple[int, av.VideoFrame]]:
    numbers: dict[int | None, int] = {index.stamps[number]: number for number in wanted}
    for place, frame in enumerate(
        frame for packet in _packets(container, stream, index) for frame in packet.decode()
    ):
        if (number := numbers.pop(frame.pts if index.seekable else place, None)) is not None:
            yield number, frame
        if not numbers:
            return


def _packets(
    container: InputContainer, stream: av.VideoStream, index: VideoIndex
) -> Iterator[_Packet]:
    """Leave out the half packet at the end of a file that is cut short, whose error would lose the frames before it."""
    return (
        packet for packet in container.demux(stream) if not (index.notice and packet.is_corrupt)
    )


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
