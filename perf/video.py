"""Sampling 64 frames of a video that has not been read before: the environment against decord.

Both sides give the same pictures: frames at full size, resized by the same renderer. Ours also
fills the disk cache.
"""

import itertools
import os
import shutil
import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import av
import harness
import numpy as np
import torch
from PIL import Image

from reframe_env import ReframeEnv, Sample, Settings
from reframe_env.media import pyav_reader, videos
from reframe_env.media.registry import make_renderer
from reframe_env.media.torch_renderer import resize_by_kernel
from reframe_env.rules.view import view_of

X264 = {"preset": "veryfast", "crf": "26", "sc_threshold": "0"}
# The codec and its options, the size, the frames from one keyframe to the next, and how many such
# groups there are.
CLIPS = {
    "h264_720p_10s": ("libx264", X264 | {"bf": "3"}, (1280, 720), 150, 2),
    "h264_720p_10s_no_b_frames": ("libx264", X264 | {"bf": "0"}, (1280, 720), 30, 10),
    "h264_360p_5min": ("libx264", X264 | {"bf": "3"}, (640, 360), 150, 60),
    "hevc_360p_1min": (
        "libx265",
        {"preset": "ultrafast", "x265-params": "log-level=none"},
        (640, 360),
        60,
        30,
    ),
    "vp9_360p_1min": ("libvpx-vp9", {"deadline": "realtime", "cpu-used": "8"}, (640, 360), 60, 30),
}


def write_clip(
    path: Path, codec: str, options: dict, size: tuple[int, int], group: int, groups: int
) -> Path:
    """Save a pan across a photograph, at 30 frames a second. One group is encoded, and repeated."""
    photo = np.asarray(
        Image.open(harness.write_photo(path.with_suffix(".jpg"), (size[0] + 2 * group, size[1]), 0))
    )
    with av.open(str(path), "w") as container:
        stream = container.add_stream(
            codec, 30, width=size[0], height=size[1], options=options | {"g": str(group)}
        )
        frames = (
            av.VideoFrame.from_ndarray(photo[:, 2 * n : 2 * n + size[0]], "rgb24")
            for n in range(group)
        )
        packets = [
            packet for frame in itertools.chain(frames, [None]) for packet in stream.encode(frame)
        ]
        for start, packet in itertools.product(range(0, group * groups, group), packets):
            copy = av.Packet(bytes(packet))
            copy.pts = packet.pts + start
            copy.dts = packet.dts + start
            copy.time_base = packet.time_base
            copy.stream = stream
            copy.is_keyframe = packet.is_keyframe
            container.mux(copy)
    return path


def compare(clip: Path, scratch: Path, repeats: int, device: str) -> dict:
    import decord

    settings = Settings(cache_dir=str(scratch / "cache"))
    env = ReframeEnv(settings=settings, device=device)
    paths = [
        Path(shutil.copy(clip, scratch / f"{number}{clip.suffix}")) for number in range(repeats + 1)
    ]
    pictures = {}
    decodes = []
    cpu_seconds = defaultdict(list)

    def ours(number: int) -> None:
        index = videos.index_video(paths[number], settings)
        sample = Sample("q", "?", (), tuple(map(index.source, index.spread(64))), "video")
        pictures["ours"] = env.reset(options={"sample": sample})[0]["originals"]

    def select(number: int) -> None:
        decode = pyav_reader.decode
        pyav_reader.decode = lambda *arguments: (decodes.append(number), decode(*arguments))[1]
        index = videos.index_video(paths[number], settings)
        views = [
            view_of(index.source(frame), settings.selected_frame_tokens, settings)
            for frame in index.spread(64)
        ]
        make_renderer(settings, device).render(
            views[-8:]
        )  # a new renderer has only the disk to go to
        pyav_reader.decode = decode

    def by_decord(number: int, **size: int) -> np.ndarray:
        video = decord.VideoReader(str(paths[number]), **size)
        return video.get_batch(
            np.linspace(0, len(video) - 1, min(64, len(video))).round().astype(int)
        ).asnumpy()

    def same_pictures(number: int) -> None:
        frames = torch.from_numpy(by_decord(number))
        pictures["decord"] = resize_by_kernel(
            list(frames), [pictures["ours"][0].shape[1::-1]] * len(frames)
        )

    def scaled(number: int) -> None:
        by_decord(number, height=pictures["ours"][0].shape[0], width=pictures["ours"][0].shape[1])

    def timed(name, contender):
        def run(number: int) -> None:
            began = time.process_time()
            contender(number)
            cpu_seconds[name].append(time.process_time() - began)

        return run

    contenders = {"ours": ours, "select": select, "decord": same_pictures, "decord_scaled": scaled}
    seconds = harness.interleave(
        {name: timed(name, run) for name, run in contenders.items()}, repeats
    )
    cpu = {name: statistics.median(found[1:]) for name, found in cpu_seconds.items()}
    shutil.rmtree(settings.cache_dir)
    return {
        "speedup": seconds["decord"] / seconds["ours"],
        "cpu_speedup": cpu["decord"] / cpu["ours"],
        "cpu_speedup_over_scaled": cpu["decord_scaled"] / cpu["ours"],
        "decodes_to_select": len(decodes),
        "levels_from_decord": (pictures["ours"][0].cpu().float() - pictures["decord"][0])
        .abs()
        .mean()
        .item(),
        "seconds": seconds,
        "cpu_seconds": cpu,
    }


def main() -> None:
    parser = harness.parser(__doc__, repeats=5)
    parser.add_argument(
        "--videos", type=Path, nargs="+", help="files to use in place of the synthetic clips"
    )
    arguments = harness.start(parser)
    os.sched_setaffinity(
        0, sorted(os.sched_getaffinity(0))[-arguments.threads :]
    )  # both choose threads by the cores
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        clips = {path.name: path for path in arguments.videos or ()}
        for name, (codec, options, *shape) in CLIPS.items() if not clips else ():
            clips[name] = write_clip(
                scratch / f"{name}.mp4",
                codec,
                options,
                *([(128, 96), 10, 8] if arguments.quick else shape),
            )
        for name, path in clips.items():
            results[name] = compare(path, scratch, arguments.repeats, arguments.device)
    least = {
        key: min(found[key] for found in results.values()) for key in ("speedup", "cpu_speedup")
    }
    harness.report(arguments, least | results)


if __name__ == "__main__":
    main()
