"""A report's pictures, and what it keeps when there is not room for everything."""

import base64
import io
import os
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest
from PIL import Image

from reframe_cli.main import main
from reframe_cli.report import write_report
from reframe_cli.report.limits import Limits
from reframe_env import load_dataset
from reframe_env.media.renderer import PillowRenderer
from tests import awkward_media
from tests.cli.report.runs import (
    IMAGES,
    SETTINGS,
    WRONG,
    data_of,
    log,
    play,
    read_lines,
    write_lines,
)
from tests.helpers import crop, select


def decoded(picture):
    return Image.open(io.BytesIO(base64.b64decode(picture["src"].partition(",")[2])))


def photographs(folder, count, side=600):
    for number in range(count):
        pixels = np.random.default_rng(number).integers(0, 256, (side, side, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / f"{number}.bmp")
    write_lines(
        folder / "rows.jsonl",
        [{"image": f"{n}.bmp", "question": "?", "answer": "a"} for n in range(count)],
    )
    return load_dataset(str(folder / "rows.jsonl"), SETTINGS)


def test_pictures_are_the_very_pixels_that_the_agent_saw(tmp_path):
    settings = SETTINGS.replace(pixels_per_token=8)
    trajectory = play(IMAGES[0], crop(100, 200, 500, 700), WRONG, drop=True, settings=settings)
    log(tmp_path, 1, [trajectory, trajectory])
    data = data_of(tmp_path)
    episode = trajectory.episode
    (group,) = data["groups"]
    numbers = (
        group["originals"][0]["picture"],
        group["episodes"][1]["turns"][0]["call"]["pictures"][0]["picture"],
    )
    views = replace(episode, attempts=()).originals[0], episode.returned[0].view
    assert len(data["pictures"]) == 2
    for number, pixels in zip(numbers, PillowRenderer(settings).render(views), strict=True):
        assert np.array_equal(decoded(data["pictures"][number]), pixels)


@pytest.mark.skipif(find_spec("decord") is None, reason="the decord extra is not installed")
def test_a_run_that_read_with_decord_is_shown_decords_frames(tmp_path):
    awkward_media.encode(
        tmp_path / "a.mp4", n=4, size=(64, 32), sar=awkward_media.Fraction(2)
    )  # which it ignores
    settings = SETTINGS.replace(video_reader="decord")
    (sample,) = load_dataset([{"video": str(tmp_path / "a.mp4"), "question": "?"}], settings)
    log(tmp_path, 1, [play(sample, select(2), WRONG, settings=settings)])
    assert all("src" in picture for picture in data_of(tmp_path)["pictures"])


def test_a_long_run_fits_its_size_and_is_covered_from_its_first_step_to_its_last(tmp_path):
    samples = photographs(tmp_path, 80, side=200)
    settings = SETTINGS.replace(image_tokens=36)
    long_reply = "é" * 17_000 + WRONG
    for number in range(40):
        log(
            tmp_path,
            1 + 500 * number,
            [play(samples[2 * number + n], long_reply, settings=settings) for n in (0, 1)],
        )
    for path in tmp_path.glob("trajectories/*"):  # the same pictures, under other questions
        write_lines(
            path,
            [
                row | {"sample": row["sample"] | {"id": str(n)}}
                for n, row in enumerate(read_lines(path) * 4)
            ],
        )
    rows = (
        {"version": 1, "step": step, "loss": step / 10, "kl": float("nan")}
        for step in range(1, 20_001)
    )
    write_lines(tmp_path / "metrics.jsonl", rows)
    data = data_of(tmp_path, max_mb=5)
    assert 2.5e6 < (tmp_path / "report.html").stat().st_size < 5e6
    steps = sorted({group["step"] for group in data["groups"]})
    assert (steps[0], steps[-1], len(steps)) == (1, 19_501, Limits(5).logs)
    assert data["runs"][0]["logged"] is None
    assert max(np.diff(steps)) <= 10_000
    assert data["groups"][0]["episodes"][0]["turns"][0]["text"].endswith("é" + WRONG)
    curves = data["runs"][0]["curves"]
    assert list(curves) == ["loss"] and len(curves["loss"]) == 400
    assert curves["loss"][-1] == pytest.approx([20_000, 1997.55], abs=0.1)


def test_rare_outcomes_are_kept_when_few_episodes_fit(tmp_path, monkeypatch):
    common = [play(sample, sample.answers[0]) for sample in IMAGES[:30]]
    failed = play(IMAGES[30], crop(9, 9, 0, 0), WRONG)
    repaired = play(IMAGES[31], WRONG, WRONG, gate=True)
    log(tmp_path, 1, [*common, failed, repaired])
    assert len(data_of(tmp_path)["groups"]) == 32
    monkeypatch.setattr(Limits, "episodes", 3)
    data = data_of(tmp_path)
    assert [group["id"] for group in data["groups"]] == [IMAGES[n].id for n in (0, 30, 31)]
    assert data["runs"][0]["logged"] == 32


def test_reading_and_decoding_stop_at_their_limits(tmp_path, monkeypatch):
    path = log(tmp_path, 1, [play(sample, WRONG) for sample in photographs(tmp_path, 6, side=100)])
    monkeypatch.setattr(Limits, "decoded_px", 35_000)
    assert ["src" in picture for picture in data_of(tmp_path)["pictures"]] == [True] * 4 + [
        False
    ] * 2
    monkeypatch.setattr(Limits, "read_bytes", path.stat().st_size // 4)
    data = data_of(tmp_path)
    assert (len(data["groups"]), data["runs"][0]["logged"]) == (2, None)


def test_media_that_moved_or_changed_are_marked(tmp_path):
    log(tmp_path, 1, [play(sample, WRONG) for sample in photographs(tmp_path, 4, side=100)])
    os.utime(tmp_path / "0.bmp", (1, 1))  # as a copy would have it
    (tmp_path / "1.bmp").unlink()
    Image.new("RGB", (100, 100)).save(tmp_path / "2.bmp")
    Image.new("RGB", (50, 100)).save(tmp_path / "3.bmp")
    kinds = [sorted(picture.keys() - {"size"}) for picture in data_of(tmp_path)["pictures"]]
    assert kinds == [["src"], ["problem"], ["changed", "src"], ["problem"]]


def test_a_renamed_project_keeps_its_pictures_and_takes_no_namesake(tmp_path):
    (media := tmp_path / "project" / "media").mkdir(parents=True)
    trajectories = [play(sample, WRONG) for sample in photographs(media, 2, side=100)]
    log(tmp_path / "project" / "runs" / "one", 1, trajectories)
    before = data_of(tmp_path / "project" / "runs" / "one")["pictures"]
    moved = (tmp_path / "project").rename(tmp_path / "renamed")
    (moved / "runs" / "media").mkdir()
    Image.new("RGB", (100, 100)).save(moved / "runs" / "media" / "0.bmp")
    assert data_of(moved / "runs" / "one")["pictures"] == before


def test_a_report_that_has_its_pictures_is_not_lost_to_one_with_blanks(tmp_path, capsys):
    (media := tmp_path / "media").mkdir()
    log(run := tmp_path / "run", 1, [play(photographs(media, 1, side=100)[0], WRONG)])
    good = write_report([run]).read_bytes()
    elsewhere = media.rename(tmp_path / "elsewhere")
    for _ in range(2):
        assert main(["report", str(run)]) == 0
        assert "--media-root" in capsys.readouterr().err
    assert [path.read_bytes() for path in run.glob("report-earlier-*.html")] == [good]
    assert main(["report", str(run), "--media-root", str(elsewhere)]) == 0
    assert (run / "report.html").read_bytes() == good


def test_wrong_answers_keep_their_full_size_when_not_all_can_and_any_can_be_asked_for(tmp_path):
    settings = SETTINGS.replace(image_tokens=400)
    samples = photographs(tmp_path, 6, side=640)
    replies = [r"\boxed{a}"] * 5 + [WRONG]
    played = [play(*case, settings=settings) for case in zip(samples, replies, strict=True)]
    log(tmp_path, 1, played)

    def stored_sizes(**options):
        data = data_of(tmp_path, max_mb=2, **options)
        assert (tmp_path / "report.html").stat().st_size < 2e6
        sizes = []
        for group in data["groups"]:
            picture = data["pictures"][group["originals"][0]["picture"]]
            size = list(decoded(picture).size) if "src" in picture else None
            assert picture.get("reduced", False) == (size not in (None, picture["size"]))
            sizes.append(size)
        return sizes

    full = list(played[0].episode.originals[0].size)
    sizes = stored_sizes()
    assert len(sizes) == 6 and sizes[5] == full != sizes[4]
    assert stored_sizes(ids=[samples[4].id]) == [full]
