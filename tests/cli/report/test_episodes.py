"""The episodes tab in headless Chromium: rollouts, any tool's calls, filters and links."""

# ruff: noqa: F811
import json

import pytest
from PIL import Image

from reframe_env import Settings, load_dataset
from reframe_env.tools.spans import extent
from tests.browser import NARROW, WIDE, browser, overflows, page  # noqa: F401
from tests.cli.report.overlay import BOX, missing_the_evidence, overlay  # noqa: F401
from tests.cli.report.reading import listed, open_id, show, texts, visit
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
from tests.deep import BRIEF, DEEP, IMAGE_TURNS
from tests.helpers import crop, select
from tests.own_tools import call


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


def test_a_rollout_shows_its_boxes_what_came_back_what_dropout_hid_and_its_reward(page, overlay):
    visit(page, overlay, tab="episodes")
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
    page.click(".reward summary")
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


def test_a_repair_shows_the_rejected_call_and_the_injected_one(page, overlay):
    visit(page, overlay, tab="episodes")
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


def test_filters_narrow_the_list_and_open_a_rollout_that_matches(page, overlay):
    def count(*presses):
        for press in presses:
            page.click(f".filters .chip:has-text('{press}')")
        return len(listed(page))

    visit(page, overlay, tab="episodes")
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


def test_a_rollout_is_few_presses_of_tab_away_however_long_the_list(page, tmp_path):
    log(tmp_path, 1, [play(sample, WRONG) for sample in IMAGES[:40] for _ in range(2)])
    show(page, tmp_path, tab="episodes")
    page.focus("[type=search]")
    page.keyboard.press("Tab")
    page.keyboard.press("ArrowDown")
    assert open_id(page) == IMAGES[1].id
    page.keyboard.press("Tab")
    assert page.locator(".rollout:focus").count() == 1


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


def test_sixteen_calls_show_in_order_with_turned_pictures_and_a_users_texts(page, tmp_path):
    log(tmp_path, 1, [play(IMAGES[0], *IMAGE_TURNS, settings=DEEP)])
    page.set_viewport_size(NARROW)
    show(page, tmp_path)
    assert page.locator(".step.turn").count() == 17 and not overflows(page)
    assert texts(page, ".outline .chip")[:3] == ["1 rotate", "2 invert", "3 broken, failed"]
    turned, inverted, *_, measured = texts(page, ".step.proposed")
    assert "Image 2, turned 90\u00b0" in turned
    assert inverted.index("Negative:") < inverted.index("Image 3") < inverted.index("Done.")
    assert measured.startswith("What size returned") and " x " in measured
    first = page.locator(".step.turn .said").first  # its ten lines are folded, and kept
    assert first.text_content() == IMAGE_TURNS[0] and first.bounding_box()["height"] < 120
    assert "no engine" in texts(page, ".step.failed")[0]
    # Neither the turn nor the tool's own picture, nor a crop of that, is a part of the original.
    assert texts(page, ".shown .mark.proposed") == [str(turn) for turn in range(5, 15)]


def test_a_zoomed_span_and_selected_frames_lie_on_the_timeline(page, tmp_path):
    turns = (call("zoom", start_s=6, end_s=12), select(2, 3), WRONG)
    log(tmp_path, 1, [play(BRIEF, *turns, settings=DEEP)])
    show(page, tmp_path)
    first_s, last_s = extent(BRIEF)
    track = page.locator(".moments.given").bounding_box()

    def seconds(x):
        return first_s + (last_s - first_s) * (x - track["x"]) / track["width"]

    span = page.locator(".moments.proposed .span").bounding_box()
    ends = [seconds(span["x"]), seconds(span["x"] + span["width"])]
    assert ends == pytest.approx([6, 12], abs=0.1)
    selected = page.locator(".moments.proposed").last.locator(".instant").all()
    middles = [seconds(mark.bounding_box()["x"] + 1) for mark in selected]
    assert middles == pytest.approx([source.time_s for source in BRIEF.sources[1:3]], abs=0.1)
    assert "Turn 1: zoom, 6 s to 12 s" in texts(page, ".timeline small")
    # The frames that were nearest to the zoomed ones were not fetched.
    assert [text.split()[0] for text in texts(page, ".strip .chosen")] == ["2", "3"]
    assert texts(page, ".returned figcaption")[0].startswith("At ")
    assert page.evaluate("spanText([298, 3723.5])") == "298 s to 3723.5 s (4:58 to 1:02:03)"


def test_a_large_crop_can_be_seen_pixel_for_pixel_on_a_phone(page, tmp_path):
    Image.linear_gradient("L").resize((2400, 1600)).save(tmp_path / "a.jpg")
    (sample,) = load_dataset([{"image": str(tmp_path / "a.jpg"), "question": "?"}], Settings())
    trajectory = play(sample, crop(0, 0, 700, 600), WRONG, settings=Settings())
    log(tmp_path, 1, [trajectory])
    width, height = trajectory.episode.returned[0].view.size
    page.set_viewport_size(NARROW)
    show(page, tmp_path)
    page.click(".returned .zoom")
    sizes = "img => img.decode().then(() => [img.naturalWidth, img.width])"
    assert page.locator("dialog img").evaluate(sizes) == [width, width] and width > 1000
    assert f"sent to the model at {width} \u00d7 {height} pixels" in page.inner_text("dialog")
    page.click("text=Fit")
    assert page.locator("dialog img").bounding_box()["width"] <= NARROW["width"]


def rollouts(sample, *answers):
    return [play(sample, rf"\boxed{{{answer}}}") for answer in answers]


def test_a_link_outlasts_more_steps_and_runs_but_not_other_rollouts(page, tmp_path):
    log(tmp_path / "b", 5, [*rollouts(IMAGES[0], "x", "y"), *rollouts(IMAGES[1], "p", "q")])
    show(page, tmp_path, tab=f"episodes?id={IMAGES[1].id}")
    page.click("[aria-label^='Rollout 2']")
    link = page.url.partition("#")[2]

    log(tmp_path / "a", 5, rollouts(IMAGES[1], "r", "s"))
    log(tmp_path / "b", 1, rollouts(IMAGES[1], "t", "u"))
    show(page, tmp_path, tab=link)
    assert page.text_content(".said") == r"\boxed{q}"

    log(tmp_path / "b", 5, rollouts(IMAGES[1], "v", "w"))  # the step was taken again
    show(page, tmp_path, tab=link)
    assert "have changed since the link was made" in page.inner_text(".detail")


def test_a_link_to_what_is_not_there_opens_nothing_else(page, tmp_path):
    log(tmp_path, 1, [play(IMAGES[0], WRONG)])
    show(page, tmp_path)
    address = page.url.partition("#")[0]
    messages = {
        "episodes?id=nobody": "does not hold question",
        "episodes?run=other": "no episodes of the run",
        f"episodes?id={IMAGES[0].id}&rollout=9": "no rollout 9",
        "episodes/0/0": "older report",
    }
    for link, message in messages.items():
        page.goto(f"{address}#{link}")
        page.wait_for_selector(f".lost:has-text('{message}')")
        assert page.locator(".steps").count() == 0
    page.click(".questions button")
    assert [open_id(page)] == listed(page) and page.is_visible(".steps")
