"""`reframe eval` and `compare` with a folder: resuming, failures, the judge and workers."""

import json
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import pytest
from PIL import Image

from reframe_agents import OraclePolicy, RandomPolicy, evaluate
from reframe_agents.evaluation.plan import Player
from reframe_agents.evaluation.workers import actor_needs
from reframe_agents.runtime.cluster import ray_session
from reframe_cli.main import main
from reframe_env import InputError
from tests.endpoints import refusal, said, serving
from tests.helpers import SMALL, crop

NO_RETRIES = ("--engine-option", "retries=0")
STUDY = ("--tool-gain", "--dependence")


def number_of(request):
    return int(re.search(r"Number (\d+)\?", json.dumps(request))[1])


def pupil(request):
    """Crops, and is then right on even questions. On every fourth it is right in other words."""
    if len(request["messages"]) == 2 and "crop" in request["messages"][0]["content"]:
        return said(crop(0, 0, 500, 500))
    return said(f"\\boxed{{{['red', 'crimson', 'red', 'blue'][number_of(request) % 4]}}}")


def teacher(request):
    return said(
        json.dumps(
            {"verdict": int(json.loads(request["messages"][1]["content"])["a"] == "crimson")}
        )
    )


def write_rows(count):
    row = {"answer": "red", "image": "a.png", "boxes_px": [[8, 8, 24, 24]]}
    Path("rows.jsonl").write_text(
        "".join(json.dumps(row | {"question": f"Number {n}?"}) + "\n" for n in range(count))
    )


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.setattr("reframe_cli.commands.evaluate.report_on", lambda folder: None)
    Image.new("RGB", (64, 64), "red").save("a.png")
    write_rows(12)

    def run(*words, code=0, text=False):
        assert main([*map(str, words), *["--json"] * (not text)]) == code
        out, err = capsys.readouterr()
        return err if code else out if text else json.loads(out)

    return run


@pytest.fixture
def model():
    with serving() as server:
        server.answers, server.command = (
            [pupil],
            ("eval", "--model", server.url, "--data", "rows.jsonl", *NO_RETRIES),
        )
        yield server


@pytest.fixture
def judge():
    with serving() as server:
        server.answers = [teacher]
        server.models = ["marker"]
        server.flags = ("--judge", server.url, "--judge-option", "retries=0")
        yield server


def asked(server):
    counts = Counter(json.dumps(request) for request in server.requests)
    server.requests.clear()
    return counts


def trajectories(folder):
    return Path(folder, "trajectories", "eval.jsonl").read_text()


def test_the_command_and_the_function_agree(run):
    scores = evaluate(
        RandomPolicy(), "drawn:mix,rows=30", tool_gain=True, dependence=True, intervals=True, seed=3
    )
    results = run("eval", "--model", "random", "--data", "drawn:mix,rows=30", "--seed", 3, *STUDY)
    assert results == scores | {
        "model": "random",
        "data": "drawn:mix,rows=30",
        "failed": 0,
        "unasked": 0,
    }


def test_a_run_killed_within_batches_ends_the_same_and_no_answered_request_is_sent_again(
    run, model, tmp_path
):
    words = [*model.command, *STUDY, "--batch-size", "4", "--engine-option", "concurrency=1"]
    whole = run(*words, "--out", "whole")
    every_request = asked(model)
    answered = []
    journals = [tmp_path / "killed" / name for name in (".in-flight.jsonl", "predictions.jsonl")]
    for stop in (
        6,
        37,
        50,
    ):  # of 72: before any prediction, within the forced conditions, and in a first turn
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
    assert json.loads(Path("killed/results.json").read_text()) == whole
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
        assert (Path("cut/predictions.jsonl").read_bytes(), trajectories("cut")) == (
            lines,
            trajectories("whole"),
        )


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
        ("edit rows.jsonl", "or they have changed"),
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
    if change.startswith("edit"):
        (path := Path(change.split()[1])).write_text(
            path.read_text().replace("Number 5", "Number 6")
        )
    words = (
        words[:-1]
        if change == "drop"
        else words
        if change.startswith("edit")
        else words + change.split()
    )
    assert message in run(*words, code=2)
    assert before == {path: path.read_bytes() for path in Path("out").rglob("*.*")}


def test_the_same_rows_with_other_pictures_are_not_resumed_but_can_be_compared(run):
    for name in ("moved", "blurred"):
        Path(name).mkdir()
        shutil.copy("rows.jsonl", name), shutil.copy("a.png", name)
    Image.new("RGB", (64, 64), "grey").save("blurred/a.png")
    words = ("eval", "--model", "oracle", "--data")
    run(*words, "rows.jsonl", "--out", "out")
    assert "the first question's media is" in run(
        *words, "blurred/rows.jsonl", "--out", "out", code=2
    )
    assert "--media-root is None" in run(
        *words, "rows.jsonl", "--media-root", "moved", "--out", "out", code=2
    )
    assert run(*words, "moved/rows.jsonl", "--out", "out")["n"] == 12
    run(*words, "rows.jsonl", "--media-root", "blurred", "--out", "other")
    results = run("compare", "out", "other")
    assert (results["n"], set(results["differ_in"])) == (
        12,
        {"--media-root", "the first question's media"},
    )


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


def test_a_model_folder_is_known_by_its_weights_and_is_not_needed_to_score_again(run, checkpoints):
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
    Path("moved/config.json").unlink()  # so it could not be loaded
    assert run(*words, "--model", "moved") == first | {"model": "moved"}
    with Path("moved/model.safetensors").open("r+b") as file:
        file.seek(-1, 2)
        file.write(b"!")
    assert "the model is the weights" in run(*words, "--model", "moved", code=2)


def test_a_folder_from_an_earlier_release_or_another_command_is_left_alone(run):
    Path("old").mkdir()
    Path("old/results.json").write_text(stored := '{"version": 1, "n": 3, "accuracy": 50.0}')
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
        ('{"version": 2}\n', "it has format version 2"),
    ):
        path.write_text("".join([*lines[:2], line, *lines[3:]]))
        assert f"predictions.jsonl, line 3: {message}" in run(*words, code=2)
    path.write_text("".join(lines[:2] + lines[3:]))
    assert run("eval", "--rescore", "out")["unasked"] == 1
    assert run(*words) == whole


def test_a_failed_request_is_counted_left_out_shown_and_asked_again(run, model):
    whole = run(*model.command, *STUDY)
    every_request = asked(model)
    model.answers = [lambda r: refusal(400, "Too long") if number_of(r) in (0, 2) else pupil(r)]
    results = run(*model.command, *STUDY, "--out", "out")
    assert [results[key] for key in ("n", "failed", "accuracy")] == [
        10,
        2,
        40,
    ]  # as wrong answers, it would be 33
    assert all(count <= every_request[request] for request, count in asked(model).items())
    for shown in (run("eval", "--rescore", "out", text=True), Path("out/results.md").read_text()):
        assert (
            "2 question(s) failed" in shown
            and "question 3: The endpoint" in shown
            and "Too long" in shown
        )
    model.answers = [pupil]
    assert run(*model.command, *STUDY, "--out", "out") == whole
    assert set(map(number_of, model.requests)) == {0, 2}


def test_a_batch_that_runs_out_of_memory_is_split(run, monkeypatch):
    def act(self, contexts, *, seeds, whole=OraclePolicy.act):
        if len(contexts) > 3 or any(
            "Number 7" in context.episode.sample.question for context in contexts
        ):
            raise RuntimeError("CUDA out of memory")
        return whole(self, contexts, seeds=seeds)

    monkeypatch.setattr(OraclePolicy, "act", act)
    results = run("eval", "--model", "oracle", "--data", "rows.jsonl")
    assert (results["n"], results["accuracy"]) == (11, 100)
    assert results["failures"] == [
        {"part": "eval", "index": 7, "cause": "RuntimeError: CUDA out of memory"}
    ]


def test_an_outage_stops_the_run_and_a_bad_key_stops_it_at_once(run, model):
    write_rows(100)
    model.answers = [lambda request: pupil(request) if number_of(request) < 16 else refusal(503)]
    assert "Stopped after 32 failures in a row" in run(*model.command, "--out", "out", code=2)
    assert max(map(number_of, model.requests)) == 47
    model.answers = [refusal(401)]
    assert "Put a valid key" in run(*model.command, "--out", "out", code=2)
    model.answers = [pupil]
    assert run(*model.command, "--out", "out")["n"] == 100


def test_a_run_that_answered_nothing_is_a_mistake_and_does_not_bind_its_folder(run, model):
    model.answers = [refusal(400, "Too long")]
    assert "No question was answered" in run(*model.command, *STUDY, "--out", "out", code=2)
    assert "12 question(s) failed" in run("eval", "--rescore", "out", text=True)
    model.answers = [pupil]
    assert run(*model.command, "--out", "out", "env.turn_tokens=50")["n"] == 12


def test_a_judge_is_added_later_and_its_failures_are_counted_and_retried(run, model, judge):
    run(*model.command, "--out", "out")
    model.shutdown(), model.server_close(), Path("a.png").unlink(), Path("rows.jsonl").unlink()
    judge.answers = [lambda r: {1: refusal(500), 5: said("Hmm")}.get(number_of(r)) or teacher(r)]
    keys = ("accuracy", "judged_accuracy", "judge_failed", "judge")
    again = ("eval", "--rescore", "out")
    results = run(*again, *judge.flags)
    assert [results[key] for key in keys] == [50, pytest.approx(700 / 12), 2, "marker"]
    assert sorted(map(number_of, judge.requests)) == [1, 3, 5, 7, 9, 11]
    assert "The judge failed on 2 answer(s)" in Path("out/results.md").read_text()

    judge.answers = [teacher]
    judge.requests = []
    results = run(*again, *judge.flags)
    assert [results[key] for key in keys] == [50, 75, 0, "marker"]
    assert sorted(map(number_of, judge.requests)) == [1, 5]
    assert run(*again) == results  # the kept verdicts need no judge
    run(
        *again, *judge.flags, "--judge-served-model", "other", "--judge-option", "request.seed=null"
    )
    assert [(r["model"], r["temperature"], "seed" in r) for r in judge.requests[2:]] == [
        ("other", 0, False)
    ] * 6


def test_with_the_servers_gone_the_same_command_still_scores_and_counts_what_was_not_judged(
    run, model, judge
):
    first = run(*model.command, "--out", "out", *judge.flags)
    for server in (model, judge):
        server.shutdown(), server.server_close()
    assert run(*model.command, "--out", "out", *judge.flags) == first
    Path("out/verdicts.jsonl").unlink()
    results = run(*model.command, "--out", "out", *judge.flags)
    assert (results["judged_accuracy"], results["judge_failed"]) == (50, 6)
    assert "cannot be reached" in results["judge_failure"]


@pytest.mark.parametrize("status", [503, 401])
def test_a_judge_that_is_down_or_refuses_the_key_is_not_asked_about_every_answer(
    run, judge, status
):
    write_rows(80)
    judge.answers = [refusal(status)]
    assert (
        run("eval", "--model", "random", "--data", "rows.jsonl", *judge.flags)["judge_failed"] == 80
    )
    assert 0 < len(judge.requests) <= 32


def test_a_judge_that_does_not_fit_in_memory_costs_no_strict_score(run, model, monkeypatch):
    def load(self, settings, whole=Player.load):
        if self.model == "large/judge":
            raise RuntimeError("CUDA out of memory")
        return whole(self, settings)

    monkeypatch.setattr(Player, "load", load)
    monkeypatch.setattr("reframe_agents.engines.registry.read_notes", lambda model: {})
    results = run(*model.command, "--judge", "large/judge")
    assert (results["accuracy"], results["judge_failed"]) == (50, 6)
    assert results["judge_failure"] == "RuntimeError: CUDA out of memory"


def test_a_reply_of_any_characters_is_kept_and_judged(run, model, judge):
    model.answers = [said("\\boxed{\ud800 \x00 \u2028 红}")]
    results = run(*model.command, "--limit", 1, "--out", "out", *judge.flags)
    assert results["judge_failed"] == 0 and "红" in judge.requests[0]["messages"][1]["content"]
    assert run("eval", "--rescore", "out") == results


def test_names_stay_text_in_the_terminal_and_in_markdown(run, model):
    model.models = ["[red]a|b <img>\x1b[2J"]
    assert "[red]a|b <img>\\x1b[2J on 12 questions" in run(
        *model.command, "--out", "out", text=True
    )
    page = Path("out/results.md").read_text()
    assert page.startswith("# \\[red\\]a\\|b \\<img\\>\\\\x1b\\[2J on 12 questions")
    assert "| Accuracy | 50.0 | 25.0 to 75.0 |" in page


def test_two_models_are_compared_on_the_questions_that_both_answered(run, model):
    write_rows(40)
    run(*model.command, "--out", "pupil", "--tool-gain")
    run(
        "eval",
        "--model",
        "oracle",
        "--data",
        "rows.jsonl",
        "--limit",
        32,
        "--out",
        "oracle",
        "env.crop_tokens=9",
    )
    results = run("compare", "oracle", "pupil")
    accuracy = results["scores"]["accuracy"]
    assert (results["n"], accuracy["first"], accuracy["second"], accuracy["difference"]) == (
        32,
        100,
        50,
        50,
    )
    assert accuracy["interval"] == pytest.approx([33, 67], abs=2)
    assert "tool_gain" not in results["scores"]
    assert run("compare", "pupil", "pupil")["scores"]["accuracy"]["interval"] == [
        0,
        0,
    ]  # unpaired, it would be wide
    page = run("compare", "oracle", "pupil", "--markdown", text=True)
    assert re.search(r"\| Accuracy \| 100.00 \| 50.00 \| \+50.00 \| \S+ to \S+ \| \\\* \|", page)
    assert "differ in env.crop_tokens: 9 against 1960" in run(
        "compare", "oracle", "pupil", text=True
    )
    run("eval", "--model", "oracle", "--data", "drawn:image,rows=2", "--out", "drawn")
    assert "share no answered question" in run("compare", "oracle", "drawn", code=2)


def test_a_comparison_counts_each_folder_by_its_own_limit(run, model):
    model.answers = [lambda request: refusal(400) if number_of(request) == 9 else pupil(request)]
    run(*model.command, "--out", "all")
    run(*model.command, "--out", "few", "--limit", 4)
    expected = {"all": [11, 1, 0], "few": [4, 0, 0]}
    for order in (("all", "few"), ("few", "all")):
        sides = [side for key, side in run("compare", *order).items() if key in ("first", "second")]
        assert {
            side["folder"]: [side[key] for key in ("n", "failed", "unasked")] for side in sides
        } == expected


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("eval --benchmark vstar", "needs --root"),
        ("eval --benchmark mvbnch --root .", "Did you mean 'mvbench'"),
        ("eval --benchmark vstar --root . --out out", "craigwu/vstar_bench"),
        ("eval --data rows.jsonl --root .", "give --media-root"),
        ("eval --data rows.jsonl --judge oracle --out out", "reads no text"),
        ("eval --data rows.jsonl --judge gemini --out out", "not a folder, a hub id or an address"),
        ("eval --data rows.jsonl --judge a/b --judge-option retries=1", "are for an endpoint"),
        ("eval --data rows.jsonl --judge-served-model a", "Add --judge"),
        ("eval --rescore out", "holds no evaluation"),
        ("eval --rescore out --tool-gain", "Leave out --tool-gain"),
        ("eval --rescore out --judge a/b --engine vllm", "Leave out --engine"),
        ("eval --rescore out --served-model a", "Leave out --served-model"),
        ("eval --rescore out --engine-option retries=1", "Leave out --engine-option"),
        ("compare out out", "holds no evaluation"),
    ],
)
def test_a_mistake_is_named_before_any_model_is_loaded_or_folder_made(run, words, message):
    assert message in run(*words.split(), code=2)
    assert not Path("out").exists()


@pytest.mark.ray
def test_two_workers_give_the_results_and_trajectories_of_one_process(run, checkpoints, request):
    import torch

    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)  # as in an actor, so that the log-probabilities round alike
    small = [f"env.{key}={value}" for key, value in SMALL.model_dump(exclude_defaults=True).items()]
    shutil.copytree(checkpoints["qwen3_5"], "model")
    words = (
        "eval",
        "--model",
        "model",
        "--data",
        "drawn:mix,size=tiny,rows=10",
        "--batch-size",
        3,
        *STUDY,
        *small,
    )
    assert run(*words, "--workers", 2, "--out", "two") == run(*words, "--out", "one")
    assert sorted(trajectories("two").splitlines()) == sorted(trajectories("one").splitlines())


@pytest.mark.ray
def test_dead_workers_are_replaced_and_a_workers_mistake_is_a_message(run, model, monkeypatch):
    words = (*model.command, "--batch-size", 2, "--engine-option", "concurrency=1")
    expected = run(*words)
    stdout = sys.stdout
    pools = []
    deaths = []
    with ray_session(cpus=2) as ray, redirect_stdout(stdout):
        pool = ray.util.ActorPool
        monkeypatch.setattr(
            ray.util, "ActorPool", lambda actors: pools.append(actors) or pool(actors)
        )

        def answer(request):
            if number_of(request) == 6 and not deaths:
                deaths.extend(ray.kill(actor, no_restart=False) for actor in pools[0])
            return pupil(request)

        model.answers = [answer]
        assert (run(*words, "--workers", 2), len(deaths)) == (expected, 2)
        model.answers = [refusal(401)]
        error = run(*words, "--workers", 2, "--limit", 1, code=2)
    assert error.splitlines()[-1].startswith("reframe: The endpoint") and "Traceback" not in error


@pytest.mark.parametrize(
    ("player", "cluster", "expected"),
    [
        ({"model": "a/b"}, {"CPU": 8, "GPU": 2}, {"num_gpus": 1, "num_cpus": 0}),
        ({"model": "a/b"}, {"CPU": 8}, {"num_cpus": 1}),
        ({"model": "a/b", "device": "cpu"}, {"CPU": 8, "GPU": 2}, {"num_cpus": 1}),
        ({"model": "oracle"}, {"CPU": 8, "GPU": 1}, {"num_cpus": 1}),
        ({"model": "a/b"}, {"CPU": 8, "GPU": 1}, "need a GPU each, but Ray has 1"),
        ({"model": "a/b", "device": "cuda:1"}, {"CPU": 8, "GPU": 2}, "names one GPU"),
    ],
)
def test_each_worker_gets_a_gpu_if_its_model_can_use_one(player, cluster, expected):
    if isinstance(expected, dict):
        assert actor_needs(Player(**player), 2, cluster) == expected
    else:
        with pytest.raises(InputError, match=expected):
            actor_needs(Player(**player), 2, cluster)
