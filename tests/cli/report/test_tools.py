"""Any tool's calls, as the page shows them."""

# ruff: noqa: F811
import pytest
from PIL import Image

from reframe_env import Settings, load_dataset
from reframe_env.tools.spans import extent
from tests.browser import NARROW, browser, overflows, page  # noqa: F401
from tests.cli.report.reading import show, texts
from tests.cli.report.runs import IMAGES, WRONG, log, play
from tests.deep import BRIEF, DEEP, IMAGE_TURNS
from tests.helpers import crop, select
from tests.own_tools import call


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
    assert f"{width} \u00d7 {height} pixels, as the model was given it" in page.inner_text("dialog")
    page.click("text=Fit")
    assert page.locator("dialog img").bounding_box()["width"] <= NARROW["width"]
