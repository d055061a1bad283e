import pytest
from hypothesis import given
from hypothesis import strategies as st

from reframe_env import InputError, Settings, Source, strategies
from reframe_env.rules.sample import box_evidence
from reframe_env.rules.windows import central_window, windows

PAGE = [Source("grey", "page", (1000, 2000))]
BANDS = Settings().replace(min_box=(1000, 200), box_step=50, beneficial_coverage=0.5)
SIDES = st.tuples(st.integers(0, 1000), st.integers(0, 1000))


@given(box=strategies.boxes(), least=SIDES, step=st.sampled_from([20, 50, 125, 1000]))
def test_every_window_holds_the_box_is_large_enough_and_lies_on_the_grid(box, least, step):
    found = windows(box, least, step)
    assert central_window(box, least, step) in found
    for x1, y1, x2, y2 in found:
        assert 0 <= x1 <= box[0] < box[2] <= x2 <= 1000
        assert 0 <= y1 <= box[1] < box[3] <= y2 <= 1000
        assert x2 - x1 >= least[0]
        assert y2 - y1 >= least[1]
        assert not any(edge % step for edge in (x1, y1, x2, y2))


@given(box=strategies.boxes())
def test_with_no_least_size_a_box_is_its_own_window(box):
    assert windows(box, (0, 0), 1) == [tuple(box)]


@pytest.mark.parametrize(
    ("top_px", "band"),
    [(980, (0, 400, 1000, 600)), (0, (0, 0, 1000, 200)), (1960, (0, 800, 1000, 1000))],
)
def test_a_line_becomes_a_band_around_it_that_stays_on_the_page(top_px, band):
    evidence = box_evidence([(100, top_px, 300, top_px + 40)], [1], PAGE, BANDS)
    assert evidence.boxes == (band,)
    assert evidence.original_boxes == ((100, top_px // 2, 300, top_px // 2 + 20),)


def test_lines_close_together_share_a_band_and_a_far_one_has_its_own():
    lines = [(100, 960, 300, 1000), (100, 100, 300, 140), (500, 1000, 700, 1040)]
    evidence = box_evidence(lines, [1, 1, 1], PAGE, BANDS)
    assert evidence.boxes == ((0, 0, 1000, 200), (0, 400, 1000, 600))
    assert evidence.original_boxes == ((100, 50, 300, 70), (100, 480, 700, 520))
    assert evidence.box_images == (1, 1)


@pytest.mark.parametrize(
    ("changes", "advice"),
    [({"box_step": 30}, "does not divide"), ({"min_box": (1000, 600)}, "raise max_crop_area")],
)
def test_windows_that_cannot_be_cropped_are_refused(changes, advice):
    with pytest.raises(InputError, match=advice):
        Settings().replace(**changes)
