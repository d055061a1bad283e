"""`reframe compare`."""

import re
from pathlib import Path

import pytest
from PIL import Image

from tests.cli.commands.eval.rows import (
    number_of,
    pupil,
    write_rows,
)
from tests.endpoints import refusal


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
    same = run("compare", "pupil", "pupil")["scores"]["accuracy"]
    assert same["interval"] == pytest.approx([-8.8, 8.8], abs=0.05)  # unpaired, it would be 22
    page = run("compare", "oracle", "pupil", "--markdown", text=True)
    assert re.search(r"\| Accuracy \| 100.00 \| 50.00 \| \+50.00 \| \S+ to \S+ \| \\\* \|", page)
    assert "differ in env.crop_tokens: 9 against 1960" in run(
        "compare", "oracle", "pupil", text=True
    )
    run("eval", "--model", "oracle", "--data", "drawn:image,rows=2", "--out", "drawn")
    assert "share no answered question" in run("compare", "oracle", "drawn", code=2)


def test_a_comparison_counts_each_folder_by_its_own_limit(run, model):
    model.answers = [lambda request: refusal(400) if number_of(request) == 9 else pupil(request)]
    run(*model.command, "--out", "all", code=3)
    run(*model.command, "--out", "few", "--limit", 4)
    expected = {"all": [11, 1, 0], "few": [4, 0, 0]}
    for order in (("all", "few"), ("few", "all")):
        sides = [
            side
            for key, side in run("compare", *order, code=3).items()
            if key in ("first", "second")
        ]
        assert {
            side["folder"]: [side[key] for key in ("n", "failed", "unasked")] for side in sides
        } == expected


def test_the_same_rows_beside_other_pictures_are_compared_and_that_is_said(run):
    Path("blurred").mkdir()
    Image.new("RGB", (64, 64), "grey").save("blurred/a.png")
    words = ("eval", "--model", "oracle", "--data", "rows.jsonl")
    run(*words, "--out", "out")
    run(*words, "--media-root", "blurred", "--out", "other")
    results = run("compare", "out", "other")
    [difference] = results["differ_in"]
    assert results["n"] == 12 and difference.startswith("the media of question 1")


def test_rows_in_another_order_are_paired_by_their_content(run, model):
    run(*model.command, "--out", "first")
    lines = Path("rows.jsonl").read_text().splitlines(keepends=True)
    Path("rows.jsonl").write_text("".join(lines[:1:-1]))
    run(*model.command, "--out", "second")
    results = run("compare", "first", "second")
    accuracy = results["scores"]["accuracy"]
    assert (results["n"], accuracy["first"], accuracy["difference"]) == (10, 50, 0)
    assert accuracy["interval"] == pytest.approx([-30.8, 30.8], abs=0.05)  # no pair disagrees
