import hashlib
from collections import Counter
from itertools import combinations

import pytest

from reframe_env import load_dataset
from reframe_env.datasets.drawn import LETTERS
from reframe_env.media.scenes import draw, scene
from reframe_env.rules.geometry import box_iou, to_grid


@pytest.mark.parametrize(
    ("name", "digest"),
    [
        ("tiny/image/test-0-0", "80295998836a"),
        ("full/image/train-3-7", "49e5f680017d"),
        ("tiny/video/test-0-1", "8d0d54cf23a5"),
        ("full/video/train-0-5", "ba5e1b5815da"),
        ("tiny/crowded/test-0-0", "833d2ac1c228"),
    ],
)
def test_a_name_keeps_its_scene(name, digest):
    """Stored trajectories hold only the name."""
    assert hashlib.sha256(repr(scene(name)).encode()).hexdigest()[:12] == digest


@pytest.mark.parametrize(("size", "side"), [("tiny", 128), ("full", 1024)])
def test_a_crowded_question_has_one_answer_and_its_evidence_holds_it(size, side):
    samples = load_dataset(f"drawn:crowded,size={size},rows=200")
    for sample in samples:
        tiles = scene(sample.id).tiles
        (asked,) = (tile for tile in tiles if f" {tile.colour} tile" in sample.question)
        assert sample.answers == (f"\\boxed{{{LETTERS[asked.direction]}}}",)
        assert len(tiles) == 10
        assert not any(box_iou(a.box_px, b.box_px) for a, b in combinations(tiles, 2))
        (left, top, right, bottom) = sample.evidence.boxes[0]
        (x1, y1, x2, y2) = to_grid(asked.box_px, (side, side))
        assert left <= x1 < x2 <= right
        assert top <= y1 < y2 <= bottom
        assert (sample.modality, sample.evidence.applicability) == ("image", "beneficial")
    assert min(Counter(sample.answers for sample in samples).values()) > 30
    assert draw(samples[0].id, None).size == (side, side)
