"""Evaluations in the browser: failures, columns, search, pairs, and those that were stopped."""

# ruff: noqa: F811
import json
import os
import shutil
import sys

import pytest
from PIL import Image

from reframe_agents.evaluation.journal import EvaluationJournal
from reframe_agents.judge import Judge
from reframe_cli.main import main
from reframe_cli.report import write_report
from reframe_cli.report.limits import Limits
from tests.browser import browser, page  # noqa: F401
from tests.cli.report.reading import go_to, listed, open_id, show, texts, visit
from tests.cli.report.runs import WRONG, data_of, evaluate
from tests.helpers import crop

AT = crop(0, 0, 400, 400)
AWAY = crop(600, 600, 900, 900)
SCRIPTS = {
    "0-date": [AT, r"\boxed{gold0}"],
    "1-total": [WRONG],
    "2-date": [AWAY, WRONG],
    "3-total": [AT, WRONG],
    "4-date": [AT, "I cannot say"],
    "5-total": [AT, WRONG],  # its row has no evidence
}
ALL_RIGHT = {key: [rf"\boxed{{gold{key[0]}}}"] for key in SCRIPTS}


def receipts(folder):
    rows = []
    for number, key in enumerate(SCRIPTS):
        Image.new("RGB", (64, 64), (40 * number, 0, 0)).save(folder / f"scan{number}.png")
        row = {"id": key, "image": f"scan{number}.png", "question": f"What is the {key[2:]}?"}
        row |= {"answer": f"gold{number}", "field": key[2:]}
        rows.append(row | {"boxes_px": [[4, 4, 20, 20]]} if number < 5 else row)
    return rows


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    root = tmp_path_factory.mktemp("pair")
    rows = receipts(root)
    assert evaluate(root / "weak", rows, SCRIPTS, "--by", "field") == 0
    assert evaluate(root / "strong", rows[::-1], ALL_RIGHT, "env.max_calls=5") == 0
    return root / "weak", root / "strong"


@pytest.fixture(scope="module")
def both(pair):
    return write_report(pair, pair[0].with_name("both.html"))


def counts(page):
    return {
        row.get_attribute("data-cause"): row.locator("b").all_inner_texts()
        for row in page.locator("[data-cause]").all()
    }


def test_failures_are_counted_by_cause_and_a_count_leads_to_its_episodes(page, both):
    visit(page, both, tab="failures")
    causes = ("never_looked", "wrong_place", "misread", "bad_format", "no_evidence")
    assert counts(page) == {cause: ["1", "0"] for cause in causes}
    assert "weak: 1 of 6 have no evidence marked" in page.inner_text("main")
    page.click("[data-cause=misread] a")
    page.wait_for_selector(".questions")
    assert listed(page) == ["3-total"]
    assert texts(page, ".gave") == texts(page, ".verdicts .answer") == ["\u2717 Z expected gold3"]
    assert "Looked rightly, and misread" in page.inner_text(".step.wrong")


def test_scores_by_a_column_are_those_of_eval_by_and_lead_to_their_rows(page, pair):
    show(page, pair[0], tab="failures")
    stored = json.loads((pair[0] / "results.json").read_text())["by"]["field"]
    assert texts(page, ".split tbody th") == list(stored)
    assert texts(page, ".split b") == [f"{each['accuracy']:.1f}" for each in stored.values()]
    assert texts(page, ".split .interval") == [
        "{:.1f} to {:.1f}".format(*each["intervals"]["accuracy"]) for each in stored.values()
    ]
    page.select_option("[aria-label=Column]", label="question")
    page.click(".split tr:has-text('the total?') a >> nth=0")
    page.wait_for_selector(".questions")
    assert listed(page) == ["1-total", "3-total", "5-total"]


def test_the_counts_cover_episodes_that_the_page_has_no_room_for(page, pair, monkeypatch):
    monkeypatch.setattr(Limits, "episodes", 2)
    show(page, pair[0], tab="failures")
    assert page.inner_text(".causes .total b") == "5"
    go_to(page, "Episodes")
    summary = page.inner_text(".summary")
    assert summary.startswith("2 of 6 episodes.") and "--max-mb" in summary


def test_search_finds_a_question_by_its_text_answer_file_or_id(page, pair):
    show(page, pair[0], tab="episodes")
    found = {
        "DATE?": ["0-date", "2-date", "4-date"],
        "gold3": ["3-total"],
        "scan4.png": ["4-date"],
        "1-total ": ["1-total"],
        "total scan5": ["5-total"],
        "nowhere": [],
    }
    for words, ids in found.items():
        page.fill("[type=search]", words)
        assert listed(page) == ids, words


def test_two_runs_stand_side_by_side_on_the_same_question(page, both):
    visit(page, both, tab="episodes?id=2-date")
    page.select_option("[aria-label='Compare with']", label="Beside strong")
    assert texts(page, ".verdicts b") == ["\u2717 Z", "\u2713 gold2"]
    sides = [side.locator(".returned").count() for side in page.locator(".side").all()]
    assert sides == [1, 0]
    page.click("text=Only one is right")
    assert listed(page) == list(SCRIPTS)[1:]
    page.fill("[type=search]", "4-date")
    assert texts(page, ".verdicts small") == ["Bad format. It wrote: I cannot say"]


def test_the_question_and_the_filters_outlast_a_change_of_tab_or_run_and_a_reload(page, both):
    visit(page, both, tab="episodes?id=3-total")
    page.fill("[type=search]", "total")
    page.click("text=Wrong answers")
    go_to(page, "Settings")
    page.reload()
    go_to(page, "Episodes")
    assert (open_id(page), len(listed(page))) == ("3-total", 3)
    page.select_option("[aria-label=Run]", label="strong")
    assert "strong \u00b7 question 3-total" in page.inner_text(".detail header")
    assert "does not pass the filters" in page.inner_text(".detail .notice")
    assert page.input_value("[type=search]") == "total"
    assert texts(page, ".filters [aria-pressed=true]") == ["Wrong answers0"]


def test_evaluations_say_how_their_settings_differ(page, both):
    visit(page, both)
    weak, strong = texts(page, ".results:has(.whisker) tbody th")[:2]
    assert "env.max_calls=5" in strong and "highest" in strong
    assert "env.max_calls=" in weak and "highest" not in weak
    go_to(page, "Settings")
    assert texts(page, "section:first-of-type tbody th") == ["env.max_calls"]


@pytest.mark.parametrize("first", [[], ["--limit", "2"]])
def test_a_stopped_evaluation_says_so_and_has_the_scores_of_its_answers(
    page, tmp_path, monkeypatch, first
):
    rows = receipts(tmp_path)
    if first:
        assert evaluate(tmp_path / "run", rows, SCRIPTS, "--batch-size", "2", *first) == 0
    add = EvaluationJournal.add

    def add_and_stop(journal, *batch):
        add(journal, *batch)
        if len(journal.predictions) == 4:
            raise KeyboardInterrupt

    monkeypatch.setattr(EvaluationJournal, "add", add_and_stop)
    assert evaluate(tmp_path / "run", rows, SCRIPTS, "--batch-size", "2") != 0
    show(page, tmp_path / "run")
    assert texts(page, ".score b")[0] == "25.0"
    assert "4 of 6, unfinished" in texts(page, "tbody th")[0]
    for tab in ("Failures", "Episodes"):
        go_to(page, tab)
        assert "4 of 6 questions, unfinished" in page.inner_text("main")


def test_what_a_users_grader_gave_is_shown_without_its_code(page, tmp_path, monkeypatch):
    (tmp_path / "lenient.py").write_text("def grade(prediction, sample):\n    return 0.75\n")
    monkeypatch.syspath_prepend(tmp_path)
    rows = receipts(tmp_path)[1:2]
    assert evaluate(tmp_path / "run", rows, SCRIPTS, "env.grader=lenient:grade") == 0
    del sys.modules["lenient"]
    show(page, tmp_path / "run", tab="episodes")
    assert "The grader lenient:grade gave it 0.75." in page.inner_text(".step.right")
    assert "lenient" not in sys.modules


def test_a_copied_picture_is_known_by_its_content_and_a_changed_one_is_marked(tmp_path):
    assert evaluate(tmp_path / "run", receipts(tmp_path)[:2], SCRIPTS) == 0
    os.utime(tmp_path / "scan0.png", (1, 1))
    Image.new("RGB", (64, 64), "blue").save(tmp_path / "scan1.png")
    data = data_of(tmp_path / "run")
    shown = [data["pictures"][group["originals"][0]["picture"]] for group in data["groups"]]
    assert ["changed" in picture for picture in shown] == [False, True]


def test_a_judges_verdict_decides_what_counts_as_a_failure(pair, tmp_path, monkeypatch):
    folder = shutil.copytree(pair[0], tmp_path / "judged")
    manifest = json.loads((folder / "evaluation.json").read_text())
    manifest["judge"] = {"model": "marker", "served_model": None, "identity": "marker"}
    (folder / "evaluation.json").write_text(json.dumps(manifest))
    monkeypatch.setattr(Judge, "accepts", lambda _, case: "gold3" in repr(case))
    data = data_of(folder)
    assert "misread" not in data["runs"][0]["failures"]["causes"]
    (episode,) = data["groups"][3]["episodes"]
    assert (episode["grade"], episode["reward"]["answer"]) == (1, 0)


def test_a_real_models_answers_are_on_the_page(page, smolvlm, tmp_path):
    Image.new("RGB", (256, 256), "red").save(tmp_path / "red.png")
    row = {"id": "red", "image": "red.png", "question": "What colour is it?", "answer": "red"}
    (tmp_path / "rows.jsonl").write_text(json.dumps(row))
    words = ["--data", str(tmp_path / "rows.jsonl"), "--out", str(tmp_path / "run")]
    quick = ["env.turn_tokens=6", "env.max_calls=1", "env.prompts=short", "env.cpu_bfloat16=true"]
    assert main(["eval", "--model", smolvlm, *words, *quick]) == 0
    record = json.loads((tmp_path / "run" / "trajectories" / "eval.jsonl").read_text())
    said = [turn["text"] for turn in record["turns"]]

    page.goto((tmp_path / "run" / "report.html").as_uri())
    assert texts(page, ".score b")[0] == f"{100 * record['reward']['answer']:.1f}"
    go_to(page, "Episodes")
    assert all(said) and page.locator(".step.turn .said").all_text_contents() == said
    assert page.locator(".shown img").evaluate("img => img.decode().then(() => img.naturalWidth)")
