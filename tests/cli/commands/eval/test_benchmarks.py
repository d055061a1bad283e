"""What `reframe eval` adds to a benchmark's own scoring: the judge, failures and suites."""

import json
import re
import shutil
from pathlib import Path
from statistics import fmean
from unittest.mock import Mock

import pytest

from reframe_agents import OraclePolicy
from reframe_agents.engines.registry import BASELINES
from reframe_cli.report.results import result_rows
from reframe_env.benchmarks import SUITES
from tests.endpoints import said, serving
from tests.env.benchmarks.downloads import write
from tests.transcripts import Saying


@pytest.fixture
def careless(run, monkeypatch):
    """Writes a benchmark, and gives the command that puts it to a careless model, and its score."""

    def careless(name):
        replies, score = write(name, Path("data"))
        monkeypatch.setitem(
            BASELINES, "careless", lambda: Saying(lambda c: replies[c.episode.sample.id])
        )
        return command("careless", name), score

    return careless


def command(model, names):
    return (
        "eval",
        "--model",
        model,
        "--benchmark",
        names,
        "--root",
        "data",
        "env.video_frames=4",
        "env.image_tokens=64",
    )


@pytest.mark.parametrize(
    ("name", "verdict", "requests", "change"),
    [
        ("vstar", 1, 1, 100 / 3),
        ("vsi-bench", 1, 0, 0),
        ("video-mme-v2", 1, 0, 0),
        (
            "v-star",
            2,
            2,
            50 / 3,
        ),  # "what" is a third of the score, and one of its two answers matched
        ("v-star", 1, 2, -50 / 3),
    ],
)
def test_the_judge_has_each_benchmarks_own_part(run, careless, name, verdict, requests, change):
    words, strict = careless(name)
    with serving() as judge:
        judge.answers = [said(json.dumps({"verdict": verdict}))]
        scores = run(*words, "--judge", judge.url, "--out", "out")["benchmarks"][name]
    assert (scores["accuracy"], scores["judged_accuracy"]) == pytest.approx(
        (strict, strict + change)
    )
    assert len(judge.requests) == requests
    assert re.search(r"Strict \| 95% interval \| Judged", Path("out/results.md").read_text())


def test_a_score_that_needs_a_judge_is_a_stated_lower_bound_until_it_has_one(run, careless, judge):
    words, _ = careless("visualprobe")
    assert run(*words, "--out", "out")["undecided"] == 2
    page = Path("out/results.md").read_text()
    assert re.search(r"\| VisualProbe \| 5 \| at least 60.00 \| \S+ to \S+ \| 2 \|", page)
    assert "--rescore FOLDER --judge MODEL" in page
    assert "Accuracy, at least" in run("compare", "out", "out", text=True)
    [row] = result_rows(Mock(), json.loads(Path("out/results.json").read_text()))
    assert row["notices"][0].startswith("A lower bound: 2 ")

    regraded = run("eval", "--rescore", "out", "env.grader=anls", text=True)
    assert "not the benchmarks' own scores" in regraded and "at least" not in regraded

    assert run("eval", "--rescore", "out", *judge.flags)["judged_accuracy"] == 80
    assert "ndecided" not in Path("out/results.md").read_text()


@pytest.mark.parametrize(("name", "undecided"), [("vstar", 0), ("v-star", 1)])
def test_only_an_answer_that_no_rule_can_settle_is_undecided(run, careless, name, undecided):
    words, _ = careless(name)
    assert run(*words)["benchmarks"][name]["undecided"] == undecided


def test_a_score_says_what_it_lacks_of_its_leaderboards(run, careless):
    words, _ = careless("mme-videoocr")
    assert "leave out its 50 translations" in run(*words, text=True)


def test_a_benchmarks_overlap_with_two_boxes_is_their_mean(run):
    write("vstar", Path("data"))
    assert run(*command("oracle", "vstar"))["iou"] == pytest.approx(100)


def test_a_benchmark_is_compared_across_prompts_that_end_its_questions_otherwise(run):
    write("vstar", Path("data"))
    run(*command("oracle", "vstar"), "--out", "first")
    run(*command("oracle", "vstar"), "env.prompts=default", "--out", "second")
    results = run("compare", "first", "second")
    assert (results["n"], list(results["differ_in"])) == (3, ["env.prompts"])


def test_a_repeated_flag_adds_its_benchmarks(run):
    write("zoombench", Path("data")), write("hr-bench-4k", Path("data"))
    assert (
        run(*command("oracle", "zoombench"), "--benchmark", "hr-bench-4k")["benchmark"]
        == "zoombench,hr-bench-4k"
    )


def test_a_failed_question_counts_as_wrong_within_its_group(run, monkeypatch):
    first = next(iter(write("video-mme-v2", Path("data"))[0]))

    def act(self, contexts, *, seeds, whole=OraclePolicy.act):
        if any(context.episode.sample.id == first for context in contexts):
            raise MemoryError
        return whole(self, contexts, seeds=seeds)

    monkeypatch.setattr(OraclePolicy, "act", act)
    scores = run(*command("oracle", "video-mme-v2"), "--out", "out", code=3)["benchmarks"][
        "video-mme-v2"
    ]
    keys = ("n", "failed", "scored", "answered_accuracy")
    assert [scores[key] for key in keys] == [15, 1, 16, 100]
    assert 75 <= scores["accuracy"] < 100 * 15 / 16  # one miss costs a group more than a quarter
    row = r"\| Video-MME-v2 \| 16 \| \S+ \| \S+ to 100.0 \| 1 \| 14.12 \| 15.61 \|"
    assert re.search(row, Path("out/results.md").read_text())


def test_a_damaged_picture_fails_alone_and_a_missing_one_stops_the_run_before_it_starts(
    run, careless
):
    words, strict = careless("vstar")
    picture = Path("data/vstar/direct_attributes/sa_7.jpg")
    content = picture.read_bytes()
    picture.unlink()
    assert "hf download craigwu/vstar_bench" in run(*words, "--out", "out", code=2)
    picture.write_bytes(b"not a picture")
    results = run(*words, "--out", "out", code=3)
    assert (results["n"], results["answered_accuracy"]) == (2, 100)
    assert "sa_7.jpg" in results["failures"][0]["cause"]
    picture.write_bytes(content)
    assert run(*words, "--out", "out")["accuracy"] == pytest.approx(strict)
    by_category = run("eval", "--rescore", "out", "--by", "category")
    assert {name: own["accuracy"] for name, own in by_category["by"]["category"].items()} == (
        by_category["benchmarks"]["vstar"]["breakdown"]
    )


def cut_short(picture):
    """Keep a picture's header, so that it fails only when an engine asks for its pixels."""
    content = picture.read_bytes()
    picture.write_bytes(content[: len(content) // 2])


def test_a_picture_that_a_policy_cannot_decode_fails_alone(run, monkeypatch):
    write("vstar", Path("data"))
    cut_short(Path("data/vstar/direct_attributes/sa_7.jpg"))
    looking = Saying(lambda context: f"\\boxed{{A}} in {len(context.pictures)} picture")
    monkeypatch.setitem(BASELINES, "looking", lambda: looking)
    results = run(*command("looking", "vstar"), "--out", "out", code=3)
    assert results["n"] == 2
    assert "sa_7.jpg" in results["failures"][0]["cause"]


def test_a_picture_that_cannot_be_decoded_has_no_other_request_sent_twice(run):
    write("vstar", Path("data"))
    cut_short(Path("data/vstar/direct_attributes/sa_7.jpg"))
    with serving() as server:
        server.answers = [said("\\boxed{A}")]
        results = run(*command(server.url, "vstar"), "--out", "out", code=3)
    assert (results["n"], len(server.requests)) == (2, 2)


def test_a_suite_grows_from_one_benchmark_and_is_set_beside_the_papers_figures_and_another_model(
    run,
):
    for name in SUITES["image"]:
        write(name, Path("data"))
    study = ("--tool-gain", "--dependence")
    alone = run(*command("random", "vstar"), *study, "--out", "random")
    results = run(*command("random", "image"), *study, "--out", "random")
    suite = results["suites"]["image"]
    entries = results["benchmarks"].values()
    assert (alone["suites"], alone["benchmarks"]["vstar"]) == ({}, results["benchmarks"]["vstar"])
    for key in ("accuracy", "tool_gain"):
        low, high = suite["intervals"][key]
        assert (
            low < suite[key] == pytest.approx(fmean(entry[key] for entry in entries))
            and suite[key] < high
        )
        assert high - low < 0.7 * fmean(
            entry["intervals"][key][1] - entry["intervals"][key][0] for entry in entries
        )
    page = Path("random/results.md").read_text()
    for pattern in (
        r"Image mean .* 63.46 \| 69.48",
        r"Image mean .* 5.23",
        r"dependence on images \(n=3\) .* 75.53",
    ):
        assert re.search(pattern, page)
    assert "as reported in the paper" in page and "these files hold 3 questions" in page
    assert "other questions" in run(*command("random", "vstar"), *study, "--out", "random", code=2)

    run(*command("oracle", "image"), "--out", "oracle")
    shutil.move("data", "moved")
    assert run("eval", "--rescore", "random", "--root", "moved") == results
    gap = run("compare", "oracle", "random", "--root", "moved")["suites"]["image"]["scores"][
        "accuracy"
    ]
    assert gap["difference"] == pytest.approx(100 - suite["accuracy"])
    low, high = suite["intervals"]["accuracy"]
    assert gap["interval"][0] < 100 - high  # the oracle's own score is in doubt too
    assert gap["interval"][1] == pytest.approx(100 - low, abs=1.5)
    table = Path("moved/vstar/test_questions.jsonl")
    table.write_text(table.read_text().replace('"A"', '"C"'))
    assert "not those that random answers" in run(
        "eval", "--rescore", "random", "--root", "moved", code=2
    )
