"""The official metrics, on small worked examples."""

import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reframe_env.benchmarks import (
    BENCHMARKS,
    SUITES,
    Question,
    load_benchmark,
    paper,
    rules,
    suite_means,
)
from reframe_env.benchmarks.metrics import group_score
from reframe_env.benchmarks.visuals import Images, end_to_end, interior
from reframe_env.rules.answers import extract_answer
from tests.env.benchmarks.files import put

TRACK = [[4, 100, 100, 300, 300], [5, 156.25, 111.1, 343.75, 305.6]]


def tally(name, scores_by_category):
    pairs = [
        (category, score) for category, scores in scores_by_category.items() for score in scores
    ]
    questions = [
        Question(str(n), "", "", Images(""), category, str(n))
        for n, (category, _) in enumerate(pairs)
    ]
    return BENCHMARKS[name].metric.tally(questions, [score for _, score in pairs])


@pytest.mark.parametrize(
    ("name", "counts", "printed"),
    [
        ("vstar", [(105, 115), (70, 76)], "91.62"),
        ("hr-bench-4k", [(170, 200), (168, 200), (171, 200), (169, 200)], "84.75"),
        ("hr-bench-8k", [(665, 800)], "83.13"),
        ("visualprobe", [(90, 141), (120, 268), (30, 106)], "46.60"),
        ("zoombench", [(400, 621), (106, 224)], "59.88"),
        ("mme-realworld", [(15, 20), (2, 5)], "68.00"),
        ("perceptionbench", [(1082, 3000)], "36.07"),
        ("video-mme", [(710, 900), (610, 900), (545, 900)], "69.07"),
        ("mvbench", [(2626, 3800)], "69.11"),
        (
            "mlvu",
            [(426, 539), (302, 355), (241, 352), (94, 206), (203, 259), (141, 200), (219, 263)],
            "72.91",
        ),
        ("mme-videoocr", [(1273, 1950)], "65.28"),
    ],
)
def test_counts_give_the_published_figure(name, counts, printed):
    scores = {
        str(n): [1] * right + [0] * (total - right) for n, (right, total) in enumerate(counts)
    }
    assert paper.rounded(tally(name, scores).score()) == printed


def test_the_two_samplers():
    assert interior(0, 649, 64) == list(range(10, 650, 10))
    frames = end_to_end(0, 649, 64)
    assert (frames[:2], frames[-1], len(frames)) == ([0, 10], 649, 64)
    assert end_to_end(0, 5, 3) == [0, 2, 5]  # a tie goes to the even frame


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("relevance", {"0000": 0, "0001": 6.25, "0101": 25, "1011": 56.25, "1111": 100}),
        ("logic [1,2,3,4]", {"0111": 0, "1011": 6.25, "1101": 25, "1110": 56.25, "1111": 100}),
        (
            "logic [1,[2,3],4]",
            {"0111": 0, "1001": 100 / 12, "1011": 400 / 12, "1101": 400 / 12, "1110": 700 / 12},
        ),
        (
            "logic [[1,2],3,4]",
            {"0011": 0, "0111": 10, "1011": 10, "1101": 20, "1110": 50, "1111": 100},
        ),
    ],
)
def test_video_mme_v2_group_scores(kind, expected):
    assert {
        marks: 100 * group_score(kind, [mark == "1" for mark in marks]) for marks in expected
    } == pytest.approx(expected)


def test_video_mme_v2_is_far_below_plain_accuracy(load):
    found = load("video-mme-v2").tally(list(map(int, "1011" + "1101" + "1011" + "0111")))
    assert (paper.rounded(found.score()), found.breakdown["plain accuracy"]) == ("31.15", 75)


@pytest.mark.parametrize(
    ("text", "letter"),
    [
        *(
            (text, "C")
            for text in (
                "C",
                "c",
                "(C)",
                "C. A red light.",
                "C red",
                "\\text{C}",
                "**C**",
                "Answer: C",
            )
        ),
        ("A dog is seen, so the answer is C.", "C"),
        ("Option A is across the room. The answer is C.", "C"),
        ("The answer is A. No, wait: the answer is **C**.", "C"),
        ("A. lamp is far. B. door is near. The correct option is (B).", "B"),
        ("Option A is wrong. Option C is correct.", "C"),
        ("B. Option A is across the room.", "B"),
        ("So the answer is d.", "D"),
        ("C. The answer is a red light.", "C"),
        ("The answer is A because it is nearest.", "A"),
        ("A dog runs past, as in D", "D"),
        ("It is not A but B", "B"),
        ("A lamp", "A"),
        ("A is right of the bed, so I choose option b", "B"),
        ("The answer is a lamp", ""),
        ("Because it rains", ""),
        ("It is not shown", ""),
        ("", ""),
    ],
)
def test_the_letter_is_the_one_that_a_reply_settles_on(text, letter):
    assert rules.read_letter(text) == letter


def test_only_a_benchmarks_own_rule_reads_an_unboxed_reply_and_never_its_thinking(load):
    ruled = load("video-mme-v2").questions[0]
    strict = load("zoombench").questions[0]
    replies = ["H", "<think>A</think>H", "A?</think>H", "<think>H", "<think>H</think>"]
    assert [ruled.score("", reply) for reply in replies] == [1, 1, 1, 0, 0]
    assert (ruled.score("A", "H"), strict.score("", "B"), strict.score("B")) == (0, 0, 1)


@pytest.mark.parametrize(
    "name", ["vstar", "hr-bench-4k", "hr-bench-8k", "mme-realworld", "video-mme", "mvbench", "mlvu"]
)
def test_a_multiple_choice_benchmark_reads_the_letter_as_its_own_script_does(name, load):
    for question in load(name).questions:
        letter = extract_answer(question.answer)
        boxes = [f"\\textbf{{{letter}}}", f"Answer: {letter}", f"option {letter.lower()}", "H"]
        assert [question.score(box) for box in boxes] == [1, 1, 1, 0]
        assert question.score("", f"The best answer is ({letter}).") == 1


@pytest.mark.parametrize(
    ("name", "place", "answer"), [("vsi-bench", 0, "5"), ("v-star", 6, "[4, 10]")]
)
def test_the_numbers_of_a_call_in_the_last_turn_are_not_an_answer(name, place, answer, load):
    question = load(name).questions[place]
    call = (
        f"<tool_call>\n<function=select>\n<parameter=target_frames>\n{answer}\n</parameter>\n"
        "</function>\n"
    )
    replies = [
        answer,
        call,
        f"{call}</tool_call>",
        f"<code>print({answer})</code>",
        f"{call}</tool_call>{answer}",
    ]
    assert [question.score("", reply) for reply in replies] == [1, 0, 0, 0, 1]


@pytest.mark.parametrize(
    ("answer", "text", "score"),
    [
        ("Alder;Brook End", "brook end, ALDER", 1),
        ("Alder; Brook End", "Brook End/Alder", 1),
        ("Alder;Brook End", "brook-end, ALDER", 0),
        ("3.5", "35", 0),
        ("Tom\u2019s", "TOM'S", 1),
        ("50% off", "\\text{50\\% off}", 1),
        ("cat", "\\text{dog}", 0),
        ("ex", "\\text{dog}", 0),
        ("Alder;Brook End", "Alder", 0),
        ("12", "3.125", 1),
        ("\u5317\u4eac", "\u5728\u5317\u4eac\u3002", 1),
        ("\u5317\u4eac", "\u4e0a\u6d77", 0),
        ("+", "minus", 0),
        ("Alder;", "", 0),
    ],
)
def test_containment(answer, text, score):
    assert rules.contains_parts(answer, text) == score


def test_two_tasks_of_videoocr_want_the_very_answer(tmp_path):
    tasks = ["trajectory_recognition", "scrambled_recognition", "designated_recognition"]
    row = {"video_index": "1", "task_type": "t", "question": "?", "answer": "CAT"}
    row["eval_method"] = "containment_match"
    put(tmp_path / "dataset.json", [row | {"index": task, "task": task} for task in tasks])
    questions = load_benchmark("mme-videoocr", tmp_path).questions
    replies = ["CAT", "\\text{CAT}", "CATS", "cat"]
    scores = [[question.score(reply) for reply in replies] for question in questions]
    assert scores == [[1, 1, 0, 0], [1, 1, 0, 0], [1, 1, 1, 1]]


@pytest.mark.parametrize(
    ("text", "target", "score"),
    [
        ("50", 62, 0.7),
        ("4", 5, 0.6),
        ("11", 20, 0.1),
        ("about 1,200 or 5", 1200, 1),
        ("far", 2, 0),
        ("1e999", 2, 0),
    ],
)
def test_relative_accuracy_has_the_benchmarks_own_edges(text, target, score):
    assert rules.relative_accuracy(target, text) == pytest.approx(score)


def test_vsi_bench_merges_its_three_directions():
    scores = {
        f"object_rel_direction_{grade}": [mean]
        for grade, mean in {"easy": 0.6, "medium": 0.5, "hard": 0.4}.items()
    }
    scores["object_rel_direction_easy"] *= 5
    found = tally(
        "vsi-bench",
        scores | {str(n): [mean] for n, mean in enumerate([0.7, 0.4, 0.7, 0.6, 0.6, 0.6, 0.3])},
    )
    assert (found.score(), found.breakdown["object_rel_direction"]) == pytest.approx((55, 50))


@pytest.mark.parametrize(
    ("text", "score"),
    [
        *(("[6, 12]", 0.5), ("It is (6, 12).", 0.5), ("4,10", 1)),
        *(("4-10", 1), ("from 4.0s to 10.0s", 1), ("\\left[4,\\ 10\\right]", 1)),
        *(("[4 s, 10 s]", 1), ("In clip 2: [4, 10]", 1), ("\\text{4 to 10}", 1)),
        *(
            (text, 0)
            for text in (
                "[10, 4]",
                "[11, 12]",
                "[4, 10, 11]",
                "[[4, 10], [0, 1]]",
                "soon",
                "[4, 1e999]",
            )
        ),
    ],
)
def test_when(text, score):
    assert rules.span_iou([4, 10], text) == score


@pytest.mark.parametrize(
    ("text", "score"),
    [
        ("[[4, 200, 100, 400, 300]]", 1 / 6),
        ("\\left[[4,\\ 100,\\ 100,\\ 300,\\ 300]\\right]", 1 / 2),
        ('{"4": [100, 100, 300, 300]}', 1 / 2),
        ("[[4, [100, 100, 300, 300]]]", 1 / 2),
        ("[[4, 0, 0, 9, 9], [4.0, 100, 100, 300, 300], [7, 0, 0, 9, 9]]", 1 / 2),
        (
            (
                "[[4.5, 100, 100, 300, 300], [4, 300, 100, 100, 300], [4, 100, 100, 300, 1001], "
                "[100, 100, 300, 300]]"
            ),
            0,
        ),
    ],
)
def test_where(text, score):
    assert rules.track_iou(TRACK, text) == pytest.approx(score)


def test_v_star_averages_its_two_chains():
    found = tally(
        "v-star",
        {"what": [0.6], "when_1": [0.3], "where_1": [0.15], "when_2": [0.24], "where_2": [0.06]},
    )
    assert (found.score(), found.breakdown["AM_1"], found.breakdown["AM_2"]) == pytest.approx(
        (32.5, 35, 30)
    )
    assert found.breakdown["mLGM"] == pytest.approx(44.8, abs=0.05)


@given(
    st.lists(
        st.sampled_from([*"[](),.-e \n;AHc49", "1e999", "\\text{", "}", "\u0663", "\u00b2"])
    ).map("".join)
)
def test_any_text_scores_from_0_to_1(text):
    scores = [
        rules.same_letter("A", text),
        rules.contains_parts("4;A", text),
        rules.relative_accuracy(4, text),
    ]
    assert all(
        0 <= score <= 1
        for score in [*scores, rules.span_iou([4, 9], text), rules.track_iou(TRACK, text)]
    )


@pytest.mark.parametrize("name", ["hr-bench-4k", "video-mme-v2", "mlvu", "vsi-bench", "v-star"])
def test_a_resample_of_rows_is_the_metric_of_the_questions_drawn(name, load, downloads):
    benchmark = load(name)
    replies = downloads[1][name][0]
    scores = {
        q.id: q.score(extract_answer(replies[q.id]), replies[q.id]) for q in benchmark.questions
    }
    whole = benchmark.tally(list(scores.values()))
    for units in itertools.combinations_with_replacement(whole.rows, 3):
        drawn = [
            q for unit in Counter(units).elements() for q in benchmark.questions if q.unit == unit
        ]
        # Two copies side by side would read as one group.
        if len(set(units)) < 3 and name == "video-mme-v2":
            continue
        # A resample keeps the weights of the whole.
        if name == "vsi-bench" and len(set(units)) == 1:
            continue
        expected = benchmark.metric.tally(drawn, [scores[q.id] for q in drawn]).score()
        assert whole.formula(
            np.mean([whole.rows[unit] for unit in units], axis=0)
        ) == pytest.approx(expected)


def test_an_unanswered_question_takes_its_group_out_and_lowers_nothing(load):
    benchmark = load("video-mme-v2")
    found = benchmark.tally([None, 0, 0, 0] + [1] * 12)
    assert (found.score(), found.n, list(found.rows)) == (100, 12, ["002", "003", "004"])
    assert benchmark.tally([None] * 16).score() is None


@pytest.mark.parametrize("name", ["hr-bench-4k", "video-mme", "mlvu", "vsi-bench"])
def test_a_run_that_stopped_early_scores_as_that_limit_does_though_its_questions_share_a_video(
    name, load
):
    benchmark = load(name)
    scores = [1, 0]
    stopped = benchmark.tally(scores + [None] * (len(benchmark) - 2))
    limited = benchmark.first(2).tally(scores)
    assert (stopped.n, stopped.score()) == (limited.n, limited.score()) == (2, 50)


def test_a_suite_has_an_average_only_when_it_is_whole():
    scores = dict(zip(SUITES["video"], [10, 20, 30, 40, 50, 60, 140], strict=True))
    assert suite_means(scores | {"vstar": 90}) == {"video": 50}
