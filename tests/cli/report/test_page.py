"""The report as a reader sees it, in headless Chromium."""

# ruff: noqa: F811
import json
from dataclasses import replace

import pytest
from PIL import Image

from reframe_cli.report import write_report
from reframe_env import load_dataset
from tests.browser import NARROW, WIDE, browser, overflows, page  # noqa: F401
from tests.cli.report.runs import (
    IMAGES,
    SETTINGS,
    VIDEOS,
    WRONG,
    fetch,
    log,
    play,
    read_lines,
    write_lines,
)
from tests.deep import BRIEF, DEEP
from tests.helpers import crop, select
from tests.own_tools import call

HOSTILE = (
    "</script><script>alert(1)</script><img src=x onerror=alert(2)>"
    "<!-- **bold** [a](javascript:alert(3)) $data &lt;"
)
BOX = (100, 200, 400, 700)


def show(page, *folders, tab=""):
    page.goto(f"{write_report(folders).as_uri()}#{tab}")


def texts(page, selector):
    return [" ".join(text.split()) for text in page.locator(selector).all_inner_texts()]


def box_of(page, mark):
    """Where a mark is drawn, in thousandths of its picture."""
    whole = page.locator(".shown img").bounding_box()
    part = page.locator(f".shown .mark.{mark}").bounding_box()
    x = part["x"] - whole["x"]
    y = part["y"] - whole["y"]
    ends = zip(
        (x, y, x + part["width"], y + part["height"]),
        (whole["width"], whole["height"]) * 2,
        strict=True,
    )
    return pytest.approx([1000 * end / side for end, side in ends], abs=2)


def frames_of(page, mark):
    return [
        int(text.split()[0]) for text in texts(page, f".shown figure:has(.lane.{mark}) figcaption")
    ]


def missing_the_evidence(sample):
    x = 0 if sample.evidence.boxes[0][0] > 300 else 800
    return x, 0, x + 200, 200


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    first = IMAGES[0]
    video = VIDEOS[0]
    group = [
        play(first, WRONG),
        play(first, crop(*BOX), first.answers[0], drop=True),
        play(first, crop(0, 0, 1000, 1000), first.answers[0]),
    ]
    log(root / "rl", 1, [*group, play(video, select(2, 3), WRONG)])
    log(root / "rl", 11, [play(IMAGES[1], fetch(IMAGES[1]), IMAGES[1].answers[0])])
    log(
        root / "distil",
        1,
        [play(first, "Hm. " + crop(*missing_the_evidence(first)), first.answers[0], gate=True)],
    )
    for name, slope in (("rl", 0.1), ("distil", 0.05)):
        rows = [
            {"version": 1, "step": step, "reward/answer": slope * step, "lr": 1e-6}
            for step in range(1, 11)
        ]
        write_lines(root / name / "metrics.jsonl", rows)
        (root / name / "recipe.yaml").write_text(f"seed: 0\nalgorithm: {{name: {name}}}")
    benchmark = {"n": 50, "accuracy": 40.0, "intervals": {"accuracy": [26.0, 54.0]}}
    results = {
        "version": 1,
        "model": "m",
        "n": 100,
        "failed": 3,
        "accuracy": 60.0,
        "tool_gain": -2.5,
        "call_rate": 12.5,
        "conditions": {"n": 9, "gt": 90.0, "blank": 25.0},
        "intervals": {
            "accuracy": [50.0, 70.0],
            "tool_gain": [-6.0, 1.0],
            "conditions.gt": [80.0, 99.0],
        },
        "benchmarks": {"one": benchmark, "two": benchmark},
    }
    write_lines(root / "scored" / "results.json", [results])
    return [root / name for name in ("rl", "distil", "scored")]


def test_the_results_table_gives_each_score_with_its_interval(page, runs):
    show(page, *runs)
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


def test_curves_are_overlaid_and_can_be_read_and_hidden(page, runs):
    show(page, *runs)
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
    page.click("text=Settings")
    page.wait_for_selector(".settings")
    assert texts(page, ".settings tbody tr") == ["algorithm.name rl distil", "seed 0"]


def test_an_overlap_summed_over_several_boxes_stays_inside_its_chart(page, tmp_path):
    write_lines(
        tmp_path / "metrics.jsonl", [{"version": 1, "step": n, "iou": 0.8 * n} for n in (1, 2)]
    )
    show(page, tmp_path)
    assert "160%" in page.locator(".chart text").all_text_contents()


def test_a_rollout_shows_its_boxes_what_came_back_what_dropout_hid_and_its_reward(page, runs):
    show(page, *runs, tab="episodes")
    assert [len(group.locator(".rollout").all()) for group in page.locator(".subgroup").all()] == [
        2,
        1,
    ]
    assert box_of(page, "proposed") == list(BOX)
    assert box_of(page, "evidence") == list(IMAGES[0].evidence.boxes[0])
    steps = [
        "Turn 1",
        "What crop returned",
        "Dropout hid the original image",
        "Turn 2",
        "Right answer",
    ]
    assert texts(page, ".step h4") == steps
    page.click(".returned .zoom")
    assert page.locator("dialog img").evaluate("img => img.decode().then(() => img.height > 600)")
    page.keyboard.press("Escape")
    page.click("[aria-label^='Rollout 3']")
    assert "over 50%" in page.inner_text(".step.failed")
    assert texts(page, ".reward td:last-child") == [
        "+1.00",
        "0.00",
        "0.00",
        "\u22121.40",
        "\u22120.40",
    ]
    page.reload()  # the address names the rollout
    assert page.locator(".step.failed").count() == 1
    page.keyboard.press("ArrowRight")
    assert (frames_of(page, "proposed"), frames_of(page, "evidence")) == (
        [2, 3],
        list(VIDEOS[0].evidence.frames),
    )
    assert texts(page, ".returned figcaption")[1].startswith("Frame 3")


def test_a_repair_shows_the_rejected_call_and_the_injected_one(page, runs):
    show(page, *runs, tab="episodes")
    page.select_option("[aria-label=Run]", label="distil")
    assert box_of(page, "rejected") == list(missing_the_evidence(IMAGES[0]))
    assert box_of(page, "injected") == list(IMAGES[0].evidence.boxes[0])
    assert page.text_content("del") == crop(*missing_the_evidence(IMAGES[0]))
    assert (
        page.text_content(".step.turn .said")
        == "Hm. " + page.text_content("ins")
        == "Hm. " + fetch(IMAGES[0])
    )
    assert "by 0.00, and the gate asks for 0.25" in page.inner_text(".step.rejected")


def test_filters_narrow_the_list_and_open_a_rollout_that_matches(page, runs):
    def listed(*presses):
        for press in presses:
            page.click(f".filters >> text={press}")
        return page.locator(".questions button").count()

    show(page, *runs, tab="episodes")
    assert texts(page, ".filters .chip") == [
        "Wrong answers2",
        "Repairs0",
        "Failed calls1",
        "Dropout1",
    ]
    assert (listed(), listed("Wrong answers")) == (3, 2)
    assert texts(page, ".step h4")[-1] == "Wrong answer"
    assert listed("Failed calls") == 0 and page.is_visible(".empty")
    assert listed("Wrong answers") == 1 and page.is_visible(".step.failed")
    assert (listed("Failed calls", "Dropout"), listed("Dropout", "Repairs")) == (1, 0)
    page.select_option("[aria-label=Run]", label="distil")
    assert listed() == 1
    page.select_option("[aria-label=Run]", label="rl")
    page.select_option("[aria-label=Step]", label="Step 11")
    assert listed("Repairs") == 1 and IMAGES[1].id in page.inner_text(".detail header")
    page.select_option("[aria-label=Step]", label="All steps")
    page.fill("[type=search]", "TARGET_FRAMES")
    assert listed() == 1 and page.is_visible(".strip")


def test_a_link_opens_its_question_and_brings_it_into_sight_in_the_list(page, tmp_path):
    log(tmp_path, 1, [play(sample, WRONG) for sample in IMAGES[:40]])
    show(page, tmp_path, tab="episodes/30")
    assert IMAGES[30].id in page.inner_text(".detail header")
    assert (
        0 < page.locator(".questions [aria-current=true]").bounding_box()["y"] < WIDE["height"] - 50
    )


def test_no_view_scrolls_sideways_on_a_phone(page, runs):
    page.set_viewport_size(NARROW)
    for tab in ("overview", "settings", "episodes/0", "episodes/1", "episodes/3"):
        page.goto("about:blank")
        show(page, *runs, tab=tab)
        assert page.locator("main .card").count() and not overflows(page), tab


def test_html_scripts_and_markdown_show_as_text(page, tmp_path):
    folder = tmp_path / "<img src=x onerror=alert(4)>"
    text = HOSTILE + "\u2028\ud800" + "w" * 300
    sample = replace(IMAGES[0], id=HOSTILE, question=f"{HOSTILE}\n{HOSTILE}", answers=(HOSTILE,))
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
        "episodes": [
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
        page.goto("about:blank")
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
        assert page.locator("img:not([src^='data:']), main a, [onclick], [onerror]").count() == 0
    assert texts(page, ".step.failed h4") == ["The <b onclick=alert(5) call failed"]


def test_boxes_are_still_drawn_when_the_picture_has_moved_away(page, tmp_path):
    Image.new("RGB", (640, 320)).save(tmp_path / "a.png")
    write_lines(tmp_path / "rows.jsonl", [{"image": "a.png", "question": "?"}])
    log(
        tmp_path,
        1,
        [play(load_dataset(str(tmp_path / "rows.jsonl"), SETTINGS)[0], crop(*BOX), WRONG)],
    )
    (tmp_path / "a.png").unlink()
    show(page, tmp_path)
    assert "a.png does not exist" in page.inner_text(".notice")
    assert page.is_visible(".shown .mark.proposed") and page.locator("img").count() == 0
    assert (
        texts(page, ".step h4")[-1] == "Answer" and page.locator(".reward").count() == 0
    )  # it has no known answer


def test_a_run_that_has_only_just_started_says_so(page, tmp_path):
    (tmp_path / "metrics.jsonl").touch()
    show(page, tmp_path)
    assert page.inner_text("main") == "Nothing has been logged yet."


def test_a_tools_own_picture_and_zoomed_frames_are_shown(page, tmp_path):
    turns = (call("invert"), call("zoom", start_s=0, end_s=6), WRONG)
    own = play(IMAGES[0], *turns, settings=DEEP)
    log(tmp_path / "own", 1, [own])
    log(tmp_path / "zoomed", 1, [play(BRIEF, *turns[1:], settings=DEEP)])
    for run, captions in {"own": ["Image 2"], "zoomed": ["1 s", "4 s"]}.items():
        show(page, tmp_path / run)
        page.wait_for_selector(".returned figcaption")
        shown = texts(page, ".returned figcaption")
        assert all(text.startswith(start) for text, start in zip(shown, captions, strict=True))
