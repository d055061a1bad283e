from itertools import permutations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reframe_env import CropImage, Evidence, ReframeEnv, Sample, Source
from reframe_env.tools.crop import best_matching


@given(st.integers(1, 4), st.integers(1, 4), st.randoms(use_true_random=False))
def test_the_matching_is_the_best_of_all(rows, columns, rng):
    worth = [[rng.choice([0.0, rng.random()]) for _ in range(columns)] for _ in range(rows)]
    sums = (
        sum(worth[row][column] for row, column in enumerate(order[:rows]) if column < columns)
        for order in permutations(range(max(rows, columns)))
    )
    assert best_matching(worth) == pytest.approx(max(sums))


def test_forty_eight_crops_are_matched_to_thirty_boxes_and_each_mistake_is_fined():
    boxes = [(10 * n, 0, 10 * n + 300, 300) for n in range(48)]
    evidence = Evidence("crop", "beneficial", tuple(boxes[:30]))
    sample = Sample("q", "?", ("A",), (Source("grey", "", (1000, 1000)),), evidence=evidence)
    env = ReframeEnv([sample], max_calls=18, pictures="views", average_instances=True)
    env.reset()
    for first in (*range(0, 48, 3), 0):
        env.step(CropImage(1, bboxes_2d=boxes[first : first + 3]))
    env.step(CropImage(999, boxes[0]))
    terms = env.step("\\boxed{A}")[4]["reward"]
    assert terms["observation"] == pytest.approx(0.4 * (3 + 27 * 0.85) / 48)
    assert terms["penalty"] == pytest.approx(-2 * 1.4)
