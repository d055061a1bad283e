"""Reading frames with decord, faults and all, to match other people's pipelines.

It runs in a process of its own. It can hang in native code, and it loads its own FFmpeg's symbols
globally.
"""

import json
import subprocess
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import av
import numpy as np

from reframe_env.errors import MediaError
from reframe_env.media import pyav_reader
from reframe_env.media.video_index import VideoIndex
from reframe_env.plugins import require_extra
from reframe_env.rules.settings import Settings

PATIENCE_S = 120.0
_WORKER = Path(__file__).with_name("decord_worker.py")


def build_index(path: Path, modified_ns: int, key: str, settings: Settings) -> VideoIndex:
    require_extra("decord", "video_reader=decord, unlike pyav,", "decord")
    # This enforces the limits, and refuses a file that is cut short, on which decord may hang.
    exact = pyav_reader.build_index(path, modified_ns, key, settings)
    with _worker(path, ()) as (facts, _):
        size = tuple(facts["size"])
        times_s = facts["times_s"]
    notice = (
        f"decord sees {len(times_s)} frames of {size[0]} x {size[1]} in {path}, which has "
        f"{len(exact.stamps)} of {exact.size[0]} x {exact.size[1]}. "
        "Set video_reader=pyav for exact frames."
    )
    return replace(
        exact,
        reader="decord",
        stamps=range(len(times_s)),
        keyframes=(),
        times_s=[time_s - times_s[0] for time_s in times_s],
        stored_size=size,
        size=size,
        transpose=None,
        notice=notice if (len(times_s), size) != (len(exact.stamps), exact.size) else "",
    )


def decode(index: VideoIndex, frames: Collection[int]) -> Iterator[tuple[int, av.VideoFrame]]:
    numbers = sorted(set(frames))
    width, height = index.size
    with _worker(index.path, numbers) as (_, read):
        for number in numbers:
            pixels = np.frombuffer(read(3 * width * height), np.uint8).reshape(height, width, 3)
            yield number, av.VideoFrame.from_ndarray(pixels, format="rgb24")


@contextmanager
def _worker(
    path: Path, numbers: Sequence[int]
) -> Iterator[tuple[dict[str, Any], Callable[[int], bytes]]]:
    """Yield what decord says of the file, and a function that reads bytes of its frames."""
    command = [
        sys.executable,
        "-P",
        str(_WORKER),
        str(path.absolute()),
        str(PATIENCE_S),
        *map(str, numbers),
    ]
    failure = MediaError(
        f"decord failed on {path}, or stalled for {PATIENCE_S:g} seconds. Set video_reader=pyav."
    )
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as child:
        assert child.stdout is not None
        output = child.stdout

        def read(count: int) -> bytes:
            data = output.read(count)
            if len(data) < count:
                raise failure
            return data

        try:
            line = output.readline()
            if not line.endswith(b"\n"):
                raise failure
            yield json.loads(line), read
        finally:
            child.kill()
