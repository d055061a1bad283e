"""What each benchmark's files become."""

import csv
import json
import pickle
from collections import Counter

import pytest

from reframe_env import InputError
from reframe_env.benchmarks import SUITES, benchmark_settings, load_benchmark
from reframe_env.media.renderer import PillowRenderer
from reframe_env.rules.answers import extract_answer
from reframe_env.rules.view import view_of
from tests.env.benchmarks.downloads import write
from tests.env.benchmarks.files import COLOURS, clip, picture, put
from tests.env.benchmarks.image_downloads import hr_bench_rows
from tests.helpers import frame_number


def samples(benchmark):
    return {sample.id: sample for sample in benchmark}


def pixels(source, settings):
    return PillowRenderer(settings).render([view_of(source, 4, settings)])[0]


def gold_scores(benchmark):
    return [q.score(extract_answer(q.answer) or q.answer) for q in benchmark.questions]


@pytest.mark.parametrize("name", SUITES["all"])
def test_a_sample_agrees_with_its_question_even_in_another_process(name, load, downloads):
    benchmark = load(name, video_frames=4)
    assert {question.id for question in benchmark.questions} == set(downloads[1][name][0])
    assert benchmark.check()["missing_media"] == 0
    opened = list(benchmark)
    assert [(s.id, s.question, s.answers, s.modality) for s in opened] == [
        (q.id, q.text, (q.answer,), benchmark.modality) for q in benchmark.questions
    ]
    assert list(reversed(pickle.loads(pickle.dumps(benchmark)))) == opened[::-1]


def test_vstar_takes_options_from_its_table_and_boxes_from_beside_the_picture(load):
    found = samples(load("vstar"))
    assert found["150"].question == "What of kite 150?\n(A) left\n(B) right"
    assert found["150"].answers == ("\\boxed{B}",)
    assert {name: sample.evidence.focus_box for name, sample in found.items()} == {
        "0": (263, 68, 379, 226),
        "7": (442, 260, 488, 300),
        "150": (0, 113, 444, 233),
    }


def test_vstar_without_usable_boxes_is_still_scored_and_says_so(tmp_path):
    write("vstar", tmp_path)
    (tmp_path / "vstar/direct_attributes/sa_0.json").unlink()
    put(
        tmp_path / "vstar/direct_attributes/sa_7.json",
        {"question": "Another?", "bbox": [[1, 1, 9, 9]]},
    )
    benchmark = load_benchmark("vstar", tmp_path)
    assert [sample.evidence.focus_box is None for sample in benchmark] == [True, True, False]
    assert "in 2 question(s), no boxes" in benchmark.notices[1]


def test_hr_bench_keeps_its_arrangements_and_resamples_them_together(load):
    benchmark = load("hr-bench-4k")
    assert benchmark[1].question == "What is on door 0?\nA. 31\nB. 18\nC. None\nD. NA"
    assert [sample.sources[0].size[0] for sample in benchmark] == [96] * 4 + [128] * 4
    assert list(benchmark.tally([1, 0, 0, 0, 1, 1, 1, 0]).rows.values()) == [(1, 4), (3, 4)]


@pytest.mark.parametrize("order", ["by question", "by arrangement"])
def test_hr_bench_resamples_one_wording_apart_on_different_pictures(tmp_path, order):
    rows = hr_bench_rows()[:4]
    copies = [(picture_number, row) for picture_number in range(3) for row in rows]
    if order == "by arrangement":
        copies.sort(key=lambda copy: copy[1]["cycle_category"])
    put(tmp_path / "hr_bench_4k.parquet", [row | {"index": n} for n, (_, row) in enumerate(copies)])
    units = [question.unit for question in load_benchmark("hr-bench-4k", tmp_path).questions]
    assert len(set(units)) == 3
    assert len({(number, unit) for (number, _), unit in zip(copies, units, strict=True)}) == 3


def test_v_star_reads_the_same_with_each_box_under_its_second_and_frame(load, downloads, tmp_path):
    items = json.loads((downloads[0] / "v-star/V_STaR_test.json").read_text())
    for item in items:
        item["bboxes"] = [{f"{box.pop('timestamp')}_99": box} for box in item["bboxes"]]
    put(tmp_path / "V_STaR_test.json", items)
    nested = load_benchmark("v-star", tmp_path).questions
    assert [(q.text, q.answer) for q in nested] == [
        (q.text, q.answer) for q in load("v-star").questions
    ]


def test_the_ten_benchmarks_that_the_paper_asks_to_reason_end_with_that_request(load, tmp_path):
    path = tmp_path / "mine.yaml"
    path.write_text("benchmark_ending: Think.\nplain_benchmark_ending: Be brief.")
    asked = {
        name: load(name, prompts=str(path), video_frames=2)[0].question for name in SUITES["all"]
    }
    endings = {name: question.rpartition("\n")[2] for name, question in asked.items()}
    assert Counter(endings.values()) == {"Think.": 10, "Be brief.": 4}
    plain = {name for name in endings if endings[name] == "Be brief."}
    assert plain == {"visualprobe", "zoombench", "mlvu", "v-star"}
    assert "step by step" in load("vstar", prompts=benchmark_settings({}, {}).prompts)[0].question


def test_benchmark_settings_yield_to_a_models_own_but_always_leave_room_for_eight_pictures():
    default = benchmark_settings({}, {})
    assert (default.frame_sizing, default.prompts, default.true_times) == ("paper", "paper", False)
    trained = benchmark_settings({"prompts": "short", "context_tokens": 32768}, {})
    assert (trained.frame_sizing, trained.prompts) == ("fit", "short")
    for settings in (default, trained):
        assert settings.context_tokens > 8 * settings.image_tokens + 2 * settings.turn_tokens
    assert benchmark_settings({}, {"context_tokens": 100}).context_tokens == 100
    assert benchmark_settings({}, {"dialect": "thyme"}).prompts == "default"


def test_hr_bench_reads_the_same_from_its_tsv(load, tmp_path, settings):
    rows = hr_bench_rows()
    # the index of a row that holds the picture
    rows[2]["image"] = "0"
    rows[5]["image"] = "7"
    rows[7]["image"] += " " * 200_000  # past the csv module's own limit
    rows[4]["category"] = 'cross\t"two"\nlines'
    with (tmp_path / "hr_bench_4k.tsv").open("w", newline="") as file:
        table = csv.DictWriter(file, list(rows[0]), delimiter="\t")
        table.writeheader()
        table.writerows(rows)
    assert list(load_benchmark("hr-bench-4k", tmp_path, settings)) == list(load("hr-bench-4k"))


def test_visualprobe_pools_three_downloads_and_one_alone_also_loads(load, downloads):
    benchmark = load("visualprobe")
    assert Counter(q.category for q in benchmark.questions) == {"easy": 1, "medium": 3, "hard": 1}
    assert benchmark[0].question == "What is on the awning?"
    assert load_benchmark("visualprobe", downloads[0] / "visualprobe/VisualProbe_Hard")[
        0
    ].answers == ("$5",)


def test_zoombench_shows_the_whole_picture_on_white_with_its_box_as_evidence(load, settings):
    benchmark = load("zoombench")
    assert [[source.size for source in sample.sources] for sample in benchmark] == [
        [(200, 100)]
    ] * 4
    assert benchmark[0].evidence.original_boxes == ((200, 200, 300, 400),)
    assert pixels(benchmark[1].sources[0], settings).min() == 255


def test_zoombench_takes_its_other_column_names_and_survives_bad_boxes(tmp_path, settings):
    row = {"prompt": "How many?", "answer": "3", "image": {"bytes": picture()}}
    boxes = [[1.0, 2.0], [500.0, 1.0, 600.0, 9.0], [80.0, 10.0, 120.0, 20.0]]
    put(
        tmp_path / "data/test.parquet",
        [row | {"id": number, "bbox": box} for number, box in enumerate(boxes)],
    )
    benchmark = load_benchmark("zoombench", tmp_path, settings)
    assert [(s.id, s.answers, bool(s.evidence.boxes)) for s in benchmark] == [
        ("0", ("3",), False),
        ("1", ("3",), False),
        ("2", ("3",), True),
    ]


def test_mme_realworld_letters_five_options_by_position_and_leaves_others_alone(load):
    benchmark = load("mme-realworld")
    assert (
        benchmark[1].question
        == "How many buses wait?\nA. 1\nB. 2\nC. 3\nor so\nD. 4\nE. No bus can be seen."
    )
    assert benchmark[2].question == "How many buses wait?\nA. 1\nB. 2\nB. 3\nE. None."
    assert [benchmark[place].sources[0].size[0] for place in (3, 0, 4, 2, 1)] == [
        160,
        64,
        192,
        128,
        96,
    ]
    assert benchmark.tally([1, 0, 1, 0, 1]).breakdown == {
        "perception/monitoring": 50,
        "reasoning/monitoring": 100,
    }


def test_perceptionbench_numbers_several_pictures_and_adds_the_hint(load):
    several, hinted, nested = load("perceptionbench")
    assert several.question == "[Image 1][Image 2]How many cups are only in the second?"
    assert [source.size[0] for source in several.sources] == [64, 96]
    assert hinted.question == "What is at (10, 20)?\nA. a cup\nB. a jug\nCoordinates are in pixels."
    assert nested.answers == ("teal",)


@pytest.mark.parametrize(
    ("name", "frames"),
    [
        *(
            (name, [10, 20, 30, 40])
            for name in ("video-mme", "video-mme-v2", "mme-videoocr", "vsi-bench")
        ),
        ("mlvu", [0, 16, 33, 49]),
        ("v-star", [0, 85, 169, 254]),
    ],
)
def test_each_video_benchmark_shows_the_frames_of_its_own_sampler(name, frames, load, settings):
    assert [
        frame_number(pixels(source, settings)) for source in load(name, video_frames=4)[0].sources
    ] == frames


def test_video_mme_letters_its_options_once_and_repeats_a_short_videos_frames_to_make_64(load):
    sample = load("video-mme")[3]
    assert sample.question == "How many eggs?\nA. One.\nB. Two.\nC. Three.\nD. Four."
    frames = [source.frame for source in sample.sources]
    assert len(frames) == 64
    assert sorted(set(frames)) == list(range(30))


def test_video_mme_v2_is_ordered_and_cut_in_whole_groups(load):
    benchmark = load("video-mme-v2")
    assert [question.id for question in benchmark.first(5).questions] == [
        f"00{v}-{n}" for v in "12" for n in "1234"
    ]
    assert "only the first 8 of 16" in benchmark.first(5).notices[-1]
    assert (len(benchmark.first(4)), len(benchmark.first(99)), len(load("video-mme").first(2))) == (
        4,
        16,
        2,
    )
    assert len(load("v-star").first(1)) == 5


@pytest.mark.parametrize(
    ("count", "structure", "message"),
    [(3, "[1,2,3,4]", "has 3 questions"), (4, "[[1,2,3],4]", "no published score")],
)
def test_video_mme_v2_refuses_a_group_that_it_cannot_score(count, structure, message, tmp_path):
    row = {
        "video_id": "001",
        "group_type": "logic",
        "group_structure": structure,
        "question": "?",
        "answer": "A",
    }
    put(
        tmp_path / "test.parquet",
        [row | {"options": "A. x", "question_id": f"001-{n}"} for n in range(count)],
    )
    with pytest.raises(InputError, match=f"test.parquet: video 001 .*{message}"):
        load_benchmark("video-mme-v2", tmp_path)


def test_mvbench_cuts_clips_and_never_mistakes_one_file_for_its_namesake(load):
    found = samples(load("mvbench", video_frames=3))
    frames = {name: [source.frame for source in sample.sources] for name, sample in found.items()}
    assert frames["object_interaction/0"] == [10, 20, 30]
    assert (frames["counterfactual_inference/0"][-1], frames["object_shuffle/0"][-1]) == (29, 49)
    assert frames["egocentric_navigation/0"][-1] == 29
    stills = found["episodic_reasoning/0"]
    assert [source.size[0] - 64 for source in stills.sources] == [
        4,
        6,
        8,
    ]  # the files' numbers, from 1
    assert (stills.question.splitlines()[-1], stills.answers) == ("E. red", ("\\boxed{E}",))


def test_mlvu_mends_its_flawed_rows_and_says_which(load):
    benchmark = load("mlvu", video_frames=2)
    assert "".join(extract_answer(question.answer) for question in benchmark.questions) == "BDABCB"
    assert [sample.sources[-1].frame for sample in benchmark] == [49, 49, 49, 49, 29, 29]
    assert [notice.rpartition(" ")[2] for notice in benchmark.notices] == [
        "2,174.",
        "(1_plotQA/0).",
        "(2_needle/0).",
        "(3_ego/1).",
    ]


def test_mlvu_reads_its_parquet_copy(tmp_path, settings):
    question = "What is held?\n(A) teal\n(B) orange\n(C) grey\n(D) pink\n"
    row = {
        "video_name": "needle_9.mp4",
        "task_type": "needle",
        "question": question,
        "candidates": COLOURS,
    }
    put(
        tmp_path / "MLVU_dev/mlvu/test-00000-of-00001.parquet",
        [row | {"answer": "C", "question_id": "Q0"}],
    )
    put(tmp_path / "MLVU_dev/video_part_1.zip", {"some/folder/needle_9.mp4": clip()})
    benchmark = load_benchmark("mlvu", tmp_path, settings)
    assert benchmark[0].question == "What is held?\nA. teal\nB. orange\nC. grey\nD. pink"
    assert benchmark.tally([benchmark.questions[0].score("C")]).breakdown["needle"] == 100


def test_the_other_tables_of_vsi_bench_and_videoocr_read_the_same(load, downloads, tmp_path):
    from pyarrow import parquet

    lines = (downloads[0] / "vsi-bench/test.jsonl").read_text().splitlines()
    put(tmp_path / "test-00000-of-00001.parquet", list(map(json.loads, lines)))
    table = parquet.read_table(downloads[0] / "mme-videoocr/data/train-00000-of-00001.parquet")
    put(tmp_path / "dataset.json", table.to_pylist())
    for name in ("vsi-bench", "mme-videoocr"):
        ours, theirs = (
            [(q.id, q.text, q.visuals) for q in b.questions]
            for b in (load(name), load_benchmark(name, tmp_path))
        )
        assert ours == theirs


def test_v_star_tells_each_prompt_only_its_share_of_the_truth(load):
    what, when_1, where_1, where_2, when_2 = load("v-star").first(1)
    assert what.question == "What does the dog chase?"
    assert "10.2 seconds" in when_1.question
    assert "[4, 5]" in where_1.question
    assert "Choose 2 " in where_2.question
    assert "[4, 5]" not in where_2.question
    assert "[[100, 100, 300, 300], [156, 111, 344, 306]]" in when_2.question
    times = [what.sources[number - 1].time_s for number in what.evidence.original_frames]
    assert times == [source.time_s for source in what.sources if 3.6 <= source.time_s <= 5.4] != []


def test_no_judge_overrules_a_benchmarks_own_rule(load):
    parts = {name: {question.judge for question in load(name).questions} for name in SUITES["all"]}
    assert parts == dict.fromkeys(parts, {"verdict"}) | {  # noqa: RUF024
        "video-mme-v2": {None},
        "mme-videoocr": {None},
        "vsi-bench": {None},
        "v-star": {"rating", None},
    }


def test_the_real_mvbench_annotations_load_whole(real):
    benchmark = load_benchmark("mvbench", real / "annotations")
    assert (
        list(Counter(question.category for question in benchmark.questions).values()) == [200] * 19
    )
    assert (benchmark.notices, benchmark.check()["missing_media"]) == ((), 3800)
    assert benchmark.tally(gold_scores(benchmark)).score() == 100


def test_the_real_mlvu_annotations_load_whole(real):
    benchmark = load_benchmark("mlvu", real / "annotations/mlvu")
    sizes = Counter(question.category for question in benchmark.questions)
    assert (list(sizes.values()), len(benchmark)) == ([539, 355, 352, 206, 259, 200, 264], 2175)
    answers = {question.id: question.answer for question in benchmark.questions}
    assert (answers["2_needle/34"], answers["2_needle/338"]) == ("\\boxed{B}", "\\boxed{D}")
    assert "2,175 questions, and the paper scores 2,174" in benchmark.notices[0]


def test_a_real_runs_counts_on_mlvu_give_its_m_avg(real):
    counts = json.loads((real / "annotations/scores/videoxl2_mlvu_per_task.json").read_text())
    benchmark = load_benchmark("mlvu", real / "annotations")
    questions = [
        question for question in benchmark.questions if question.id != "7_topic_reasoning/26"
    ]  # all blank
    scores = []
    seen = Counter()
    for question in questions:
        scores.append(float(seen[question.category] < counts[question.category]["correct"]))
        seen[question.category] += 1
    assert seen == {task: counts[task]["total"] for task in seen}
    tally = benchmark.metric.tally(questions, scores)
    assert (round(tally.score(), 2), round(tally.breakdown["pooled accuracy"], 2)) == (72.91, 74.79)


def test_the_real_vsi_bench_annotations_load_whole(real, tmp_path):
    rows = []
    for row in json.loads((real / "annotations/vsibench/eval_vsibench.json").read_text()):
        _, dataset, scene = row["path"].removesuffix(".mp4").split("/")
        rows.append(
            {
                "id": row["problem_id"],
                "dataset": dataset,
                "scene_name": scene,
                "question": row["problem"],
            }
            | {
                "question_type": row["original_question_type"],
                "ground_truth": extract_answer(row["solution"]),
            }
            | {"options": row["options"]}
        )
    put(tmp_path / "test.jsonl", rows)
    benchmark = load_benchmark("vsi-bench", tmp_path)
    tally = benchmark.tally(gold_scores(benchmark))
    assert (len(benchmark), benchmark.notices, len(tally.rows), len(tally.breakdown)) == (
        5130,
        (),
        288,
        11,
    )
    assert tally.score() == pytest.approx(100)
