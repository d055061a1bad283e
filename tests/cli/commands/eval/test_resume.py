"""Stored work is kept, and is reused only for the same inputs."""

import json
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from pathlib import Path

import pytest
from PIL import Image

from reframe_agents.engines.spec import PolicySpec
from tests.cli.commands.eval.rows import (
    STUDY,
    asked,
    number_of,
    pupil,
    trajectories,
    untimed,
    write_rows,
)
from tests.endpoints import refusal, said


def stored_lines(folder):
    lines = Path(folder, "predictions.jsonl").read_text().splitlines()
    return [untimed(json.loads(line)) for line in lines]


def edit_rows(change):
    path = Path("rows.jsonl")
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    change(rows)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def test_a_run_killed_within_batches_ends_the_same_and_no_answered_request_is_sent_again(
    run, model, tmp_path
):
    words = [*model.command, *STUDY, "--batch-size", "4", "--engine-option", "concurrency=1"]
    whole = run(*words, "--out", "whole")
    every_request = asked(model)
    answered = []
    journals = [tmp_path / "killed" / name for name in (".in-flight.jsonl", "predictions.jsonl")]
    # Of 72 requests: before any prediction, within the forced conditions, and in a first turn.
    for stop in (6, 37, 50):
        reached = threading.Event()
        killed = threading.Event()

        def answer(request, stop=stop, reached=reached, killed=killed):
            if len(answered) == stop:
                reached.set()
                killed.wait(120)
                return None
            answered.append(json.dumps(request))
            return pupil(request)

        model.answers = [answer]
        process = subprocess.Popen(
            [sys.executable, "-m", "reframe_cli", *words, "--out", "killed"], cwd=tmp_path
        )
        assert reached.wait(120)
        for _ in range(500):  # the last reply is still on its way to the disk
            if journals[0].exists() and journals[0].read_text().count("\n") == stop % 24:
                break
            time.sleep(0.02)
        assert "Another run is writing to killed" in run(*words, "--out", "killed", code=2)
        process.kill()
        assert process.wait() == -signal.SIGKILL
        killed.set()
        for journal in filter(Path.exists, journals):
            journal.write_text(journal.read_text() + '{"version": 1, "predi')
    model.answers = [pupil]
    model.requests.clear()
    subprocess.run([sys.executable, "-m", "reframe_cli", *words, "--out", "killed"], check=True)
    assert untimed(json.loads(Path("killed/results.json").read_text())) == whole
    assert Counter(answered) + asked(model) == every_request
    assert trajectories("killed") == trajectories("whole")
    assert Path("killed/report.html").stat().st_size > 1000


def test_files_cut_anywhere_resume_to_the_same_files(run):
    words = (
        "eval",
        "--model",
        "random",
        "--data",
        "drawn:mix,size=tiny,rows=7",
        "--batch-size",
        3,
        *STUDY,
    )
    whole = run(*words, "--out", "whole")
    lines = Path("whole/predictions.jsonl").read_bytes()
    for size in [*range(0, len(lines), len(lines) // 6), len(lines) - 1]:
        shutil.copytree("whole", "cut", dirs_exist_ok=True)
        Path("cut/predictions.jsonl").write_bytes(lines[:size])
        assert run(*words, "--out", "cut") == whole
        assert stored_lines("cut") == stored_lines("whole")
        assert trajectories("cut") == trajectories("whole")


def test_more_questions_and_conditions_are_added_without_asking_the_old_ones(run, model):
    whole = run(*model.command, *STUDY)
    every_request = asked(model)
    for more in (("--limit", 5), ("--tool-gain",), STUDY):
        results = run(*model.command, *more, "--out", "grown")
    assert (results, asked(model)) == (whole, every_request)
    assert len(trajectories("grown").splitlines()) == 12


@pytest.mark.parametrize("status", [401, 503])
@pytest.mark.parametrize("more", [("--tool-gain",), ("--limit", 60)])
def test_a_finished_folder_stays_finished_if_nothing_that_was_added_gets_an_answer(
    run, model, more, status
):
    write_rows(60)
    words = (*model.command, "--out", "out", "--limit", 4)
    finished = run(*words)
    model.answers = [refusal(status)]
    run(*words, *more, code=2)
    assert run("eval", "--rescore", "out") == run(*words) == finished
    model.answers = [pupil]
    assert (
        run(*words, *more)
        == run("eval", "--rescore", "out")
        == run(*model.command, "--limit", 4, *more)
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("--model oracle", "the model is random, not oracle"),
        ("--seed 1", "--seed is 0, not 1"),
        ("env.crop_tokens=9", "env.crop_tokens is 1960, not 9"),
        ("--data drawn:image,rows=12", "on rows.jsonl, and these are other questions"),
        ("--limit 3", "on 12 questions"),
        ("edit a.png", "or they have changed"),
        ("env.grader=paper", "env.grader is auto, not paper"),
        ("edit mine.yaml", "env.prompts is the wording"),
        ("drop", "with --tool-gain"),
    ],
)
def test_a_folder_is_never_continued_under_other_conditions(run, change, message):
    Path("mine.yaml").write_text("task: Look at Number 5.")
    words = [
        "eval",
        "--model",
        "random",
        "--data",
        "rows.jsonl",
        "env.prompts=mine.yaml",
        "--out",
        "out",
        "--tool-gain",
    ]
    run(*words)
    before = {path: path.read_bytes() for path in Path("out").rglob("*.*")}
    if change == "edit a.png":
        Image.new("RGB", (64, 64), "blue").save("a.png")
    elif change == "edit mine.yaml":
        Path("mine.yaml").write_text("task: Look at Number 6.")
    elif change == "drop":
        words.remove("--tool-gain")
    else:
        words += change.split()
    assert message in run(*words, code=2)
    assert before == {path: path.read_bytes() for path in Path("out").rglob("*.*")}


def test_what_changes_no_reply_may_change(run, model):
    first = run(*model.command, "--out", "out")
    asked(model)
    free = (
        "--batch-size",
        5,
        "--engine-option",
        "concurrency=2",
        "env.cache_mb=1",
        "env.max_video_hours=99",
    )
    assert (run(*model.command, "--out", "out", *free), asked(model)) == (first, {})
    model.models = ["another"]
    assert "--served-model is only, not another" in run(*model.command, "--out", "out", code=2)


def test_a_model_folder_is_known_by_its_files_and_is_not_loaded_to_score_again(
    run, checkpoints, monkeypatch
):
    shutil.copytree(checkpoints["qwen3_5"], "model")
    words = [
        "eval",
        "--data",
        "rows.jsonl",
        "--limit",
        2,
        "--out",
        "out",
        "env.turn_tokens=3",
        "env.prompts=short",
    ]
    first = run(*words, "--model", "model")
    Path("model").rename("moved")
    assert run("eval", "--rescore", "out") == first
    monkeypatch.delattr(PolicySpec, "load")
    assert run(*words, "--model", "moved") == first | {"model": "moved"}
    with Path("moved/model.safetensors").open("r+b") as file:
        file.seek(-1, 2)
        file.write(b"!")
    assert "the model is the files" in run(*words, "--model", "moved", code=2)


def test_a_folder_from_an_earlier_release_or_another_command_is_left_alone(run):
    Path("old").mkdir()
    stored = '{"version": 1, "n": 3, "accuracy": 50.0}'
    Path("old/results.json").write_text(stored)
    assert "already holds results" in run(
        "eval", "--model", "oracle", "--data", "rows.jsonl", "--out", "old", code=2
    )
    assert "not the predictions behind them" in run("eval", "--rescore", "old", code=2)
    assert [path.read_text() for path in Path("old").iterdir()] == [stored]


def test_a_damaged_or_newer_line_is_named_and_can_be_deleted(run):
    words = ("eval", "--model", "random", "--data", "rows.jsonl", "--out", "out")
    whole = run(*words)
    path = Path("out/predictions.jsonl")
    lines = path.read_text().splitlines(keepends=True)
    for line, message in (
        ("[]\n", "it is damaged"),
        ('{"version": 99}\n', "it has format version 99"),
    ):
        path.write_text("".join([*lines[:2], line, *lines[3:]]))
        assert f"predictions.jsonl, line 3: {message}" in run(*words, code=2)
    path.write_text("".join(lines[:2] + lines[3:]))
    assert run("eval", "--rescore", "out", code=3)["unasked"] == 1
    assert run(*words) == whole


@pytest.mark.parametrize(
    ("change", "asked_again"),
    [
        (lambda rows: rows[5].update(answer="crimson"), {5}),
        (lambda rows: rows[5].update(image="b.png"), {5}),
        (lambda rows: rows[5].update(image="copy.png"), set()),
        (lambda rows: rows.pop(2), set()),
        (lambda rows: rows.pop(), set()),
        (lambda rows: rows.reverse(), set()),
        (lambda rows: rows.insert(0, rows[0] | {"question": "Number 21?"}), {21}),
    ],
)
def test_a_changed_row_costs_that_row_alone_and_the_earlier_result_is_kept(
    run, model, change, asked_again
):
    Image.new("RGB", (64, 64), "blue").save("b.png")
    shutil.copy("a.png", "copy.png")
    before = run(*model.command, "--out", "out")
    model.requests.clear()
    edit_rows(change)
    after = run(*model.command, "--out", "out")
    assert set(map(number_of, model.requests)) == asked_again
    assert after == run("eval", "--rescore", "out") == run(*model.command, "--out", "fresh")
    questions = [
        sorted(json.loads(line)["sample"]["question"] for line in trajectories(name).splitlines())
        for name in ("out", "fresh")
    ]
    assert questions[0] == questions[1]
    if after != before:
        assert run("eval", "--rescore", "out/.earlier/1") == before


def test_a_picture_that_was_replaced_is_asked_about_again(run, model):
    Image.new("RGB", (64, 64), "blue").save("b.png")
    edit_rows(lambda rows: rows[7].update(image="b.png"))
    run(*model.command, "--out", "out")
    model.requests.clear()
    Image.new("RGB", (64, 64), "green").save("b.png")
    run(*model.command, "--out", "out")
    assert set(map(number_of, model.requests)) == {7}


@pytest.mark.parametrize("out", [("--out", "out"), ()])
def test_the_replies_before_a_bad_row_are_not_bought_again_once_it_is_mended(run, model, out):
    edit_rows(lambda rows: rows[9].update(image="typo.png"))
    words = (*model.command, "--batch-size", 4, *out)
    assert "typo.png" in run(*words, code=2)
    write_rows(12)
    assert run(*words)["n"] == 12
    assert len(model.requests) == 24


def test_a_moved_project_goes_on(run, model, monkeypatch):
    first = run(*model.command, "--out", "project/out")
    for name in ("rows.jsonl", "a.png"):
        shutil.move(name, "project")
    monkeypatch.chdir("project")
    model.requests.clear()
    assert (run(*model.command, "--out", "out"), model.requests) == (first, [])


def test_the_grades_of_a_grader_that_was_edited_are_not_reused(run, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    Path("edited_grader.py").write_text("def grade(prediction, sample):\n    return 1\n")
    words = ("eval", "--model", "oracle", "--data", "rows.jsonl", "--out", "out")
    run(*words, "env.grader=edited_grader:grade")
    Path("edited_grader.py").write_text("def grade(prediction, sample):\n    return 0.5\n")
    error = run(*words, "env.grader=edited_grader:grade", code=2)
    assert "the code of edited_grader:grade is" in error


def test_without_out_a_finished_run_is_kept_but_not_reused(run, model):
    first = run(*model.command)
    model.answers = [said("\\boxed{red}")]
    assert (first["accuracy"], run(*model.command)["accuracy"]) == (50, 100)
    folders = sorted(Path("cache/reframe/evaluations").iterdir())
    assert [run("eval", "--rescore", folder)["accuracy"] for folder in folders] == [50, 100]


def test_a_cache_that_cannot_be_written_costs_no_row(run, model, monkeypatch):
    assert run(*model.command, "env.cache_dir=a.png")["n"] == 12

    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    assert run(*model.command)["n"] == 12


@pytest.mark.parametrize("name", ["report.html", "trajectories/eval.jsonl", "predictions.jsonl"])
def test_a_file_that_the_command_did_not_write_is_never_replaced(run, name):
    path = Path("out", name)
    path.parent.mkdir(parents=True)
    path.write_text("mine")
    error = run("eval", "--model", "oracle", "--data", "rows.jsonl", "--out", "out", code=2)
    assert "already holds results" in error and path.read_text() == "mine"
