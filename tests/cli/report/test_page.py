"""The report in headless Chromium: its overview, and what holds on every tab."""

# ruff: noqa: F811
import json
from dataclasses import replace

import pytest

from tests.browser import NARROW, WIDE, browser, overflows, page  # noqa: F401
from tests.cli.report.overlay import BOX, missing_the_evidence, overlay  # noqa: F401
from tests.cli.report.reading import go_to, show, texts, visit
from tests.cli.report.runs import (
    IMAGES,
    log,
    play,
    read_lines,
    write_lines,
)

HOSTILE = (
    "</script><script>alert(1)</script><img src=x onerror=alert(2)>"
    "<!-- **bold** [a](javascript:alert(3)) $data &lt;"
)


def test_the_results_table_gives_each_score_with_its_interval(page, overlay):
    visit(page, overlay)
    assert texts(page, ".score")[:3] == [
        "60.0 50.0 to 70.0",
        "\u22122.5 \u22126.0 to 1.0",
        "40.0 26.0 to 54.0",
    ]
    assert {"90.0 80.0 to 99.0", "12.5"} <= set(texts(page, ".score"))
    assert (
        "3 got no reply" in texts(page, "tbody th")[0]
        and texts(page, ".part th")[0] == "one n = 50"
    )
    track, whisker = (page.locator(name).first.bounding_box() for name in (".track", ".whisker"))
    assert (whisker["x"] - track["x"]) / track["width"] == pytest.approx(0.5, abs=0.01)
    assert whisker["width"] / track["width"] == pytest.approx(0.2, abs=0.01)


def test_judged_scores_follow_the_strict_ones_and_name_their_judge_and_a_benchmarks_caveats_show(
    page, tmp_path
):
    scores = {
        "accuracy": 30,
        "direct_accuracy": 40,
        "judged_accuracy": 55,
        "judged_direct_accuracy": 50,
    }
    benchmark = {"metric": "M-Avg", "notices": ["These files hold 3 questions."]}
    results = {
        "version": 1,
        "model": "m",
        "benchmark": "b",
        "judge": "marker",
        "benchmarks": {"b": benchmark},
    }
    write_lines(tmp_path / "results.json", [results | scores])
    show(page, tmp_path)
    assert texts(page, ".score") == ["30.0", "40.0", "55.0", "50.0"]
    assert texts(page, "tbody th small") == [
        "m on b, judged by marker, M-Avg",
        "These files hold 3 questions.",
    ]
    assert "model-labelled" in page.inner_text(".glossary")


def test_curves_are_overlaid_and_can_be_read_and_hidden(page, overlay):
    visit(page, overlay)
    chart = page.locator("[data-metric='reward/answer'] svg")
    assert chart.locator(".line").count() == 2
    chart.hover(position={"x": chart.bounding_box()["width"] - 5, "y": 50})
    assert texts(page, ".tip") == ["Step 10 rl 100% distil 50%"]
    page.click(".legend >> text=distil")
    assert (chart.locator(".line").count(), chart.locator(".raw").count()) == (1, 1)
    page.click("text=Smooth")
    assert chart.locator(".raw").count() == 0
    page.click("text=1 more metric")
    page.wait_for_selector("[data-metric=lr] .line", state="attached")
    go_to(page, "Settings")
    assert texts(page, ".settings tbody tr") == ["algorithm.name rl distil", "seed 0"]


def test_a_stage_that_was_taught_only_to_aim_says_so_and_is_not_the_one_that_opens(page, tmp_path):
    for name, answers in (("aim", "false"), ("read", "true")):
        log(tmp_path / name, 1, [play(IMAGES[0], "No box")])
        (tmp_path / name / "recipe.yaml").write_text(
            f"algorithm: {{answer_after_calls: {answers}}}"
        )
    show(page, tmp_path)
    assert page.inner_text(".detail header small").startswith("read")
    go_to(page, "Failures")
    (note,) = texts(page, ".card ~ .about")
    assert note.startswith("aim: It was taught where to look")


def test_an_overlap_summed_over_several_boxes_stays_inside_its_chart(page, tmp_path):
    write_lines(
        tmp_path / "metrics.jsonl", [{"version": 1, "step": n, "iou": 0.8 * n} for n in (1, 2)]
    )
    show(page, tmp_path)
    assert "160%" in page.locator(".chart text").all_text_contents()


def test_no_view_scrolls_sideways_on_a_phone(page, overlay):
    page.set_viewport_size(NARROW)
    visit(page, overlay)
    for tab in ("Overview", "Failures", "Settings", "Episodes"):
        go_to(page, tab)
        assert page.locator("main .card").count() and not overflows(page), tab
    page.keyboard.press("ArrowRight")
    assert page.is_visible(".strip") and not overflows(page)
    page.select_option("[aria-label=Run]", label="distil")
    page.select_option("[aria-label='Compare with']", label="Beside rl")
    assert page.is_visible(".sides") and not overflows(page)


def test_a_phone_can_tap_a_chart_and_see_every_runs_settings(browser, overlay):
    with browser.new_context(viewport=NARROW, has_touch=True, is_mobile=True) as phone:
        page = phone.new_page()
        visit(page, overlay)
        chart = page.locator("[data-metric='reward/answer'] svg")
        chart.tap(position={"x": chart.bounding_box()["width"] - 5, "y": 50})
        assert texts(page, ".tip") == ["Step 10 rl 100% distil 50%"]
        go_to(page, "Settings")
        cells = [cell.bounding_box() for cell in page.locator(".settings td[data-label]").all()]
        assert len(cells) == 2
        assert all(cell["x"] + cell["width"] <= NARROW["width"] for cell in cells)


def test_the_demos_table_says_what_its_models_are_and_which_is_best(page, tmp_path):
    accuracies = {"base": (60, 60), "video_rl": (65, 99), "og_mopd": (99, 98)}
    models = {
        name: {"image_accuracy": image, "video_accuracy": video, "tool_gain": 0.0}
        for name, (image, video) in accuracies.items()
    }
    write_lines(tmp_path / "results.json", [{"version": 1, "models": models}])
    show(page, tmp_path)
    assert texts(page, "thead th") == ["Images", "Video", "Tool gain on images"]
    assert "video specialist" in texts(page, "tbody th")[1]
    (best,) = texts(page, "tbody th:has(.badge)")
    assert best.startswith("og_mopd")


def test_curves_that_count_injected_calls_stand_apart_from_what_the_model_learnt(page, tmp_path):
    newer = {"entropy": 0.5, "clipped_rate": 0.1, "silent_rate": 0.2, "reward/trained": 0.7}
    rows = [
        {"version": 1, "step": 1, "repair_rate": 0.75, "reward/answer": 0.95, **newer},
        {"version": 1, "step": 2, "repair_rate": 0.05, "reward/answer": 0.9, **newer},
    ]
    write_lines(tmp_path / "metrics.jsonl", rows)
    show(page, tmp_path)
    assert texts(page, ".chart figcaption b") == [
        "Needs no help",
        "Reward trained on",
        "Entropy",
        "Clipped tokens",
        "Silent groups",
    ]
    chart = page.locator("[data-metric=unaided_rate] svg")
    chart.hover(position={"x": chart.bounding_box()["width"] - 5, "y": 50})
    assert page.inner_text(".tip:not(:empty) div b") == "95%"
    page.click("text=Counting injected calls")
    page.wait_for_selector(".helped [data-metric='reward/answer']")


def test_html_scripts_and_markdown_show_as_text(page, tmp_path):
    folder = tmp_path / "<img src=x onerror=alert(4)>"
    text = HOSTILE + "\u2028\ud800" + "w" * 300
    sample = replace(IMAGES[0], id=HOSTILE, question=f"{HOSTILE}\n{HOSTILE}", answers=(HOSTILE,))
    sample = replace(sample, extra={HOSTILE: HOSTILE, "__proto__": "constructor"})
    call = "<tool_call><function=<b onclick=alert(5)></function></tool_call>"
    path = log(folder, 1, [play(sample, call, text + rf"\boxed{{<i>{HOSTILE[:8]}}}")])
    (record,) = read_lines(path)
    record["turns"][0] |= {
        "pieces": [HOSTILE],
        "marks": "S",
        "logprobs": [-1],
        "values": {"teacher": [-2]},
    }
    write_lines(path, [record])
    write_lines(
        folder / "metrics.jsonl",
        [{"version": 1, "step": 1, HOSTILE: 1, "__proto__": 2, "constructor": 3}],
    )
    write_lines(folder / "results.json", [{"version": 1, "model": HOSTILE, "accuracy": 1}])
    (folder / "recipe.yaml").write_text(json.dumps({HOSTILE: HOSTILE}))
    page.set_viewport_size(NARROW)
    places = {
        "overview": ["tbody th small", "figcaption"],
        "settings": ["tbody th", "tbody td"],
        "failures": ["option", ".split tbody th"],
        "episodes": [
            ".id",
            ".facts",
            ".asked",
            ".detail header small",
            ".question h2",
            ".question p",
            ".token",
            ".said",
            ".answer",
        ],
    }
    for tab, selectors in places.items():
        show(page, folder, tab=tab)
        if tab == "overview":
            page.click("summary")
            page.wait_for_selector("figcaption")
        for selector in selectors:
            assert any(HOSTILE in found for found in page.locator(selector).all_text_contents()), (
                selector
            )
        assert page.inner_text("h1") == folder.name and not overflows(page)
        assert page.locator("script").count() == 2
        foreign = "img:not([src^='data:']), a:not([href^='#']), [onclick], [onerror]"
        assert page.locator(foreign).count() == 0
    assert texts(page, ".step.failed h4") == ["The <b onclick=alert(5) call failed"]


@pytest.mark.parametrize(("name", "text"), [("metrics.jsonl", ""), ("recipe.yaml", "seed: 3")])
def test_a_run_that_has_only_just_started_says_so(page, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    show(page, tmp_path)
    assert page.inner_text(".empty") == "Nothing has been logged yet."
    assert texts(page, ".settings tr") == (["seed 3"] if text else [])
