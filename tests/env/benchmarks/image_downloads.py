"""A small download of each image benchmark. See `downloads.py`."""

import json

from tests.env.benchmarks.files import COLOURS, box, by_id, encoded, picture, put


def vstar(folder):
    rows = []
    for name, category, size, boxes, options, label in [
        ("0", "direct_attributes", (2000, 1500), [[564, 142, 155, 157]], COLOURS, "A"),
        ("7", "direct_attributes", (2000, 1500), [[900, 400, 60, 40]], COLOURS, "B"),
        (
            "150",
            "relative_position",
            (2250, 1500),
            [[100, 200, 50, 80], [700, 260, 120, 60]],
            ["left", "right"],
            "B",
        ),
    ]:
        image = f"{category}/sa_{name}.jpg"
        question = f"What of kite {name}?"
        lines = [f"({letter}) {option}" for letter, option in zip("ABCD", options, strict=False)]
        text = "\n".join([question, *lines, "Answer with a letter."])
        rows.append(
            {
                "image": image,
                "text": text,
                "category": category,
                "question_id": name,
                "label": label,
            }
        )
        put(folder / image, picture(size))
        sidecar = {
            "target_object": ["kite"],
            "bbox": boxes,
            "question": question,
            "options": ["Right.", "Wrong."],
        }
        (folder / image).with_suffix(".json").write_text(json.dumps(sidecar, indent=4))
    put(folder / "OCR/extra.jpg", picture())
    put(folder / "test_questions.jsonl", rows)
    # By category it would be 75.
    return by_id([0, 7, 150], box("(A)", "A", "b. right")), 100 * 2 / 3


def hr_bench_rows():
    rows = []
    for number, (category, options) in enumerate(
        [("single", ["18", "None", "NA", "31"]), ("cross", COLOURS)]
    ):
        image = encoded((96 + 32 * number, 64), ["JPEG", "PNG"][number])
        for cycle in range(4):
            turned = options[-cycle:] + options[:-cycle]
            rows.append(
                {
                    "index": len(rows),
                    "question": f"What is on door {number}?",
                    "answer": "ABCD"[cycle],
                }
                | dict(zip("ABCD", turned, strict=True))
                | {"category": category, "cycle_category": cycle, "image": image}
            )
    return rows


def hr_bench_4k(folder):
    put(folder / "hr_bench_4k.parquet", hr_bench_rows())
    # Right in one arrangement of four, and that still counts.
    return by_id(range(8), box(*"AAAAAAAA")), 25


def hr_bench_8k(folder):
    put(folder / "hr_bench_8k.parquet", hr_bench_rows())
    return by_id(range(8), box(*"ABCDABAA")), 75


def visualprobe(folder):
    for split, answers in {
        "Easy": ["Luna Bakery"],
        "Medium": ["12", "red", "K"],
        "Hard": ["$5"],
    }.items():
        rows = []
        for number, answer in enumerate(answers):
            name = f"visual_probe_{split.lower()}_{number}"
            source = f"visual_probe_{split.lower()}"
            put(folder / f"VisualProbe_{split}/data/{name}.jpg", picture())
            images = [f"VisualProbe_{split}/data/{name}.jpg"]
            problem = "<image>\nWhat is on the awning?"
            rows.append({"images": images, "doc_id": name, "problem": problem, "solution": answer})
            rows[-1]["data_source"] = source
        put(folder / f"VisualProbe_{split}/val.json", rows)
    ids = ["easy/visual_probe_easy_0", *(f"medium/visual_probe_medium_{n}" for n in range(3))]
    replies = box("luna bakery.", "twelve", "crimson", "k", "$6")
    return by_id([*ids, "hard/visual_probe_hard_0"], replies), 60  # by split it would be 55.56


def zoombench(folder):
    def row(name, query, response, kind, image, crop):
        cells = {
            "image": {"bytes": image, "path": None},
            "crop_image": crop and {"bytes": crop, "path": None},
        }
        text = {"id": name, "query": query, "response": response, "question_type": kind}
        return text | {"bbox": [40.0, 20.0, 60.0, 40.0]} | cells

    choice = "What is the bench made of?\nA. stone\nB. wood"
    crop = picture((32, 32))
    clear = picture((200, 100), "PNG", (0, 0, 0, 0), "RGBA")
    rows = [
        row("z0", choice, "B", "mcq", picture((200, 100)), crop),
        row("z1", "Which is it, A) stone or C) steel?", "C", "mcq", clear, None),
        row(
            "z2",
            "How many benches are there?",
            "3",
            "blank",
            picture((200, 100), "PNG", 9, "L"),
            crop,
        ),
        row("z3", choice, "A", "mcq", picture((200, 100)), crop),
    ]
    put(folder / "data/test.parquet", rows)
    # The last has no box.
    return by_id(["z0", "z1", "z2", "z3"], [*box("B. wood", "A", "three"), "It is A."]), 50


def mme_realworld(folder):
    clean = ["(A) 1", "(B) 2", "(C) 3", "(D) 4", "(E) No bus can be seen."]
    untidy = ["(A) 1", "\uff08B\uff092", "(B) 3\nor so", "(D) 4", "(D) No bus can be seen."]
    rows = [
        {
            "bytes": encoded((64 + 32 * number, 64), ["JPEG", "PNG", "WEBP"][number % 3]),
            "index": 20 + number,
            "question": "How many buses wait?",
            "multi-choice options": options,
            "answer": "BCBAE"[number],
            "category": ["Perception/Monitoring", "perception/monitoring", "Reasoning/Monitoring"][
                number // 2
            ],
            "l2-category": "vehicle/counting",
        }
        for number, options in enumerate(
            [clean, untidy, ["(A) 1", "(B) 2", "(B) 3", "(E) None."], clean, clean]
        )
    ]
    put(folder / "data/train-00000-of-00002.parquet", rows[:4])
    put(folder / "data/train-00001-of-00002.parquet", rows[4:])
    return by_id(range(20, 25), box(*"BBBBE")), 60


def perceptionbench(folder):
    def row(index, problem, answer, kinds, hint=""):
        images = [
            f"data:image/{kind};base64,{encoded((64 + 32 * n, 64), kind)}"
            for n, kind in enumerate(kinds)
        ]
        source = {"error_category": "ocr_error", "source_bmk": "NA", "source_idx": None}
        return {
            "index": index,
            "answer": answer,
            "problem": problem,
            "hint": hint,
            "image": images,
        } | source

    rows = [
        row(0, "<|image_1|><|image_2|>How many cups are only in the second?", "2", ["png", "jpeg"]),
        row(
            1,
            "<|image_1|>What is at (10, 20)?\nA. a cup\nB. a jug",
            "B",
            ["webp"],
            "Coordinates are in pixels.",
        ),
        row(2, "<|image_1|>What colour is the jug?", {"answer": "teal"}, ["png"]),
    ]
    put(folder / "PerceptionBench.jsonl", rows)
    return by_id(range(3), box("3", "(B)", "green")), 100 / 3
