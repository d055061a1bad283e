"""The curated set reads back as it went in, moves, and replaces nothing else."""

import os
import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest
from filelock import FileLock

from reframe_algos.curation import Criteria, DataSource, Verifier, curate
from reframe_env import InputError, View, load_dataset
from reframe_env.files.fingerprint import sample_fingerprint
from reframe_env.media.renderer import PillowRenderer
from tests.algos.curation.pools import (
    KEEP_ALL,
    Killed,
    Told,
    contents,
    dropped,
    kept,
    run,
    write_rows,
)
from tests.helpers import SMALL, noise, write_video


def contents_of(sample):
    evidence = replace(sample.evidence, focus_box=None)
    return sample.id, sample_fingerprint(replace(sample, evidence=evidence, extra={}))


def test_the_output_reads_back_as_the_samples_that_went_in(tmp_path):
    write_video(tmp_path / "v.mp4", 30)
    clip = {"image": None, "boxes_px": None, "video": "v.mp4"}
    rows = [
        {"answer": "007", "extra_answers": ["[1, 2]", "x, y"]},
        {"question": "neutral", "boxes_px": [[16, 16, 44, 44]]},
        {"question": "wide", "boxes_px": [[2, 2, 60, 60]]},
        {"question": "none", "boxes_px": None},
        {
            "image": ["a.png", "a.png"],
            "boxes_px": [[1, 1, 9, 9], [20, 20, 30, 30]],
            "box_images": [2, 2],
        },
        clip | {"spans_s": [[0.2, 0.3]]},
        clip | {"video": ["a.png", "a.png"]},
    ]
    data = write_rows(tmp_path, rows)
    out = tmp_path / "out"
    settings = SMALL.replace(beneficial_coverage=0.25)
    curate([data], Verifier("random", settings=settings), out, criteria=Criteria(**KEEP_ALL))
    given = list(load_dataset(data, settings))
    read = list(load_dataset(out / "mix.parquet"))
    assert list(map(contents_of, given)) == list(map(contents_of, read))
    assert [s.evidence.applicability for s in read[:4]] == [
        "beneficial",
        "neutral",
        "non_beneficial",
        "unannotated",
    ]
    assert kept(out) == kept(out, "image") + kept(out, "video")
    assert len(kept(out, "video")) == 2

    curate(
        [out / "mix.parquet"], Verifier("random"), tmp_path / "again", criteria=Criteria(**KEEP_ALL)
    )
    again = load_dataset(tmp_path / "again" / "mix.parquet")  # its evidence is not expanded twice
    assert list(map(contents_of, again)) == list(map(contents_of, read))


def test_a_moved_project_keeps_its_set_and_its_replies_and_names_no_home(tmp_path, monkeypatch):
    project = tmp_path / "lovelace" / "project"
    project.mkdir(parents=True)
    monkeypatch.setenv("HOME", str(project.parent))
    data = write_rows(project, ["a", "b", "full=0", {"image": "gone.png"}])
    for out in (project / "out", tmp_path / "elsewhere"):
        run(data, out=out)
        assert "lovelace" not in f"{kept(out)}{dropped(out)}{(out / 'funnel.json').read_text()}"
        assert load_dataset(out / "mix.parquet")[0].sources[0].size == (64, 64)
    moved = shutil.copytree(project, tmp_path / "moved", copy_function=shutil.copy)
    shutil.rmtree(project)
    assert load_dataset(moved / "out" / "mix.parquet")[0].sources[0].size == (64, 64)
    assert run(moved / "rows.jsonl")["model_calls"] == 0
    assert not list(moved.glob("out/earlier-*"))


def test_a_finished_set_of_other_inputs_is_never_lost(tmp_path):
    out = tmp_path / "out"
    run(write_rows(tmp_path, ["a"]))
    with pytest.raises(InputError, match=r"finished set made from .*rows\.jsonl"):
        run(write_rows(tmp_path, ["b"], "other.jsonl"))
    run(write_rows(tmp_path, ["b"]))
    run(tmp_path / "rows.jsonl", too_easy_at=1)
    ids = {path.name: load_dataset(path)[0].id for path in out.glob("*mix.parquet")}
    assert ids == {"mix.parquet": "b", "earlier-1-mix.parquet": "a"}


@pytest.mark.parametrize("copy_media", [False, True])
def test_a_moved_output_has_its_drawn_and_embedded_pictures_and_files_if_asked(
    tmp_path, copy_media
):
    (media := tmp_path / "media").mkdir()
    pixels = noise(media / "a.png", 64, 64)
    settings = SMALL.replace(cache_dir=str(media))
    rows = [
        {"question": q, "answer": "cat", "image": i}
        for q, i in enumerate([(media / "a.png").read_bytes(), "a.png"])
    ]
    sources = ["drawn:video,size=tiny,rows=1", DataSource(rows, media)]
    verifier = Verifier("random", settings=settings)
    for _ in range(2):
        funnel = curate(
            sources,
            verifier,
            tmp_path / "out",
            criteria=Criteria(**KEEP_ALL),
            copy_media=copy_media,
        )
    assert funnel["model_calls"] == 0
    shutil.rmtree(media)
    samples = load_dataset((tmp_path / "out").rename(tmp_path / "moved") / "mix.parquet")

    def render(sample):
        return PillowRenderer(SMALL).render(
            [View(s, (0, 0, *s.size), s.size) for s in sample.sources]
        )

    assert np.array_equal(render(samples[0]), render(load_dataset(sources[0])[0]))
    assert np.array_equal(render(samples[1]), [pixels])
    if copy_media:
        assert np.array_equal(render(samples[2]), [pixels])
    else:
        assert kept(tmp_path / "moved")[2]["image"] == ["../media/a.png"]


def test_nothing_but_an_earlier_curation_is_overwritten(tmp_path):
    data = write_rows(tmp_path, ["a"])
    out = tmp_path / "out"
    (tmp_path / "mix.parquet").write_text("mine")
    with pytest.raises(InputError, match=r"holds mix\.parquet"):
        run(data, out=tmp_path)
    run(data)
    before = contents(out)
    with pytest.raises(InputError, match="overwritten by its own"):
        run(out / "mix.parquet", out=out)
    with (
        FileLock(out / "cache" / "curating" / "lock"),
        pytest.raises(InputError, match="Another run"),
    ):
        run(data)
    with pytest.raises(KeyboardInterrupt):
        run(write_rows(tmp_path, ["b"]), Killed(after=0))
    assert (contents(out), (tmp_path / "mix.parquet").read_text()) == (before, "mine")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no such paths")
def test_a_path_that_parquet_cannot_hold_is_refused_before_any_reply_is_paid_for(tmp_path):
    (folder := tmp_path / os.fsdecode(b"caf\xe9")).mkdir()
    with pytest.raises(InputError, match="is not UTF-8"):
        run(write_rows(folder, ["a"]), policy := Told(), out=tmp_path / "out")
    assert not policy.seen
