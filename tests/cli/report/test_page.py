"""The report as a reader sees it, in headless Chromium."""

# ruff: noqa: F811
import json
from dataclasses import replace

import pytest
from PIL import Image

from reframe_env import load_dataset
from tests.browser import NARROW, WIDE, browser, overflows, page  # noqa: F401
from tests.cli.report.reading import go_to, listed, open_id, show, texts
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
from tests.helpers import crop, select

HOSTILE = (
    "</script><script>alert(1)</script><img src=x onerror=alert(2)>"
    "<!-- **bold** [a](javascript:alert(3)) $data &lt;"
)
BOX = (100, 200, 400, 700)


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
    go_to(page, "Settings")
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
    assert texts(page, ".rollout .number") == ["1", "3", "2"]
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
    def count(*presses):
        for press in presses:
            page.click(f".filters .chip:has-text('{press}')")
        return len(listed(page))

    show(page, *runs, tab="episodes")
    assert texts(page, ".filters .chip") == [
        "Wrong answers2",
        "Repairs0",
        "Failed calls1",
        "Dropout1",
    ]
    assert (count(), count("Wrong answers")) == (3, 2)
    assert texts(page, ".step h4")[-1] == "Wrong answer"
    unmatched = page.locator(".rollout.unmatched .earned")
    assert unmatched.count() == 2  # and nothing fades them
    assert unmatched.first.evaluate("e => getComputedStyle(e.parentNode).opacity") == "1"
    assert count("Failed calls") == 0 and page.is_visible(".empty")
    assert count("Wrong answers") == 1 and page.is_visible(".step.failed")
    assert (count("Failed calls", "Dropout"), count("Dropout", "Repairs")) == (1, 0)
    page.select_option("[aria-label=Run]", label="distil")
    assert count() == 1
    page.select_option("[aria-label=Run]", label="rl")
    page.select_option("[aria-label=Step]", label="Step 11")
    assert count("Repairs") == 1 and IMAGES[1].id in page.inner_text(".detail header")
    page.select_option("[aria-label=Step]", label="All steps")
    page.fill("[type=search]", "TARGET_FRAMES")
    assert count() == 1 and page.is_visible(".strip")


def test_a_link_opens_its_question_and_brings_it_into_sight_in_the_list(page, tmp_path):
    log(tmp_path, 1, [play(sample, WRONG) for sample in IMAGES[:40]])
    show(page, tmp_path, tab=f"episodes?id={IMAGES[30].id}")
    assert IMAGES[30].id in page.inner_text(".detail header")
    assert (
        0 < page.locator(".questions [aria-current=true]").bounding_box()["y"] < WIDE["height"] - 50
    )


def test_no_view_scrolls_sideways_on_a_phone(page, runs):
    page.set_viewport_size(NARROW)
    show(page, *runs)
    for tab in ("Overview", "Failures", "Settings", "Episodes"):
        go_to(page, tab)
        assert page.locator("main .card").count() and not overflows(page), tab
    page.keyboard.press("ArrowRight")
    assert page.is_visible(".strip") and not overflows(page)
    page.select_option("[aria-label=Run]", label="distil")
    page.select_option("[aria-label='Compare with']", label="Beside rl")
    assert page.is_visible(".sides") and not overflows(page)


def test_a_phone_can_tap_a_chart_and_see_every_runs_settings(browser, runs):
    with browser.new_context(viewport=NARROW, has_touch=True, is_mobile=True) as phone:
        page = phone.new_page()
        show(page, *runs)
        chart = page.locator("[data-metric='reward/answer'] svg")
        chart.tap(position={"x": chart.bounding_box()["width"] - 5, "y": 50})
        assert texts(page, ".tip") == ["Step 10 rl 100% distil 50%"]
        go_to(page, "Settings")
        cells = [cell.bounding_box() for cell in page.locator(".settings td[data-label]").all()]
        assert len(cells) == 2
        assert all(cell["x"] + cell["width"] <= NARROW["width"] for cell in cells)


def test_a_rollout_is_few_presses_of_tab_away_however_long_the_list(page, tmp_path):
    log(tmp_path, 1, [play(sample, WRONG) for sample in IMAGES[:40] for _ in range(2)])
    show(page, tmp_path, tab="episodes")
    page.focus("[type=search]")
    page.keyboard.press("Tab")
    page.keyboard.press("ArrowDown")
    assert open_id(page) == IMAGES[1].id
    page.keyboard.press("Tab")
    assert page.locator(".rollout:focus").count() == 1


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


@pytest.mark.parametrize(
    ("algorithm", "values", "shown"),
    [
        ({"name": "grpo", "reward": "gone:mine"}, {"reward": 7.5}, "reward 7.50"),
        ({"name": "grpo", "reward": None}, {}, "reward 1.00"),  # as release 0.1.0 logged these
        ({"name": "gd-grpo", "reward": None, "shaping": True}, {}, "reward 1.70"),
        ({"name": "grpo", "reward": "gone:mine"}, {}, "shaped 1.70"),
    ],
)
def test_a_card_shows_the_reward_that_was_trained_on(page, tmp_path, algorithm, values, shown):
    path = log(tmp_path, 1, [play(IMAGES[0], fetch(IMAGES[0]), IMAGES[0].answers[0])])
    (record,) = read_lines(path)
    record["turns"][0]["values"] = {"advantage": -0.0245, **values}
    write_lines(path, [record, record])
    (tmp_path / "recipe.yaml").write_text(json.dumps({"algorithm": algorithm}))
    show(page, tmp_path)
    assert texts(page, ".row:has(.earned)") == [shown] * 2
    assert texts(page, ".advantage") == ["\u22120.02"] * 2
    assert ("What gone:mine gave it" in page.inner_text(".reward")) == bool(values)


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


@pytest.mark.parametrize(("name", "text"), [("metrics.jsonl", ""), ("recipe.yaml", "seed: 3")])
def test_a_run_that_has_only_just_started_says_so(page, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    show(page, tmp_path)
    assert page.inner_text(".empty") == "Nothing has been logged yet."
    assert texts(page, ".settings tr") == (["seed 3"] if text else [])
