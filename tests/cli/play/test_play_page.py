"""The playground's page, in Chromium, with real drags, touches and clicks."""

# ruff: noqa: F811
import re

import pytest

from examples.custom_policy import StripeReader
from reframe_cli.play import _own_sample
from tests.browser import NARROW, browser, overflows, page  # noqa: F401
from tests.cli.play.playground import QUARTER, Says, playground, write_rows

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
        click(page, "#watch")
        assert reward(page, "answer") == 1
        click(page, "#swap")
        assert page.inner_text(".swap.gt .verdict") != page.inner_text(".swap.blank .verdict")
        assert "Its answer changes" in page.inner_text("#swaps")
        click(page, "#restart")
        assert page.is_visible("#options") and not page.locator(".turn, .swap").count()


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
        click(page, "#raw button")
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
