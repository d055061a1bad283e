import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from reframe_agents import OraclePolicy, RandomPolicy, Reply, Rollouts, evaluate
from reframe_agents.evaluation import Prediction, predict, score
from reframe_agents.evaluation.dependence import (
    CONDITIONS,
    forced_contexts,
    question_seed,
    random_box,
    random_frames,
)
from reframe_agents.evaluation.predictions import Extras
from reframe_env import InputError, Settings, load_dataset
from reframe_env.benchmarks import paper
from reframe_env.media.scenes import DIRECTIONS
from tests.helpers import IMAGES, SMALL, VIDEOS, crop, frame_number, write_video
from tests.transcripts import Saying


def test_the_oracle_is_perfect_and_the_random_policy_is_at_chance():
    oracle = evaluate(OraclePolicy(), "drawn:mix,rows=40", tool_gain=True, dependence=True)
    assert [
        oracle[key] for key in ("n", "accuracy", "call_rate", "iou", "tool_gain", "dependence")
    ] == [40, 100, 100, 100, 0, None]
    assert oracle["conditions"]["n"] == 20
    chance = evaluate(RandomPolicy(), "drawn:mix", limit=400)
    assert (chance["n"], chance["invalid_rate"]) == (400, 0)
    assert 18 < chance["accuracy"] < 32
    assert 40 < chance["call_rate"] < 60
    assert chance == evaluate(RandomPolicy(), "drawn:mix", limit=400, batch_size=7)


class StripeReader:
    """Crops the evidence, and reads the stripes in what comes back. It says A if it sees none."""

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
            np.abs(np.roll(middle, (4 * x, -4 * y), (0, 1)) - middle)[4:-4, 4:-4].mean()
            for x, y in DIRECTIONS.values()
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
        (
            "7",
            (2000, 1500),
            [(900, 400, 60, 40)],
            (442, 260, 488, 300),
            (884, 390, 976, 450),
            (880, 148),
            (96, 64),
        ),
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
        Rollouts(OraclePolicy(), Settings.for_evaluation()),
        load_dataset(tmp_path / "rows.jsonl")[0],
    )
    true, other, blank = (context.messages[-1].views[0] for context in contexts.values())
    assert (true.pixel_box, other.pixel_box[:2]) == (pixel_box, origin)
    assert true.size == other.size == blank.size == returned
    assert (contexts["blank"].pictures[1] == 128).all()
    (texts,) = {
        tuple(message.text for message in context.messages) for context in contexts.values()
    }
    assert texts[2] == crop(*grid_box)
    assert texts[3].endswith("</tool_response>\nNo calls are left. Give your answer now.")


def test_with_no_room_elsewhere_the_random_box_is_the_least_overlapping_corner():
    assert random_box("x", (10, 10, 90, 70), (100, 100)) == (0, 40, 80, 100)


@pytest.mark.parametrize(
    ("model", "counts", "from_counts"),
    [
        ("Reframe", (185, 164, 169), 75.51),
        ("Image-RL", (178, 145, 153), 69.05),
        ("Image-RL (GRPO)", (168, 138, 147), 52.58),
        ("Pixel-Reasoner", (158, 146, 150), 23.26),
        ("Thyme", (166, 151, 155), 34.21),
        ("DeepEyes", (162, 155, 155), 19.44),
        ("DeepEyesV2", (164, 139, 150), 41.94),
    ],
)
def test_the_papers_dependence_follows_from_its_counts(model, counts, from_counts):
    printed = paper.DEPENDENCE[model]
    right = dict(zip(CONDITIONS, counts, strict=True))
    predictions = []
    for n in range(191):
        grades = {"tools": 0, "no_tools": 0} | {name: n < count for name, count in right.items()}
        said = dict.fromkeys(grades, ("", ""))
        predictions.append(Prediction("eval", n, said=said, grades=grades))
    scores = score(predictions, extras=Extras(dependence=True), intervals=True)
    assert scores["dependence"] == pytest.approx(from_counts, abs=0.005)
    assert [round(scores["conditions"][name], 2) for name in CONDITIONS] == [
        printed[name] for name in CONDITIONS
    ]
    # The paper works it out from its rounded percentages.
    assert scores["dependence"] == pytest.approx(printed["dependence"], abs=0.05)
    low, high = scores["intervals"]["dependence"]
    assert low + 5 < from_counts < high - 5  # it rests on a few dozen questions
    assert scores["contrasts"]["gt-blank"] == pytest.approx(100 * (counts[0] - counts[2]) / 191)


def test_the_random_boxs_seed_is_the_papers():
    assert question_seed("7") == 2471644320022577091


@pytest.mark.parametrize(
    ("reply", "accuracy"),
    [
        *(
            (f"\\boxed{{{form}}}", 100)
            for form in ("b", "B.", "(B)", "[B]", "B. x", "B) x", "B: x", "(B) x", "\\text{B}")
        ),
        ("\\boxed{option B}", 100),
        ("\\boxed{choice B}", 100),
        ("\\boxed{A} or rather \\boxed{B}, I think", 100),
        ("<answer>B</answer>", 100),
        ("\\boxed{B}" + crop(0, 0, 10, 10), 100),
        ("\\boxed{B x}", 0),
        ("B", 0),
    ],
)
def test_the_study_is_graded_by_the_rows_grader_and_runs_no_further_call(reply, accuracy):
    policy = Saying(lambda context: reply)
    scores = evaluate(
        policy,
        [replace(IMAGES[0], answers=("\\boxed{B}",), grader="paper")],
        settings=SMALL,
        dependence=True,
    )
    assert [scores["conditions"][name] for name in CONDITIONS] == [accuracy] * 3


class FrameReader:
    """Says whether the last pictures that it was shown hold frame 30, by their pixels."""

    def act(self, contexts, *, seeds):
        returned = [context.pictures[len(context.episode.originals) :] for context in contexts]
        return [
            Reply("\\boxed{yes}" if 30 in map(frame_number, pictures) else "\\boxed{no}")
            for pictures in returned
        ]


def test_the_study_on_video_swaps_the_true_frames_for_as_many_others_and_for_grey(tmp_path):
    write_video(tmp_path / "a.mp4", 64)
    row = {"question": "?", "answer": "yes", "video": "a.mp4", "spans_s": [[29 / 25, 31 / 25]]}
    rows = [
        row,
        row,
        row | {"spans_s": [[0, 2]]},
        row | {"spans_s": None},
    ]  # the last two: too much, and no evidence
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    samples = load_dataset(tmp_path / "rows.jsonl")
    first, second = (
        forced_contexts(Rollouts(FrameReader(), Settings()), sample) for sample in samples[:2]
    )
    true, other, again = (
        list(map(frame_number, c.pictures[64:]))
        for c in (first["gt"], first["random"], second["random"])
    )
    assert true == [28, 29, 30, 31, 32]
    assert other == sorted(set(other) - set(true)) != again and len(other) == 5
    assert [(picture == 128).all() for picture in first["blank"].pictures] == [False] * 64 + [
        True
    ] * 5
    assert (
        len(
            {
                tuple((m.text, *(v.size for v in m.views)) for m in c.messages)
                for c in first.values()
            }
        )
        == 1
    )

    scores = evaluate(FrameReader(), samples, dependence=True)
    assert scores["video_conditions"] == {
        "n": 2,
        "direct": 0,
        "natural": 0,
        "gt": 100,
        "random": 0,
        "blank": 0,
    }
    assert (scores["video_dependence"], scores["dependence"], scores["conditions"]["n"]) == (
        100,
        None,
        0,
    )


def test_a_repeat_of_a_true_frame_is_the_last_choice_for_another():
    a, b, c = VIDEOS[0].sources[:3]
    for name in "abcdefgh":
        sample = replace(VIDEOS[0], id=name, sources=(a, a, a, b, a, c))
        assert random_frames(sample, [1, 2]) == [4, 6]
        assert len(set(random_frames(sample, [1, 2, 4]))) == 3


def test_intervals_are_added_on_request_and_change_no_score():
    plain, ranged = (
        evaluate(RandomPolicy(), "drawn:mix,rows=200", tool_gain=True, intervals=on)
        for on in (False, True)
    )
    ranges = ranged.pop("intervals")
    assert plain == ranged
    assert ranges.keys() == {key for key, value in plain.items() if isinstance(value, float)}
    assert ranges.pop("invalid_rate") == pytest.approx([0, 1.83], abs=0.01)
    assert all(low <= plain[key] <= high and low < high for key, (low, high) in ranges.items())
    error = 1.96 * (plain["accuracy"] * (100 - plain["accuracy"]) / 200) ** 0.5
    assert ranges["accuracy"] == pytest.approx(
        [plain["accuracy"] - error, plain["accuracy"] + error], abs=0.6
    )


def test_predictions_made_apart_give_the_same_scores():
    samples = load_dataset("drawn:mix,rows=30")
    rollouts = Rollouts(RandomPolicy(), Settings())
    odd = predict(rollouts, samples, range(1, 30, 2))
    even = predict(rollouts, samples, range(0, 30, 2))
    whole = evaluate(RandomPolicy(), samples, settings=Settings())
    del whole["version"]
    assert score(odd + even) == whole


def test_the_overlap_is_a_mean_over_a_rows_boxes_even_where_the_reward_is_their_sum():
    boxes = [[10, 10, 30, 30], [100, 100, 120, 120], [200, 200, 220, 220]]
    rows = [
        {"question": "?", "answer": "x", "image": Image.new("RGB", (500, 500)), "boxes_px": boxes}
    ]
    played = []
    assert evaluate(OraclePolicy(), rows, on_batch=played.extend)["iou"] == pytest.approx(100)
    assert played[0].outcome.iou == pytest.approx(3)
    one_box = Saying(
        lambda context: "\\boxed{x}" if context.episode.attempts else crop(10, 10, 70, 70)
    )
    assert evaluate(one_box, rows)["iou"] == pytest.approx(100 / 3)


def test_visual_tokens_count_the_original_and_what_came_back(tmp_path):
    Image.new("RGB", (640, 320)).save(tmp_path / "a.png")
    (tmp_path / "rows.jsonl").write_text(
        json.dumps({"question": "?", "answer": "x", "image": "a.png"})
    )
    policy = Saying(
        lambda context: "\\boxed{x}" if context.episode.attempts else crop(0, 0, 500, 500)
    )
    assert evaluate(policy, tmp_path / "rows.jsonl")["visual_tokens"] == 20 * 10 + 10 * 5


def test_a_models_own_count_of_visual_tokens_has_two_frames_as_one(qwen35):
    policy = Saying(lambda context: "\\boxed{A}")
    apart = evaluate(policy, VIDEOS, settings=SMALL, limit=1)["visual_tokens"]
    policy.chat = qwen35.chat
    assert evaluate(policy, VIDEOS, settings=SMALL, limit=1)["visual_tokens"] == apart / 2


def test_a_question_without_an_answer_is_not_scored_as_wrong():
    with pytest.raises(InputError, match="has no answer"):
        evaluate(OraclePolicy(), [replace(load_dataset("drawn:image")[0], answers=())])
