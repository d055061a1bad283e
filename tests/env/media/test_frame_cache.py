import multiprocessing
import os
from dataclasses import replace

import numpy as np
import pytest

from reframe_env import CropImage, ReframeEnv, Sample, SelectFrames, Settings, View
from reframe_env.media import frame_cache, pyav_reader, videos
from reframe_env.media.cache import ByteCache
from reframe_env.media.disk import DiskCache, cache_root
from reframe_env.media.renderer import PillowRenderer
from tests.helpers import frame_number, write_video

FRAME_BYTES = 64 * 32 * 3 // 2 + 4096


@pytest.fixture
def settings(tmp_path):
    return Settings(cache_dir=tmp_path / "cache", video_frames=8)


@pytest.fixture
def clip(tmp_path):
    write_video(tmp_path / "a.mp4", 100)
    return tmp_path / "a.mp4"


@pytest.fixture
def decoded(monkeypatch):
    """The number of every frame that is decoded."""
    numbers = []
    decode = pyav_reader.decode
    monkeypatch.setattr(
        pyav_reader,
        "decode",
        lambda index, frames: (numbers.extend(frames), decode(index, frames))[1],
    )
    return numbers


def numbers_on(clip, frames, settings):
    found = dict(videos.sample_frames(videos.index_video(clip, settings), frames, settings))
    return [frame_number(found[frame]) for frame in frames]


def play(clip, settings):
    index = videos.index_video(clip, settings)
    env = ReframeEnv(
        [Sample("q", "?", (), tuple(map(index.source, index.spread(8))), "video")],
        settings=settings,
        mode="mix",
    )
    env.reset()
    env.step(SelectFrames((2, 3)))
    seen = env.step(CropImage(3, (0, 0, 500, 500)))[0]
    assert len(seen["returned"]) == 3
    return seen["originals"] + seen["returned"]


def stored_bytes(settings):
    return sum(path.stat().st_size for path in cache_root(settings).rglob("*.*"))


@pytest.mark.parametrize(
    "changes", [{}, {"cache_mb": 0}, {"disk_cache_mb": 0}, {"disk_cache_mb": 0.02}]
)
def test_selecting_and_cropping_decode_nothing_again(clip, settings, decoded, changes):
    play(clip, settings.replace(**changes))
    assert decoded == [0, 14, 28, 42, 57, 71, 85, 99]


def test_frames_stay_in_memory_only_if_the_disk_does_not_keep_them(clip, settings, decoded):
    for changes, is_held in (({"cache_dir": clip / "cache"}, True), ({}, False)):
        renderer = PillowRenderer(settings.replace(**changes))
        view = View(videos.index_video(clip, renderer.settings).source(5), (0, 0, 64, 32), (64, 32))
        renderer.render([view])
        assert (renderer.sources.used_bytes > 0) == is_held
        assert frame_number(renderer.render([replace(view, size=(128, 64))])[0]) == 5
    assert decoded == [5, 5]


def test_a_later_run_opens_no_video_and_gets_the_same_pixels(clip, settings, decoded, monkeypatch):
    uncached = play(clip, settings.replace(cache_mb=0, disk_cache_mb=0))
    assert len(decoded) > 8
    assert not cache_root(settings).exists()
    monkeypatch.setattr(videos, "_INDEXES", ByteCache(0))
    play(clip, settings)
    monkeypatch.setattr(pyav_reader, "_opened", None)
    assert all(map(np.array_equal, play(clip, settings), uncached))


def test_a_changed_file_is_noticed_even_with_its_old_size_and_time(clip, settings):
    assert numbers_on(clip, [5], settings) == [5]
    before = clip.stat()
    write_video(clip, 50)
    clip.write_bytes(clip.read_bytes().ljust(before.st_size, b"\0"))
    os.utime(clip, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert len(videos.index_video(clip, settings).stamps) == 50


def test_a_touched_file_is_decoded_again(clip, settings, decoded):
    for _ in range(2):
        numbers_on(clip, [5], settings)
    os.utime(clip, (1, 1))
    numbers_on(clip, [5], settings)
    assert decoded == [5, 5]


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:99], lambda data: data[:99].ljust(len(data), b"\0")],
)
def test_damaged_entries_are_replaced(clip, settings, decoded, monkeypatch, damage):
    monkeypatch.setattr(videos, "_INDEXES", ByteCache(0))
    numbers_on(clip, [77], settings)
    for path in (cache_root(settings) / "frames").iterdir():
        path.write_bytes(damage(path.read_bytes()))
    assert numbers_on(clip, [77], settings) == numbers_on(clip, [77], settings) == [77]
    assert decoded == [77, 77]


def test_the_cache_keeps_to_its_bound_drops_the_stalest_and_leaves_other_files(
    clip, settings, decoded
):
    settings = settings.replace(disk_cache_mb=10 * FRAME_BYTES / 2**20)
    numbers_on(clip, [0], settings)
    (stranger := cache_root(settings) / "frames" / "holiday.jpg").touch()
    for frame in range(1, 40):
        numbers_on(clip, [0, frame], settings)
        assert stored_bytes(settings) <= 10 * FRAME_BYTES
    numbers_on(clip, [1, 39], settings)
    assert decoded == [*range(40), 1]
    assert stranger.exists()


def churn(clip, settings, seed):
    for frames in np.random.default_rng(seed).integers(0, 100, (25, 6)).tolist():
        assert numbers_on(clip, frames, settings) == frames


@pytest.mark.skipif(
    "fork" not in multiprocessing.get_all_start_methods(), reason="there is no fork here"
)
def test_forked_processes_share_a_full_cache(clip, settings):
    settings = settings.replace(disk_cache_mb=30 * FRAME_BYTES / 2**20)
    churn(clip, settings, 0)
    fork = multiprocessing.get_context("fork")
    workers = [
        fork.Process(target=churn, args=(clip, settings, seed), daemon=True) for seed in range(1, 5)
    ]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(120)
    assert [worker.exitcode for worker in workers] == [0] * 4
    files = list((cache_root(settings) / "frames").glob("*.*"))
    counted = int((cache_root(settings) / "frames" / "total").read_text().split()[0])
    assert (
        15 * FRAME_BYTES < stored_bytes(settings) + 4096 * len(files) <= counted <= 30 * FRAME_BYTES
    )


def test_a_smaller_bound_shrinks_a_folder_that_is_there(settings):
    DiskCache("frames", settings).write({f"{n:032x}.frame": bytes(2**16) for n in range(32)})
    DiskCache("frames", settings.replace(disk_cache_mb=1)).write({f"{99:032x}.frame": b"new"})
    assert 2**19 < stored_bytes(settings) < 2**20


@pytest.mark.parametrize("fault", ["Not a directory", "nearly full"])
def test_a_disk_that_refuses_frames_costs_one_warning(clip, settings, caplog, monkeypatch, fault):
    if fault == "nearly full":
        monkeypatch.setattr(frame_cache, "_MIN_FREE_BYTES", 2**60)
    else:
        settings = settings.replace(cache_dir=clip / "cache")
    assert [numbers_on(clip, [frame], settings) for frame in (3, 4)] == [[3], [4]]
    assert [fault in message and "Set cache_dir" in message for message in caplog.messages] == [
        True
    ]


def test_a_write_that_fails_half_way_leaves_nothing(settings):
    def chunks():
        yield b"half"
        raise OSError("the source is gone")

    with pytest.raises(OSError, match="gone"):
        DiskCache("unpacked", settings).write_chunks("0" * 32 + ".mp4", 8, chunks())
    assert list(cache_root(settings).rglob("*.*")) == []
