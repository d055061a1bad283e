"""A failure is counted and asked again, and is never a score."""

from pathlib import Path

import pytest

from reframe_agents import OraclePolicy
from tests.cli.commands.eval.rows import STUDY, asked, number_of, pupil, write_rows
from tests.endpoints import refusal


def test_a_failed_request_is_counted_as_wrong_shown_and_asked_again(run, model):
    whole = run(*model.command, *STUDY)
    every_request = asked(model)
    model.answers = [lambda r: refusal(400, "Too long") if number_of(r) in (0, 2) else pupil(r)]
    results = run(*model.command, *STUDY, "--out", "out", code=3)
    assert (results["n"], results["failed"], results["answered_accuracy"]) == (10, 2, 40)
    assert results["accuracy"] == results["direct_accuracy"] == pytest.approx(100 * 4 / 12)
    assert all(count <= every_request[request] for request, count in asked(model).items())
    for shown in (
        run("eval", "--rescore", "out", text=True, code=3),
        Path("out/results.md").read_text(),
    ):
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
    results = run("eval", "--model", "oracle", "--data", "rows.jsonl", code=3)
    assert (results["n"], results["answered_accuracy"]) == (11, 100)
    assert results["failures"] == [
        {"part": "eval", "index": 7, "cause": "RuntimeError: CUDA out of memory"}
    ]


@pytest.mark.parametrize("status", [503, 400, 403])
def test_a_run_of_failures_stops_the_run_and_a_bad_key_stops_it_at_once(run, model, status):
    write_rows(100)
    model.answers = [lambda request: pupil(request) if number_of(request) < 16 else refusal(status)]
    assert "Stopped after 32 failures in a row" in run(*model.command, "--out", "out", code=2)
    assert len(Path("out/predictions.jsonl").read_text().splitlines()) == 48
    model.answers = [refusal(401)]
    assert "Put a valid key" in run(*model.command, "--out", "out", code=2)
    model.answers = [pupil]
    assert run(*model.command, "--out", "out")["n"] == 100


def test_a_run_that_answered_nothing_is_a_mistake_and_does_not_bind_its_folder(run, model):
    model.answers = [refusal(400, "Too long")]
    assert "No question was answered" in run(*model.command, *STUDY, "--out", "out", code=2)
    assert "12 question(s) failed" in run("eval", "--rescore", "out", text=True, code=3)
    model.answers = [pupil]
    assert run(*model.command, "--out", "out", "env.turn_tokens=50")["n"] == 12


def test_a_run_gets_past_a_long_stretch_of_questions_that_are_always_refused(run, model):
    write_rows(56)
    model.answers = [lambda request: refusal(403) if number_of(request) < 40 else pupil(request)]
    assert "Stopped after 32" in run(*model.command, "--out", "out", code=2)
    results = run(*model.command, "--out", "out", code=3)
    assert (results["n"], results["failed"]) == (16, 40)


def test_an_empty_account_stops_the_run_and_the_replies_under_way_are_kept(run, model):
    model.answers = [lambda request: refusal(402) if number_of(request) == 3 else pupil(request)]
    assert "Add credit" in run(*model.command, "--out", "out", code=2)
    answered = [request for request in model.requests if number_of(request) != 3]
    model.requests.clear()
    model.answers = [pupil]
    assert run(*model.command, "--out", "out")["n"] == 12
    assert len(answered) + len(model.requests) == 24


def test_failures_never_raise_an_accuracy(run, model):
    model.answers = [lambda request: refusal(400) if number_of(request) % 2 else pupil(request)]
    results = run(*model.command, "--by", "image", code=3)
    assert (results["accuracy"], results["answered_accuracy"]) == (50, 100)
    assert results["image_accuracy"] == results["by"]["image"]["a.png"]["accuracy"] == 50
