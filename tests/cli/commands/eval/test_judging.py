"""`--judge`: verdicts beside the strict scores."""

from pathlib import Path

import pytest

from reframe_agents.engines.spec import PolicySpec
from tests.cli.commands.eval.rows import number_of, teacher, write_rows
from tests.endpoints import refusal, said


def test_a_judge_is_added_later_and_its_failures_are_counted_and_retried(run, model, judge):
    run(*model.command, "--out", "out")
    model.shutdown()
    model.server_close()
    Path("a.png").unlink()
    Path("rows.jsonl").unlink()
    judge.answers = [lambda r: {1: refusal(500), 5: said("Hmm")}.get(number_of(r)) or teacher(r)]
    keys = ("accuracy", "judged_accuracy", "judge_failed", "judge")
    again = ("eval", "--rescore", "out")
    results = run(*again, *judge.flags, code=3)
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
        server.shutdown()
        server.server_close()
    assert run(*model.command, "--out", "out", *judge.flags) == first
    Path("out/verdicts.jsonl").unlink()
    results = run(*model.command, "--out", "out", *judge.flags, code=3)
    assert (results["judged_accuracy"], results["judge_failed"]) == (50, 6)
    assert "cannot be reached" in results["judge_failure"]


@pytest.mark.parametrize("status", [503, 401, 402, 400])
def test_a_judge_that_is_down_or_refuses_the_key_is_not_asked_about_every_answer(
    run, judge, status
):
    write_rows(80)
    judge.answers = [refusal(status)]
    assert (
        run("eval", "--model", "random", "--data", "rows.jsonl", *judge.flags, code=3)[
            "judge_failed"
        ]
        == 80
    )
    assert 0 < len(judge.requests) <= 32


def test_a_judge_that_does_not_fit_in_memory_costs_no_strict_score(run, model, monkeypatch):
    def load(self, settings, whole=PolicySpec.load):
        if self.model == "large/judge":
            raise RuntimeError("CUDA out of memory")
        return whole(self, settings)

    monkeypatch.setattr(PolicySpec, "load", load)
    monkeypatch.setattr("reframe_agents.engines.spec.model_fingerprint", lambda name: name)
    monkeypatch.setattr("reframe_agents.engines.registry.read_notes", lambda model: {})
    results = run(*model.command, "--judge", "large/judge", code=3)
    assert (results["accuracy"], results["judge_failed"]) == (50, 6)
    assert results["judge_failure"] == "RuntimeError: CUDA out of memory"


def test_a_reply_of_any_characters_is_kept_and_judged(run, model, judge):
    model.answers = [said("\\boxed{\ud800 \x00 \u2028 红}")]
    results = run(*model.command, "--limit", 1, "--out", "out", *judge.flags)
    assert results["judge_failed"] == 0 and "红" in judge.requests[0]["messages"][1]["content"]
    assert run("eval", "--rescore", "out") == results
