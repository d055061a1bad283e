"""Faults with pictures that users of other trainers have reported.

Orientation, transparency and wrong frame counts are in test_awkward_media.py.
"""

import json
import pickle
import random
import re
import shutil
import subprocess
import sys

import pytest
from PIL import Image

from reframe_agents.records.schema import to_record
from reframe_env import (
    CropImage,
    EpisodeSpec,
    MediaError,
    Message,
    ReframeEnv,
    Sample,
    SelectFrames,
    Settings,
)
from reframe_env.dialects.registry import load_dialect
from reframe_env.media.images import probe_image
from reframe_env.media.videos import index_video
from reframe_env.rules.episode import step
from reframe_env.rules.state import Episode
from tests.awkward_media import encode, read_card, read_frames
from tests.helpers import crop, play


def picture(folder, size):
    Image.new("RGB", size, "teal").save(path := folder / "{}x{}.png".format(*size))
    return Sample("q", "?", ("A",), (probe_image(path, Settings()),))


@pytest.mark.parametrize(
    ("size", "box", "budget"),
    [
        ((2048, 1000), (0, 0, 1000, 9), 1960),
        ((1000, 1000), (500, 500, 501, 501), 1960),
        ((31, 639), (0, 0, 400, 1000), 20),
        ((8, 8), (0, 0, 500, 500), 1960),
        ((1, 1), (0, 0, 700, 700), 1960),
        ((20000, 10), (0, 0, 50, 1000), 3920),
        ((10, 20000), (0, 0, 1000, 50), 20),
    ],
)
def test_thin_and_tiny_pictures_fit_the_budget_and_pass_through_qwens_processor_unchanged(
    tmp_path, size, box, budget
):
    from transformers import Qwen2VLImageProcessor

    processor = Qwen2VLImageProcessor(
        patch_size=16, size={"shortest_edge": 32**2, "longest_edge": budget * 32**2}
    )
    env = ReframeEnv(
        [picture(tmp_path, size)], image_tokens=budget, crop_tokens=budget, max_crop_aspect=1000
    )
    env.reset()
    seen = env.step(CropImage(1, box))[0]
    assert len(seen["returned"]) == 1
    for pixels in seen["originals"] + seen["returned"]:
        grid = processor(images=[pixels], input_data_format="channels_last")["image_grid_thw"][0]
        assert (16 * grid[1], 16 * grid[2]) == pixels.shape[:2]
        assert 3 <= grid[1] * grid[2] / 4 <= budget


def test_by_default_a_crop_too_thin_for_the_processor_is_the_models_mistake(tmp_path):
    env = ReframeEnv([picture(tmp_path, (2048, 1000))], pictures="views")
    env.reset()
    assert env.step(CropImage(1, (0, 0, 1000, 9)))[4]["error"] == "aspect"


@pytest.fixture(scope="module")
def timed(tmp_path_factory):
    encode(path := tmp_path_factory.mktemp("timed") / "a.mp4", n=400, fps=30, size=(128, 72))
    index = index_video(path, Settings())
    return Sample(
        "q", "?", ("A",), tuple(map(index.source, (0, 100, 200, 300, 310, 360, 399))), "video"
    )


def prompt(sample, **changes):
    """Return the conversation after frames 1, 4 and 5 are selected, if the dialect can select."""
    settings = Settings(**changes)
    dialect = load_dialect(settings)
    episode = Episode(EpisodeSpec(sample), settings)
    if settings.dialect != "qwen":
        return dialect.conversation(episode, [])
    episode = step(episode, dialect.read(SelectFrames((1, 4, 5)), episode))
    return dialect.conversation(episode, [Message("assistant", ("",))])


def test_selected_frames_are_the_ones_asked_for_and_know_their_true_times(timed):
    env = ReframeEnv([timed])
    env.reset()
    assert [read_card(p)["number"] for p in env.step(SelectFrames((1, 4, 5)))[0]["returned"]] == [
        0,
        300,
        310,
    ]
    assert [view.source.time_s for view in prompt(timed)[-1].views] == pytest.approx(
        [0, 10, 10.333]
    )


def test_time_labels_are_true_unless_the_papers_are_asked_for(timed, qwen35):
    def labels(**changes):
        segments = qwen35.chat.encode(prompt(timed, **changes))
        text = "".join(qwen35.chat.text.decode(ids) for ids in segments if isinstance(ids, tuple))
        return re.findall(r"<([\d.]+) seconds>", text), "artificial" in text

    assert labels(true_times=False) == (["0.2", "1.2", "2.2", "3.0"], True)
    assert labels() == (["1.7", "8.3", "11.2", "13.3", "0.0", "10.0", "10.3"], False)


def test_a_rival_is_shown_true_times_too(timed):
    shown = [prompt(timed, dialect="deepeyes", true_times=true)[-1].text for true in (False, True)]
    assert [re.findall(r"<([\d.]+) s", text) for text in shown] == [
        ["0.2", "1.2", "2.2", "3.2"],
        ["1.7", "8.3", "11.2", "13.3"],
    ]


def test_separate_frames_have_no_true_times_and_keep_the_papers(tmp_path):
    frames = Sample("q", "?", ("A",), picture(tmp_path, (64, 64)).sources * 6, "video")
    assert prompt(frames, true_times=False) == prompt(frames)


GROUPS = """
import json, pathlib, resource, sys
import gymnasium as gym
from reframe_env import Answer
from reframe_env import CropImage
from reframe_env import Sample
from reframe_env import Settings
from reframe_env.media.images import probe_image

envs = gym.make_vec("reframe_env:Reframe-v0", 8, cache_mb=100, image_tokens=64)
kept, peaks_mb = [], []
for path in map(pathlib.Path, sys.argv[1:]):
    envs.reset(options={"sample": Sample("q", "?", ("A",), (probe_image(path, Settings()),))})
    envs.step([CropImage(1, (9 * n, 0, 9 * n + 40, 40)) for n in range(8)])
    kept.append(list(envs.unwrapped.episodes))
    envs.step([Answer("A")] * 8)
    pages = int(open("/proc/self/statm").read().split()[1])
    peaks_mb.append(pages * resource.getpagesize() / 2**20)
print(json.dumps(peaks_mb))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="memory is read from /proc")
def test_memory_levels_off_over_200_episodes_on_12_megapixel_images(tmp_path):
    Image.new("RGB", (4000, 3000), "teal").save(tmp_path / "0.jpg")
    paths = [shutil.copy(tmp_path / "0.jpg", tmp_path / f"{number}.jpg") for number in range(1, 26)]
    done = subprocess.run(
        [sys.executable, "-c", GROUPS, *paths], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    used_mb = json.loads(done.stdout)
    assert max(used_mb[5:]) - max(used_mb[:5]) < 100  # keeping these 20 images would take 900


def test_a_saved_trajectory_takes_kilobytes(tmp_path):
    spec = EpisodeSpec(picture(tmp_path, (4000, 3000)))
    (trajectory,) = play(None, [(spec, [crop(0, 0, 500, 500), "\\boxed{A}"])], settings=Settings())
    assert trajectory.episode.returned
    record = to_record(trajectory)
    assert len(json.dumps(record.pop("settings"))) < 2000
    assert len(json.dumps(record)) < 1000
    assert len(pickle.dumps(trajectory.episode)) < 10_000


@pytest.mark.parametrize(("name", "codec"), [("a.ts", "libx264"), ("a.avi", "mpeg4")])
def test_damage_that_the_decoder_would_paint_over_is_refused(tmp_path, name, codec):
    path = tmp_path / name
    encode(path, n=60, codec=codec)
    data = path.read_bytes()
    middle = len(data) // 2
    path.write_bytes(data[:middle] + random.Random(0).randbytes(30) + data[middle + 30 :])
    with pytest.raises(MediaError, match=rf"{name} is damaged near \d\.\d seconds"):
        list(read_frames(index_video(path, Settings()), range(0, 60, 4)))
