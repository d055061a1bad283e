"""The playground's page, in Chromium, with real drags, touches and clicks."""

# ruff: noqa: F811
import re
from typing import Literal

import pytest
from PIL import Image

from examples.custom_policy import StripeReader
from reframe_agents import load_policy
from reframe_agents.engines.registry import evaluation_settings
from reframe_cli.play import _own_sample
from reframe_env import ToolContext, tool
from tests.browser import NARROW, browser, overflows, page  # noqa: F401
from tests.cli.play.playground import QUARTER, Says, playground, write_rows
from tests.deep import BRIEF, DEEP, IMAGE_TURNS
from tests.helpers import IMAGES

# the first question's evidence, and nothing
TILE = (0, 500, 250, 750)
CORNER = (800, 800, 950, 950)
HOSTILE = (
    "<img src=x onerror=alert(1)></pre><script>alert(2)</script> **bold** [link](x) &amp; "
    + "w" * 200
)


@pytest.fixture(scope="module")
def url():
    with playground("drawn:mix,rows=8") as address:
        yield address


def visit(page, url):
    page.goto(url)
    page.wait_for_selector("main[aria-busy=false]")


def click(page, selector):
    page.click(selector)
    page.wait_for_selector("main[aria-busy=false]")


def corners(page, box, target):
    picture = page.locator(f".croppable[data-target='{target}']")
    picture.scroll_into_view_if_needed()
    area = picture.bounding_box()
    return [
        (area["x"] + area["width"] * x / 1000, area["y"] + area["height"] * y / 1000)
        for x, y in (box[:2], box[2:])
    ]


def drag(page, box, target=1):
    """Drag backwards, from the bottom right."""
    end, start = corners(page, box, target)
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=2)
    page.mouse.up()


def numbers_in_call(page, place=0):
    return [
        int(n) for n in re.findall(r"(?<=[\[ ])\d+", page.inner_text(f".turn.call-{place} h2 code"))
    ]


def reward(page, term):
    return float(page.inner_text(f"#result .{term} .value").replace("\N{MINUS SIGN}", "-"))


def test_a_drag_and_an_answer_earn_the_reward(page, url):
    visit(page, url)
    assert page.is_disabled("#call")
    drag(page, TILE)
    click(page, "#call")
    assert numbers_in_call(page) == pytest.approx(TILE, abs=2)
    page.wait_for_function("() => document.querySelector('.turn img').naturalWidth === 256")
    assert not page.locator(".box.evidence").count()
    click(page, "#options button:has-text('rising')")
    assert [reward(page, term) for term in ("answer", "call", "total")] == pytest.approx(
        [1, 0.3, 1.7], abs=0.011
    )
    assert page.locator(".box.evidence").count() == 1
    click(page, "#undo")
    click(page, "#options button:has-text('falling')")
    assert reward(page, "answer") == 0
    click(page, "#onward")
    assert page.locator("#originals .picture").count() == 16


def test_touch_drags_a_box_and_picks_frames_on_a_phone(browser, url):
    with browser.new_context(viewport=NARROW, has_touch=True, is_mobile=True) as context:
        visit(page := context.new_page(), url)
        touch_action = "picture => getComputedStyle(picture).touchAction"
        assert page.locator(".croppable").evaluate(touch_action) == "auto"  # a swipe scrolls
        page.tap("#add")
        (x, y), (u, v) = corners(page, (50, 100, 400, 600), 1)
        touch = context.new_cdp_session(page)
        path = [
            ("touchStart", u, v),
            ("touchMove", u - 20, v - 60),
            ("touchMove", x, y),
        ]  # upwards, as in scrolling
        for kind, *point in path:
            touch.send(
                "Input.dispatchTouchEvent",
                {"type": kind, "touchPoints": [dict(zip("xy", point, strict=True))]},
            )
        page.wait_for_timeout(
            200
        )  # a finger that lifts at speed is a fling, and Chromium spends the next tap on it
        touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
        click(page, "#call")
        assert numbers_in_call(page) == pytest.approx([50, 100, 400, 600], abs=4)
        assert not overflows(page)
        click(page, "#next")
        for frame, checked in ((9, "true"), (2, "true"), (5, "true"), (9, "false")):
            page.tap(f"[data-frame='{frame}']")
            page.wait_for_selector(f"[data-frame='{frame}'][aria-checked={checked}]")
        click(page, "#call")
        assert numbers_in_call(page) == [2, 5]
        assert not overflows(page)


def test_dropout_and_the_gate_can_be_felt(page, url):
    visit(page, url)
    click(page, "#drop")
    click(page, "#gate")
    drag(page, CORNER)
    click(page, "#call")
    assert numbers_in_call(page) == list(TILE)
    assert "The gate replaced" in page.inner_text(".turn")
    assert not page.locator("#originals img").count()
    drag(page, (10, 10, 990, 990), target=2)
    click(page, "#call")
    assert "over 50%" in page.inner_text(".turn.call-1 .failed")
    click(page, "#options button")
    assert reward(page, "penalty") == -1.4
    assert page.locator("#originals .box.rejected").count() == 1


def test_frames_are_picked_by_keyboard_and_cropped_in_several_boxes(page, url):
    visit(page, url + "#2")
    click(page, "#mix")
    for frame in (3, 4):
        page.press(f"[data-frame='{frame}']", "Space")
    click(page, "#call")
    click(page, "#tool")
    drag(page, (100, 100, 400, 400), target=3)
    click(page, "#add")
    drag(page, (500, 500, 900, 900), target=3)
    click(page, "#call")
    assert numbers_in_call(page, 1) == pytest.approx(
        [100, 100, 400, 400, 500, 500, 900, 900], abs=5
    )
    assert page.locator("#originals figure:nth-child(4) .box.call-1").count() == 2


def test_a_model_is_watched_and_its_crop_swapped(page):
    with playground("drawn:image", StripeReader()) as url:
        visit(page, url)
        drag(page, CORNER)
        click(page, "#call")
        click(page, "#watch")
        assert reward(page, "answer") == 1
        click(page, "#swap")
        assert page.inner_text(".swap.gt .verdict") != page.inner_text(".swap.blank .verdict")
        assert "Its answer changes" in page.inner_text("#swaps")
        click(page, "#restart")
        assert page.is_visible("#options") and not page.locator(".swap").count()
        assert numbers_in_call(page) == pytest.approx(CORNER, abs=2)


def test_markup_shows_as_text(page, tmp_path):
    rows = write_rows(
        tmp_path, question=HOSTILE, options=[HOSTILE, "no"], answer="B", boxes_px=[[0, 0, 99, 99]]
    )
    bad_call = f"{HOSTILE}<tool_call><function=<b onclick=alert(3)></function></tool_call>"
    with playground(rows, Says(bad_call, f"\ud83d\\boxed{{{HOSTILE}}}")) as url:
        page.set_viewport_size(NARROW)
        visit(page, url)
        assert page.text_content("#question") == page.text_content("#options span") == HOSTILE
        page.click("#answering summary")
        page.fill("#written", HOSTILE)
        click(page, "#raw button:text('Send')")
        assert page.text_content(".said") == HOSTILE
        click(page, "#watch")
        click(page, "#swap")
        assert page.text_content(".turn .said") == bad_call
        assert all(text.endswith(HOSTILE) for text in page.locator(".verdict").all_text_contents())
        assert page.locator(".verdict").count() == 4
        assert not page.locator("main script, main a, img[src=x], [onclick]:not(button)").count()
        assert not overflows(page)


def test_the_persons_own_file_takes_their_question(page, tmp_path):
    write_rows(tmp_path)
    with playground([_own_sample(tmp_path / "a.png", QUARTER)], own_file=True) as url:
        visit(page, url)
        page.fill("#own-question", "Which colour?")
        page.fill("#own-answer", "teal")
        click(page, "#own button")
        assert page.inner_text("#question") == "Which colour?"
        click(page, "#drop")
        drag(page, CORNER)
        click(page, "#call")
        assert page.is_visible(".gone")
        page.fill("#answer", "Teal")
        click(page, "#free button")
        assert reward(page, "total") == 1


def test_a_bad_row_or_a_stopped_server_is_explained(page, tmp_path):
    with playground(
        write_rows(tmp_path, {"image": "absent.png", "question": "?"}, question="Fine?")
    ) as url:
        visit(page, url)
        click(page, "#next")
        assert "absent.png" in page.inner_text("#error")
        assert not page.is_visible("#stage")
        click(page, "#next")
        assert (page.inner_text("#question"), page.is_visible("#error")) == ("Fine?", False)
    click(page, "#watch")
    assert "has stopped" in page.inner_text("#error")


@tool
def echo(
    context: ToolContext,
    count: int,
    mood: Literal["calm", "loud"],
    box: list[int],
    word: str | None = None,
    twice: bool = False,
    scale: float = 1.5,
) -> list:
    """Say it <b>back</b>."""
    return [repr((count, mood, box, word, twice, scale)), context.picture(1), "after"]


def call_by_form(page, name, **values):
    form = page.locator(f"[data-tool={name}]")
    if form.get_attribute("open") is None:
        form.locator("summary").click()
    for key, value in values.items():
        field = form.locator(f"[name={key}]")
        if field.evaluate("field => field.tagName") == "SELECT":
            field.select_option(label=value)
        else:
            field.fill(value)
    click(page, f"[data-tool={name}] button")


def test_a_form_is_built_from_the_schema_of_an_unknown_tool(page):
    with playground("drawn:image", settings=QUARTER.replace(tools=[echo, "rotate"])) as url:
        visit(page, url)
        assert page.text_content("[data-tool=echo] summary") == "echo Say it <b>back</b>."
        call_by_form(page, "echo", count="3", mood="loud", box="[1, 2", word="007", twice="true")
        assert not page.locator(".turn").count()
        call_by_form(page, "echo", box="[1, 2]")
        said = page.locator(".turn > .said").all_text_contents()
        assert said == ["(3, 'loud', [1, 2], '007', True, 1.5)", "after"]
        call_by_form(page, "rotate", target_image="2", degrees="90")
        assert "degrees=90" in page.inner_text(".call-1 h2")
        assert page.locator(".turn img").count() == 2 and not page.is_visible("#tools")


def test_a_zoom_is_marked_on_the_timeline_and_sixteen_calls_fit_a_phone(page):
    with playground([BRIEF, IMAGES[0]], Says(*IMAGE_TURNS), DEEP) as url:
        page.set_viewport_size(NARROW)
        visit(page, url)
        call_by_form(page, "zoom", start_s="2", end_s="6.5")
        assert "Call 1, 2 s to 6.5 s" in page.inner_text("#timeline")
        assert page.locator("#timeline .call-0 .instant").count() == 2
        assert "Evidence" not in page.inner_text("#timeline")
        click(page, "#options button")
        assert "Evidence" in page.inner_text("#timeline")
        click(page, "#next")
        page.evaluate("() => { window.setTimeout = (resolve) => resolve(); }")
        click(page, "#watch")
        assert page.locator(".turn").count() == 17 and not overflows(page)


def test_a_question_is_found_by_its_id_and_a_reload_keeps_it_with_its_switches(page, tmp_path):
    others = [{"id": name, "image": "a.png", "question": f"{name}?"} for name in ("2-b", "c d")]
    with playground(write_rows(tmp_path, *others, id="3-a", question="First?")) as url:
        visit(page, url + "#3-a")
        assert page.inner_text("hgroup").split() == ["3-a", "First?"]
        page.evaluate("location.hash = 'c d'")
        page.wait_for_selector("#id:text('c d')")
        page.fill("#query", " 2-B ")
        page.press("#query", "Enter")
        page.wait_for_selector("#id:text('2-b')")
        click(page, "#gate")
        page.reload()
        page.wait_for_selector("#id:text('2-b')")
        assert page.is_checked("#gate")
        page.evaluate("location.hash = 'absent'")
        page.wait_for_selector("#error:text('absent')")


def test_an_own_question_is_asked_by_enter_and_kept_and_takes_an_options_text(page, tmp_path):
    write_rows(tmp_path)
    with playground([_own_sample(tmp_path / "a.png", QUARTER)], own_file=True) as url:
        visit(page, url)
        page.fill("#own-answer", "teal")
        page.fill("#own-question", "Which?\nA. red\nB. teal")
        assert page.is_visible("#unasked")
        page.press("#own-question", "Enter")
        page.wait_for_selector("#options button")
        page.reload()
        click(page, "#options button:has-text('teal')")
        assert reward(page, "answer") == 1


def test_the_page_says_what_is_fined_what_to_do_and_what_was_right(page, url):
    visit(page, url)
    click(page, "#gate")
    click(page, "#options button")
    assert "answer again" in page.inner_text("#hint")
    drag(page, CORNER)
    click(page, "#clear")
    assert page.is_disabled("#call")
    click(page, "#options button:has-text('falling')")
    assert re.search(r"the right answer is [A-D], rising", page.inner_text("#result"))
    assert "Which way" in page.inner_text("#result .recap")
    assert page.evaluate("document.activeElement.id") == "result"
    page.dblclick("#onward")
    page.wait_for_selector("main[aria-busy=false]")
    assert page.input_value("#index") == "2"

    click(page, "#gate")
    click(page, "#mix")
    click(page, "#tool")
    drag(page, CORNER, target=3)
    click(page, "#call")
    assert "It is fined 1.20" in page.inner_text(".turn")
    page.click("#answering summary")
    page.click("#example")
    click(page, "#raw button:text('Send')")
    assert page.is_visible(".turn.call-1")


def test_a_tall_picture_is_enlarged_and_can_still_be_cropped(page, tmp_path):
    rows = write_rows(tmp_path, question="Total?")
    Image.new("RGB", (500, 2000), "white").save(tmp_path / "a.png")
    with playground(rows, settings=QUARTER.replace(image_tokens=1024)) as url:
        visit(page, url)
        assert page.locator(".croppable").bounding_box()["width"] < 200
        page.click(".enlarge")
        assert page.locator(".croppable").bounding_box()["width"] >= 500
        drag(page, (100, 20, 900, 100))
        click(page, "#call")
        assert numbers_in_call(page) == pytest.approx([100, 20, 900, 100], abs=3)


def test_a_real_model_is_watched_and_asked_again_with_other_pixels(page, smolvlm, tmp_path):
    rows = write_rows(tmp_path, question="What colour?", answer="teal", boxes_px=[[0, 0, 99, 99]])
    settings = evaluation_settings(smolvlm, prompts="short", turn_tokens=6, cpu_bfloat16=True)
    with playground(rows, load_policy(smolvlm, settings=settings), settings) as url:
        visit(page, url)
        click(page, "#watch")
        assert page.text_content(".turn .said") != "(nothing)"
        click(page, "#swap")
        said = page.locator(".swap .said").all_text_contents()
        assert len(said) == 3 and all(text.startswith("\\boxed{") for text in said)
