"""A small download of each video benchmark. See `downloads.py`."""

from tests.env.benchmarks.files import COLOURS, box, by_id, clip, picture, put


def video_mme(folder):
    rows = [
        {
            "video_id": f"00{n}",
            "duration": duration,
            "videoID": name,
            "question_id": f"00{n}-{place}",
        }
        | {
            "question": "How many eggs?",
            "options": ["A. One.", "B. Two.", "C. Three.", "D. Four."],
            "answer": letter,
        }
        for n, (name, duration) in enumerate([("-aB3_xYz012", "short"), ("Qq9", "long")], 1)
        for place, letter in enumerate("CAD", 1)
    ]
    put(folder / "videomme/test-00000-of-00001.parquet", rows)
    put(folder / "videos_chunked_01.zip", {"data/": b"", "data/-aB3_xYz012.mp4": clip()})
    put(folder / "video/Qq9.MP4", clip(30))
    put(folder / "subtitle.zip", {"subtitle/Qq9.srt": b"1"})
    return by_id([row["question_id"] for row in rows], box(*"CADCBB")), 100 * 4 / 6


def video_mme_v2(folder):
    kinds = [
        ("relevance", "4"),
        ("logic", "[1, 2, 3, 4]"),
        ("logic", "[1, [2, 3], 4]"),
        ("logic", "[[1,2],3,4]"),
    ]
    options = "\n".join(f"{letter}. Cause {letter.lower()}." for letter in "ABCDEFGH")
    rows = []
    replies = {}
    for number, ((kind, structure), marks) in enumerate(
        zip(kinds, ["1011", "1101", "1011", "0111"], strict=True), 1
    ):
        for place in (4, 2, 1, 3):
            name = f"00{number}-{place}"
            last = place == 4
            rows.append(
                {
                    "video_id": f"00{number}",
                    "question_id": name,
                    "question": "Why stop?",
                    "options": options,
                }
                | {
                    "group_type": kind,
                    "group_structure": structure if last else None,
                    "level": "3" if last else None,
                }
                | {"answer": "H"}
            )
            right = [
                "\\boxed{H}",
                "\\boxed{Answer: H}",
                "<think>A?</think>The answer is H.",
                "\\boxed{h}",
            ][place - 1]
            replies[name] = right if marks[place - 1] == "1" else "\\boxed{A}"
    put(folder / "test.parquet", rows)
    put(folder / "videos/001.zip", {f"00{number}.mp4": clip() for number in range(1, 5)})
    return replies, (56.25 + 25 + 100 / 3 + 10) / 4


def mvbench(folder):
    def row(video, candidates, answer, **more):
        return {
            "video": video,
            "question": "What happens?",
            "candidates": candidates,
            "answer": answer,
        } | more

    frames = {"start": 1.0, "end": 2.4, "fps": 3, "subtitle": "Unused.", "show_name": "A Show"}
    cut = {"start": 0.4, "end": 1.2, "accurate_start": 0.6, "accurate_end": 0.8}
    tasks = {
        "object_interaction": row("EDXBD.mp4", COLOURS, "grey", **cut),
        "episodic_reasoning": row(
            "show_clip_14", [" teal", "orange ", "grey", "pink", " red "], " red ", **frames
        ),
        "counterfactual_inference": row("video_1.mp4", ["They collide."], "They collide."),
        "object_shuffle": row("video_1.mp4", COLOURS[:3], "orange"),
        "egocentric_navigation": row("left/9.mp4", COLOURS, "pink"),
        "fine_grained_pose": row("S010_rgb.avi", COLOURS, "teal"),
    }
    for task, content in tasks.items():
        put(folder / f"json/{task}.json", [content])
    stills = {
        f"tvqa/frames_fps3_hq/show_clip_14/{n:05}.jpg": picture((64 + n, 64))
        for n in range(12, 0, -1)
    }
    for name, members in {
        "star": {"star/Charades_v1_480/OTHER.mp4": clip(30)},
        "data0613": {"data0613/star/Charades_v1_480/EDXBD.mp4": clip()},
        "tvqa": stills,
        "clevrer": {"clevrer/video_validation/video_1.mp4": clip(30)},
        "perception": {"perception/videos/video_1.mp4": clip()},
        "vlnqa": {"vlnqa/right/9.mp4": clip(), "vlnqa/left/9.mp4": clip(30)},
    }.items():
        put(folder / f"video/{name}.zip", members)
    return by_id([f"{task}/0" for task in list(tasks)[:5]], box("C", "E", "A", "orange", "A")), 60


def mlvu(folder):
    drone = ["Fishing", "Catching the drone", "Launching the drone", "Sunbathing"]
    for stem, task, rows in [
        (
            "1_plotQA",
            "plotQA",
            [(["Six", "Three", "Three", "Eight"], "Three"), (COLOURS, "pink"), (COLOURS, "teal")],
        ),
        ("2_needle", "findNeedle", [(drone, "Catching a flying drone")]),
        ("3_ego", "ego", [(COLOURS, " grey "), (["teal", "", "grey", "pink"], "")]),
        ("9_summary", "summary", [(None, "A long summary.")]),
    ]:
        common = {
            "video": "same.mp4",
            "duration": 2.0,
            "question": "What is seen?",
            "question_type": task,
        }
        rows = [
            common | {"answer": answer} | ({"candidates": options} if options else {})
            for options, answer in rows
        ]
        put(folder / f"MLVU/json/{stem}.json", rows)
        put(folder / f"MLVU/video/{stem}/same.mp4", clip(30 if task == "ego" else 50))
    ids = ["1_plotQA/0", "1_plotQA/1", "1_plotQA/2", "2_needle/0", "3_ego/0", "3_ego/1"]
    return by_id(ids, box(*"CAABCA")), 100 * (1 / 3 + 1 + 1 / 2) / 3  # pooled it would be 50


def mme_videoocr(folder):
    rows = [
        {
            "index": index,
            "video_index": "1500",
            "task_type": "Text_Recognition",
            "task": "designated_recognition",
        }
        | {
            "question": "What is on the sign?",
            "option": option,
            "answer": answer,
            "eval_method": method,
        }
        for index, (method, option, answer) in enumerate(
            [
                ("containment_match", [], "Alder;Brook End"),
                ("containment_match", None, "Alder;Brook End"),
                ("containment_match", None, "\u5317\u4eac"),
                ("multiple_choice", COLOURS, "D"),
                ("gpt_assisted_scoring", None, "Welcome"),
            ]
        )
    ]
    put(folder / "data/train-00000-of-00001.parquet", rows)
    put(folder / "Video.zip", {"Video/1500.mp4": clip()})
    return by_id(range(4), box("brook end, ALDER", "Alder", "\u4e0a\u6d77", "D. pink")), 50


def vsi_bench(folder):
    sides = ["A. left", "B. right"]
    cases = [
        ("object_counting", "5", None, "4 chairs"),  # 0.6
        ("object_size_estimation", "62", None, "50"),  # 0.7
        ("object_size_estimation", "1200", None, "1,200 cm"),  # 1
        ("object_abs_distance", "2.4", None, "far"),  # 0
        ("object_rel_direction_easy", "B", sides, "B"),
        ("object_rel_direction_easy", "B", sides, "B"),
        ("object_rel_direction_medium", "B", sides, "A"),
        ("object_rel_direction_hard", "A", sides, "B"),
    ]
    scenes = [("arkitscenes", "04000123"), ("scannetpp", "1e4500aa09")]
    rows = [
        {
            "id": 3 * n,
            "dataset": scenes[n % 2][0],
            "scene_name": scenes[n % 2][1],
            "question_type": kind,
        }
        | {
            "question": "What of the lamp?",
            "ground_truth": truth,
            "options": options,
            "pruned": False,
        }
        for n, (kind, truth, options, _) in enumerate(cases)
    ]
    put(folder / "test.jsonl", rows)
    for dataset, scene in scenes:
        put(folder / f"{dataset}.zip", {f"{dataset}/{scene}.mp4": clip()})
    return by_id([row["id"] for row in rows], box(*(case[3] for case in cases))), 100 * (
        0.6 + 0.85 + 0 + 1 / 3
    ) / 4


def v_star(folder):
    def item(vid, span_s, *boxes):
        keys = ("timestamp", "xmin", "ymin", "xmax", "ymax")
        return {
            **{
                "vid": vid,
                "domain": "Animals",
                "fps": 25.0,
                "width": 640,
                "height": 360,
                "frame_count": 255,
            },
            **{
                "question": "What does the dog chase?",
                "answer": "a ball",
                "chain": "...",
                "object": "ball",
            },
            **{"temporal_question": "When does it chase the ball?", "timestamps": span_s},
            **{
                "spatial_question": "Where is the ball then?",
                "spatial_question_2": "Where is the chased ball?",
            },
            "bboxes": [
                dict(zip(keys, entry, strict=True)) | {"frame_index": 25 * entry[0]}
                for entry in boxes
            ],
        }

    first = item("7000000001", [3.6, 5.4], (4, 64, 36, 192, 108), (5, 100, 40, 220, 110))
    put(folder / "V_STaR_test.json", [first, item(7000000002, [4, 10], (4, 0, 0, 320, 360))])
    put(
        folder / "vstar_videos.zip", {f"videos/animals/700000000{n}.mp4": clip(255) for n in (1, 2)}
    )
    ids = [
        f"{n}/{kind}" for n in (0, 1) for kind in ("what", "when_1", "where_1", "where_2", "when_2")
    ]
    replies = box(
        "A ball.",
        "[3.6, 5.4]",
        "[[4, 200, 100, 400, 300]]",
        "[[4.5, 100, 100, 300, 300]]",
        "[5.4, 3.6]",
    )
    replies += box(
        "a stick", "[6, 12]", "[[4, 0, 0, 1000, 1000], [9, 0, 0, 5, 5]]", "nowhere", "[4, 10]"
    )
    what = 1 / 2
    when = ((1 + 0.5) / 2, (0 + 1) / 2)
    where = ((1 / 6 + 0.5) / 2, 0)
    return by_id(ids, replies), 100 * (
        (what + when[0] + where[0]) / 3 + (what + when[1] + where[1]) / 3
    ) / 2
