import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from reframe_agents import OraclePolicy, RandomPolicy, Reply, Rollouts, evaluate
from reframe_agents.evaluation.dependence import dependence_score, forced_contexts, random_box
from reframe_env import InputError, Settings, load_dataset
from reframe_env.media.scenes import DIRECTIONS
from tests.helpers import crop


def test_the_oracle_is_perfect_and_the_random_policy_is_at_chance():
    oracle = evaluate(OraclePolicy(), "drawn:mix,rows=40", tool_gain=True, dependence=True)
    assert [oracle[key] for key in ("n", "accuracy", "call_rate", "iou", "tool_gain", "dependence")] == [
        40,
        100,
        100,
        100,
        0,
        None,
    ]
    assert oracle["conditions"]["n"] == 20
    chance = evaluate(RandomPolicy(), "drawn:mix", limit=400)
    assert (chance["n"], chance["invalid_rate"]) == (400, 0)
    assert 18 < chance["accuracy"] < 32
    assert 40 < chance["call_rate"] < 60
    assert chance == evaluate(RandomPolicy(), "drawn:mix", limit=400, batch_size=7)


class StripeReader:
    """Crops the evidence, and reads the stripes from the pixels that come back. It says A if it sees none."""

    def act(self, contexts, *, seeds):
        return [Reply(self.turn(context)) for context in contexts]

    def turn(self, context):
        if context.episode.calls_left == 2:
            return crop(*context.episode.sample.evidence.boxes[0])
        if not context.episode.attempts:
            return "\\boxed{A}"
        grey = context.pictures[-1].mean(-1)
        middle = grey[len(grey) // 2 - 32 :, grey.shape[1] // 2 - 32 :][:72, :72]
        along = [
            np.abs(np.roll(middle, (4 * x, -4 * y), (0, 1)) - middle)[4:-4, 4:-4].mean() for x, y in DIRECTIONS.values()
        ]
        return f"\\boxed{{{'ABCD'[np.argmin(along)]}}}"


def test_a_policy_that_reads_its_crop_has_tool_gain_and_dependence():
    samples = load_dataset("drawn:image,rows=40")
    share_of_a = 100 * sum(sample.answers == ("\\boxed{A}",) for sample in samples) / 40
    scores = evaluate(StripeReader(), samples, tool_gain=True, dependence=True)
    conditions = scores["conditions"]
    assert conditions["gt"] == conditions["natural"] == scores["accuracy"] > 90
    assert conditions["direct"] == conditions["blank"] == pytest.approx(share_of_a)
    assert scores["tool_gain"] == pytest.approx(scores["accuracy"] - share_of_a)
    assert conditions["random"] < 50
    assert scores["dependence"] > 85


@pytest.mark.parametrize(
    ("question_id", "size", "xywh", "grid_box", "pixel_box", "origin", "returned"),
    [
        ("7", (2000, 1500), [(900, 400, 60, 40)], (442, 260, 488, 300), (884, 390, 976, 450), (880, 148), (96, 64)),
        (
            "150",
            (2250, 1500),
            [(100, 200, 50, 80), (700, 260, 120, 60)],
            (0, 113, 444, 233),
            (0, 170, 999, 350),
            (333, 1135),
            (992, 192),
        ),
        (
            "0",
            (2000, 1500),
            [(564, 142, 155, 157)],
            (263, 68, 379, 226),
            (526, 102, 758, 339),
            (1014, 1034),
            (224, 224),
        ),
    ],
)
def test_the_three_conditions_differ_only_in_the_returned_pixels(
    tmp_path, question_id, size, xywh, grid_box, pixel_box, origin, returned
):
    Image.new("RGB", size).save(tmp_path / "a.png")
    row = {
        "id": question_id,
        "question": "?",
        "image": "a.png",
        "boxes_px": [[x, y, x + w, y + h] for x, y, w, h in xywh],
    }
    (tmp_path / "rows.jsonl").write_text(json.dumps(row))
    contexts = forced_contexts(
        Rollouts(OraclePolicy(), Settings.for_evaluation()), load_dataset(tmp_path / "rows.jsonl")[0]
    )
    true, other, blank = (context.messages[-1].views[0] for context in contexts.values())
    assert (true.pixel_box, other.pixel_box[:2]) == (pixel_box, origin)
    assert true.size == other.size == blank.size == returned
    assert (contexts["blank"].pictures[1] == 128).all()
    (texts,) = {tuple(message.text for message in context.messages) for context in contexts.values()}
    assert texts[2] == crop(*grid_box)
    assert texts[3].endswith("</tool_response>\nNo calls are left. Give your answer now.")


def test_with_no_room_elsewhere_the_random_box_is_the_least_overlapping_corner():
    assert random_box("x", (10, 10, 90, 70), (100, 100)) == (0, 40, 80, 100)


@pytest.mark.parametrize(
    ("counts", "printed"), [((185, 164, 169), 75.53), ((178, 145, 153), 69.03), ((168, 138, 147), 52.59)]
)
def test_the_papers_dependence_follows_from_its_counts(counts, printed):
    assert dependence_score(*(100 * count / 191 for count in counts)) == pytest.approx(printed, abs=0.05)


def test_a_question_without_an_answer_is_not_scored_as_wrong():
    with pytest.raises(InputError, match="has no answer"):
        evaluate(OraclePolicy(), [replace(load_dataset("drawn:image")[0], answers=())])
