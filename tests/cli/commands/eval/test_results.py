"""What `reframe eval` reports, and what it refuses."""

import json
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from reframe_agents import RandomPolicy, evaluate
from tests.cli.commands.eval.rows import (
    STUDY,
    number_of,
    pupil,
)
from tests.endpoints import refusal, said
from tests.helpers import crop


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


def test_names_stay_text_in_the_terminal_and_in_markdown(run, model):
    model.models = ["[red]a|b <img>\x1b[2J"]
    assert "[red]a|b <img>\\x1b[2J on 12 questions" in run(
        *model.command, "--out", "out", text=True
    )
    page = Path("out/results.md").read_text()
    assert page.startswith("# \\[red\\]a\\|b \\<img\\>\\\\x1b\\[2J on 12 questions")
    assert "| Accuracy | 50.0 | 25.0 to 75.0 |" in page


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
        ("eval --rescore out env.max_calls=1", "Leave out env.max_calls"),
        ("eval --rescore out env.grader=auto", "Name a grader"),
        ("eval --data rows.jsonl --by imge --out out", "Did you mean 'image'"),
        ("compare out out", "holds no evaluation"),
    ],
)
def test_a_mistake_is_named_before_any_model_is_loaded_or_folder_made(run, words, message):
    assert message in run(*words.split(), code=2)
    assert not Path("out").exists()


def test_a_model_that_marks_no_answer_is_scored_once_the_advice_is_followed(run, model):
    def unmarked(request):
        return said("red}" if request.get("continue_final_message") else "red")

    model.answers = [unmarked]
    assert "add env.prompts=short 'env.tools=[]'" in run(*model.command, text=True)
    advised = (*model.command, "env.prompts=short", "env.tools=[]")
    assert run(*advised)["accuracy"] > 0
    assert "Most final turns" not in run(*advised, text=True)


def write_fields():
    """Eight dates, which all lie in the top left, and four totals, two of them there too."""
    boxes = [[8, 8, 24, 24]] * 10 + [[40, 40, 56, 56], [40, 8, 56, 24]]
    rows = [
        {
            "id": f"row {n}",
            "question": "Date?" if n < 8 else "Total?",
            "field": "date" if n < 8 else "total",
            "answer": "red" if n < 9 else "blue",
            "image": "a.png",
            "boxes_px": [box],
        }
        for n, box in enumerate(boxes)
    ]
    rows[0]["scanned"] = True
    Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def stubborn(request):
    """Always crops the top left. For a total, it first writes a box of no height."""
    turn = len(request["messages"]) // 2
    calls = [crop(0, 0, 500, 500)]
    if "Total?" in json.dumps(request):
        calls.insert(0, crop(0, 0, 500, 500).replace("0, 0, 500, 500", "0, 500, 500, 500"))
    return said(calls[turn - 1] if turn <= len(calls) else "\\boxed{Red}")


def test_failed_calls_aim_and_columns_are_in_the_results_and_the_table(run, model):
    write_fields()
    model.answers = [stubborn]
    results = run(*model.command, "--out", "out", "--by", "field")
    assert results["failed_call_rate"] == pytest.approx(100 * 4 / 16)
    [(cause, count)] = results["call_errors"].items()
    assert count == 4
    assert results["hold_rate"] == pytest.approx(100 * 10 / 12)
    assert results["fixed_hold_rate"] == pytest.approx(100 * 10 / 12)
    assert [(view["question"], view["hold_rate"]) for view in results["fixed_views"]] == [
        ("Date?", 100),
        ("Total?", 50),
    ]
    keys = ("n", "accuracy", "failed_call_rate", "hold_rate")
    groups = results["by"]["field"]
    assert [groups["date"][key] for key in keys] == [8, 100, 0, 100]
    assert [groups["total"][key] for key in keys] == [4, 25, 50, 50]

    stored = json.loads(Path("out/results.json").read_text())
    page = Path("out/results.md").read_text()
    assert stored["seconds"] > 0
    assert f"| Seconds per question | {stored['seconds']:.2f} |" in page
    assert re.search(r"\| total \| 4 \| 25.0 \| \S+ to \S+ \| 50.0 \| 50.0 \| 50.0 \|", page)
    assert f"Failed calls, by cause: {cause} 4." in run("eval", "--rescore", "out", text=True)
    lines = map(json.loads, Path("out/predictions.jsonl").read_text().splitlines())
    assert [(line["id"], line["answer"], line["grade"]) for line in lines] == [
        (f"row {n}", "Red", n < 9) for n in range(12)
    ]

    Path("rows.jsonl").unlink()
    again = run("eval", "--rescore", "out", "--by", "scanned", "--by", "field")["by"]
    assert again["field"] == groups
    assert {value: own["n"] for value, own in again["scanned"].items()} == {
        "(blank)": 11,
        "true": 1,
    }
    assert "Did you mean 'field'" in run("eval", "--rescore", "out", "--by", "feild", code=2)


def test_an_answer_is_graded_once_and_another_grader_leaves_the_folder_as_it_is(run, monkeypatch):
    graded = []

    def by_field(prediction, sample):
        graded.append(sample.id)
        return 0.5 if sample.extra["field"] == "date" else 0

    monkeypatch.setitem(sys.modules, "mine", SimpleNamespace(grade=by_field))
    write_fields()
    words = ("eval", "--model", "oracle", "--data", "rows.jsonl", "--tool-gain", "--out")
    first = run(*words, "out", "env.grader=mine:grade")
    assert first["accuracy"] == pytest.approx(100 / 3)
    assert first == run("eval", "--rescore", "out")
    run("compare", "out", "out")
    assert len(graded) == 24

    run(*words, "plain")
    stored = Path("plain/results.json").read_bytes()
    regraded = run("eval", "--rescore", "plain", "env.grader=mine:grade")
    assert regraded == first | {"regraded_by": "mine:grade"}
    assert Path("plain/results.json").read_bytes() == stored


def test_a_secret_among_the_options_is_stored_and_shown_nowhere(run, model):
    secret = "sk-made-up-for-this-test"
    model.answers = [lambda r: refusal(400, f"No {secret}") if number_of(r) else pupil(r)]
    option = f"request={{top_k: 5, auth: {{api_key: {secret}}}}}"
    shown = run(*model.command, "--out", "out", "--engine-option", option, text=True, code=3)
    stored = "".join(path.read_text() for path in Path("out").rglob("*.*"))
    assert model.requests[0]["auth"] == {"api_key": secret}
    assert "top_k" in stored and "No [key]" in shown
    assert secret not in stored + shown
