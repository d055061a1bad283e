"""The cache, the output and the command."""

import json
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from filelock import FileLock

from reframe_agents import RandomPolicy
from reframe_algos import Recipe, train
from reframe_algos.curation import Criteria, DataSource, Verifier, curate
from reframe_algos.curation.workers import gpus_each
from reframe_cli.main import main
from reframe_env import InputError, View, load_dataset
from reframe_env.files.fingerprint import sample_fingerprint
from reframe_env.media.renderer import PillowRenderer
from tests.algos.curation.pools import Told, dropped, kept, reasons, run, write_rows
from tests.helpers import SMALL, noise, write_video

RULES = (
    "text_shortcut_at",
    "too_hard_at",
    "too_easy_at",
    "weak_evidence_at",
    "evidence_gap_at",
    "doubtful_below",
)
KEEP_ALL = dict.fromkeys(RULES) | {"rollouts": 1, "review_rollouts": 1}
SMALL_ENV = [f"env.{key}={value}" for key, value in SMALL.model_dump(exclude_defaults=True).items()]
OUTPUTS = ("image.parquet", "video.parquet", "mix.parquet", "dropped.jsonl")
QUIZ = [
    {"question": f"Question {number}?", "options": ["cat", "dog", "fox"]} for number in range(20)
]


def contents(out):
    return [(out / name).read_bytes() for name in OUTPUTS]


def contents_of(sample):
    evidence = replace(sample.evidence, focus_box=None)
    return sample.id, sample_fingerprint(replace(sample, evidence=evidence, extra={}))


class Killed(RandomPolicy):
    def __init__(self, after):
        self.left = after
        self.given = 0

    def act(self, contexts, *, seeds):
        if not self.left:
            raise KeyboardInterrupt
        self.left, self.given = self.left - 1, self.given + len(contexts)
        return super().act(contexts, seeds=seeds)


def test_a_killed_run_resumes_to_the_same_result_and_pays_for_nothing_twice(tmp_path):
    data = write_rows(tmp_path, QUIZ)
    out = tmp_path / "out"
    whole = run(data, RandomPolicy(), out=tmp_path / "whole", options={"batch_size": 7})
    with pytest.raises(KeyboardInterrupt):
        run(data, first := Killed(after=5))
    assert not (out / "mix.parquet").exists()
    for path in out.glob("cache/v2/*/*"):
        path.write_bytes(path.read_bytes() + b'{"version": 1, "key": "torn", "val')
    assert (
        first.given + run(data, RandomPolicy())["model_calls"]
        == whole["model_calls"]
        > first.given
        > 0
    )
    assert contents(out) == contents(tmp_path / "whole")
    assert 0 < whole["kept"] < 20
    assert run(data, Killed(after=0))["model_calls"] == 0


_KILLED_RUN = """
import os, pathlib, signal, sys
from reframe_agents import RandomPolicy
from tests.algos.curation.pools import run

class Doomed(RandomPolicy):
    given = 0

    def act(self, contexts, *, seeds):
        if self.given > 200:
            print(self.given, flush=True)
            os.kill(os.getpid(), signal.SIGKILL)
        self.given += len(contexts)
        return super().act(contexts, seeds=seeds)

run(pathlib.Path(sys.argv[1]), Doomed())
"""


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="it needs SIGKILL")
def test_sigkill_loses_no_reply_and_leaves_no_lock(tmp_path):
    data = write_rows(tmp_path, QUIZ)
    root = Path(__file__).parents[3]
    killed = subprocess.run(
        [sys.executable, "-c", _KILLED_RUN, data], cwd=root, capture_output=True, check=False
    )
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    whole = run(data, RandomPolicy(), out=tmp_path / "whole")
    assert int(killed.stdout) + run(data, RandomPolicy())["model_calls"] == whole["model_calls"]
    assert contents(tmp_path / "out") == contents(tmp_path / "whole")


def test_only_what_changes_a_reply_is_paid_for_again(tmp_path):
    first = run(write_rows(tmp_path, ["a"]))["model_calls"]
    assert (
        run(write_rows(tmp_path, ["b", {"id": "renamed", "question": "a"}]))["model_calls"] == first
    )
    assert (
        run(data := write_rows(tmp_path, [{"question": "a", "answer": "fox"}]), frugal=True)[
            "model_calls"
        ]
        == 0
    )
    assert reasons(tmp_path / "out") == {"1": "too_hard"}

    data = write_rows(tmp_path, ["a"])
    relabelled = Verifier("told", Told(), SMALL.replace(box_expansion=4, beneficial_coverage=0.1))
    funnel = curate([data], relabelled, tmp_path / "out")
    assert (funnel["model_calls"], funnel["applicability"]["image"]) == (0, {"non_beneficial": 1})
    assert (
        curate([data], Verifier("another", Told(), SMALL), tmp_path / "out")["model_calls"] == first
    )
    noise(tmp_path / "a.png", 64, 64, seed=1)
    assert run(data)["model_calls"] == first


def test_a_run_resumed_from_another_folder_with_an_emptied_media_cache_pays_nothing(
    tmp_path, monkeypatch
):
    write_rows(tmp_path, ["a"])
    embedded = [{"question": "b", "answer": "cat", "image": (tmp_path / "a.png").read_bytes()}]
    verifier = Verifier("random", settings=SMALL.replace(cache_dir=str(tmp_path / "media")))
    for name, is_paid in {"one": True, "two": False}.items():
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        funnel = curate(
            ["../rows.jsonl", embedded], verifier, "../out", criteria=Criteria(**KEEP_ALL)
        )
        assert bool(funnel["model_calls"]) == is_paid
        assert kept(tmp_path / "out")[0]["image"] == ["../a.png"]
        shutil.rmtree(tmp_path / "media")


def test_a_verifier_is_known_by_its_weights_and_by_the_options_that_change_a_reply(tmp_path):
    def identity(model="http://127.0.0.1/v1", **options):
        return Verifier(str(model), options={"engine_options": options}).identity()

    assert identity(concurrency=2) == identity() != identity(tool_calls="native")
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "model.safetensors").write_bytes(b"one")
    before = identity(tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"two")
    assert identity(tmp_path) != before


def test_a_worker_gets_a_gpu_if_either_model_needs_one():
    def gpus(device, count):
        verifiers = [
            Verifier("mine", Told()),
            Verifier("random"),
            Verifier("a/b", options={"device": device}),
        ]
        return gpus_each({"CPU": 3} | ({"GPU": count} if count else {}), 2, verifiers)

    assert (gpus("auto", 2), gpus("auto", 0), gpus("cpu", 2)) == (1, 0, 0)
    for device, count, message in [
        ("auto", 1, "GPU each"),
        ("cuda", 0, "GPU each"),
        ("cuda:1", 2, "names one GPU"),
    ]:
        with pytest.raises(InputError, match=message):
            gpus(device, count)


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


def test_a_media_cache_that_cannot_be_written_costs_no_row(tmp_path):
    data = write_rows(tmp_path, ["a"])
    rows = [{"question": "?", "answer": "cat", "image": (tmp_path / "a.png").read_bytes()}]
    verifier = Verifier("told", Told(), SMALL.replace(cache_dir=str(data)))
    assert curate([rows], verifier, tmp_path / "out")["kept"] == 1
    assert kept(tmp_path / "out")[0]["image"][0].startswith("images/")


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


def test_a_real_model_curates_from_the_command_line_and_the_output_trains(
    checkpoints, tmp_path, capsys, monkeypatch
):
    data = write_rows(tmp_path, ["a", {"id": "long", "question": "so long " * 900}])
    out = tmp_path / "out"
    model = shutil.copytree(checkpoints["qwen3_5"], tmp_path / "model")
    words = [
        "curate",
        "--model",
        model,
        "--data",
        data,
        "--data",
        "drawn:video,size=tiny,rows=1",
        "--out",
        out,
    ]
    words += [*SMALL_ENV, "env.context_tokens=600", "env.turn_tokens=2"]
    words += [f"{key}={json.dumps(value)}" for key, value in KEEP_ALL.items()]

    def calls(*more):
        assert main([*map(str, words), "--json", *more]) == 0
        printed = capsys.readouterr()
        assert "replies held no answer" in printed.err
        return json.loads(printed.out)["model_calls"]

    assert calls() == 2 * 4
    assert [(row["qid"], row["detail"][:21]) for row in dropped(out)] == [
        ("long", "Question 'long' needs")
    ]
    with monkeypatch.context() as patch:
        patch.delattr(
            "reframe_algos.curation.verifier.load_policy"
        )  # not even for the row that does not fit
        assert (calls(), len(dropped(out))) == (0, 1)
    assert calls("--temperature", "0.5") == 8
    (moved := shutil.copytree(model, tmp_path / "moved", copy_function=shutil.copy)).joinpath(
        "README.md"
    ).touch()
    assert calls("--model", str(moved)) == 0
    (moved / "config.json").write_text((model / "config.json").read_text() + "\n")
    assert calls("--model", str(moved)) == 8

    keys = {
        "model": str(model),
        "data": str(out / "mix.parquet"),
        "out": tmp_path / "run",
        "env": SMALL.model_dump(),
    }
    train(Recipe(**keys, steps=1, questions=2, algorithm={"name": "sft"}, device="cpu"))
    assert json.loads((tmp_path / "run" / "metrics.jsonl").read_text())["grad_norm"] > 0


def test_the_command_prints_the_funnel(tmp_path, capsys):
    (tmp_path / "rows").mkdir()
    data = write_rows(tmp_path, QUIZ).rename(tmp_path / "rows" / "quiz.jsonl")
    words = [
        "--data",
        data,
        "--media-root",
        tmp_path,
        "--out",
        tmp_path / "out",
        "--reviewer",
        "oracle",
        "--copy-media",
    ]
    assert main(["curate", "--model", "random", *map(str, words)]) == 0
    printed = capsys.readouterr().out
    funnel = json.loads((tmp_path / "out" / "funnel.json").read_text())
    assert "20 rows, model-labelled by random" in printed
    assert f"image.parquet: {funnel['kept']} beneficial" in printed
    assert (funnel["reviewer"], kept(tmp_path / "out")[0]["image"][0][:7]) == ("oracle", "images/")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("too_esy_at=1", "Did you mean 'too_easy_at'"),
        ("too_easy_at=8", "less than or equal to 1"),
        ("env.vido_frames=1", "Did you mean 'video_frames'"),
        ("--data gone.jsonl", "gone.jsonl is not a file"),
        ("--media-root a --media-root b", "2 of --media-root for 1 of --data"),
        ("--media-root elsewhere", "give --media-root"),
        ("--reviewer-option retries=1", "Name it with --reviewer"),
        ("--reviewer oracle --reviewer-served-model x", "is for an endpoint"),
        ("--ray-address auto", "--workers"),
        ("too_easy_at=1 --temperature 0", "step 3 would drop every row"),
        ("too_easy_at=1 rollouts=1", "step 3 would drop every row"),
    ],
)
def test_a_mistake_gets_a_message(tmp_path, monkeypatch, capsys, words, message):
    monkeypatch.chdir(tmp_path)
    write_rows(tmp_path, ["a"])
    assert (
        main(
            ["curate", "--model", "random", "--data", "rows.jsonl", "--out", "out", *words.split()]
        )
        == 2
    )
    assert message in capsys.readouterr().err


def test_a_model_that_runs_out_of_memory_gets_smaller_batches(tmp_path):
    class Small(Told):
        room = 0

        def act(self, contexts, *, seeds):
            if len(contexts) > self.room:
                raise torch.OutOfMemoryError("CUDA out of memory.")
            return super().act(contexts, seeds=seeds)

    data = write_rows(tmp_path, ["a"])
    with pytest.raises(InputError, match=r"CUDA out of memory.*lower env\.image_tokens"):
        run(data, Small())
    Small.room = 4
    assert run(data, Small())["kept"] == 1


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no such paths")
def test_a_path_that_parquet_cannot_hold_is_refused_before_any_reply_is_paid_for(tmp_path):
    (folder := tmp_path / os.fsdecode(b"caf\xe9")).mkdir()
    with pytest.raises(InputError, match="is not UTF-8"):
        run(write_rows(folder, ["a"]), policy := Told(), out=tmp_path / "out")
    assert not policy.seen


def test_one_source_must_be_in_a_list(tmp_path):
    with pytest.raises(InputError, match="as a list"):
        curate(DataSource("rows.jsonl"), Verifier("random"), tmp_path)


@pytest.mark.ray
def test_ray_data_gives_the_same_files_and_shares_the_cache(checkpoints, tmp_path, monkeypatch):
    pytest.importorskip("ray")
    from reframe_agents.runtime.cluster import ray_session

    monkeypatch.chdir(tmp_path)
    write_rows(tmp_path, [*QUIZ, QUIZ[0], {"image": "gone.png"}])
    sources = ["rows.jsonl", "drawn:mix,size=tiny,rows=4"]
    settings = SMALL.replace(turn_tokens=2)
    model = Verifier(str(checkpoints["qwen3_5"]), settings=settings, options={"device": "cpu"})
    keys = {"reviewer": model, "batch_size": 8, "criteria": Criteria(review_rollouts=1, rollouts=4)}
    random = Verifier("random", settings=settings)
    alone = curate(sources, random, "alone", **keys)
    with ray_session(cpus=3) as ray:
        assert curate(sources, random, "ray", workers=2, **keys) == alone
        with pytest.raises(InputError, match="the cluster has"):
            curate(sources, random, "ray", workers=int(ray.cluster_resources()["CPU"]))
        with pytest.raises(InputError, match=r"^--served-model is for an endpoint"):
            curate(sources, Verifier("random", options={"served_model": "x"}), "broken", workers=1)
    assert contents(tmp_path / "ray") == contents(tmp_path / "alone")
    assert any("review" in row["curation"] for row in kept(tmp_path / "ray"))
    assert curate(sources, random, "ray", **keys)["model_calls"] == 0
