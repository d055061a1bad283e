"""The rows of the video benchmarks, as questions. A bootstrap's unit is the video."""

import difflib
import json
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from string import ascii_uppercase
from typing import Any

from reframe_env.benchmarks import rules
from reframe_env.benchmarks.annotations import Record
from reframe_env.benchmarks.metrics import GROUP_SCORES
from reframe_env.benchmarks.question import Question, as_gold, split_label, with_options
from reframe_env.benchmarks.visuals import (
    FrameFolder,
    Span,
    Video,
    end_to_end,
    interior,
    video_names,
)
from reframe_env.datasets import fields
from reframe_env.errors import InputError
from reframe_env.rules.geometry import GRID

# The paper leaves out fine_grained_pose, whose videos MVBench may not distribute.
_MVBENCH_TASKS = {
    "star/Charades_v1_480": "action_sequence action_prediction object_interaction",
    "sta/sta_video": "action_localization",
    "tvqa/frames_fps3_hq": "episodic_reasoning",
    "clevrer/video_validation": (
        "object_existence moving_direction moving_count moving_attribute counterfactual_inference"
    ),
    "perception/videos": "object_shuffle action_count state_change character_order",
    "ssv2_video": "action_antonym",
    "Moments_in_Time_Raw/videos": "fine_grained_action",
    "FunQA_test/test": "unexpected_action",
    "scene_qa/video": "scene_transition",
    "vlnqa": "egocentric_navigation",
}
_MVBENCH_FOLDERS = {
    task: folder for folder, tasks in _MVBENCH_TASKS.items() for task in tasks.split()
}
_EXACT_OCR_TASKS = ("trajectory_recognition", "scrambled_recognition")
_BOXES_WANTED = (
    "Give your answer as a list, [[second, x1, y1, x2, y2], ...], with whole seconds, "
    "and with coordinates from 0 to "
    f"{GRID} across the frame."
)


def video_mme(row: Record) -> Iterator[Question]:
    """Files are named after `videoID`, not `video_id`. The options carry their letters."""
    stem = row.file("videoID")
    text = with_options(
        row.text("question"), [split_label(option)[1] for option in row.texts("options")]
    )
    video = Video(video_names(stem), interior)
    yield Question(
        row.text("question_id"),
        text,
        as_gold(row.text("answer")),
        video,
        row.text("duration"),
        stem,
    )


def video_mme_v2(row: Record) -> Iterator[Question]:
    stem = row.file("video_id").zfill(3)
    letter = row.text("answer").upper()
    kind = row.optional("group_type")
    if kind == "logic":
        kind += " " + "".join(row.optional("group_structure").split())
    text = f"{row.text('question')}\n{row.text('options')}"
    video = Video(video_names(stem), interior)
    rule = partial(rules.same_letter, letter)
    yield Question(
        row.text("question_id"), text, as_gold(letter), video, kind, stem, stem, rule, judge=None
    )


def in_groups_of_four(questions: Sequence[Question]) -> list[Question]:
    """Put each video's questions in order, under the kind of group that the fourth states."""
    ordered = []
    for stem, members in groupby(
        sorted(questions, key=lambda q: (q.unit, q.id)), key=lambda q: q.unit
    ):
        group = list(members)
        if len(group) != 4:
            raise InputError(
                f"video {stem} has {len(group)} questions, and is scored on 4. "
                "Keep all of them or none."
            )
        kind = group[-1].category
        if kind not in GROUP_SCORES:
            raise InputError(
                f"video {stem} has a group of the kind {kind!r:.60}, which has no published score."
            )
        ordered += [replace(question, category=kind) for question in group]
    return ordered


def mvbench(row: Record) -> Iterator[Question]:
    task = row.path.stem
    if task not in _MVBENCH_FOLDERS:
        return
    name = f"{_MVBENCH_FOLDERS[task]}/{row.file('video')}"
    clip_s = (row.number("start"), row.number("end")) if row.optional("end") else None
    framed = task == "episodic_reasoning"
    video = (
        FrameFolder(name, row.number("fps"), clip_s)
        if framed
        else Video((name,), end_to_end, clip_s)
    )
    text, gold, flaw = _by_option_text(row)
    yield Question(f"{task}/{row.position}", text, gold, video, task, unit=name, flaw=flaw)


def mlvu(row: Record) -> Iterator[Question]:
    """Read MLVU's JSON, whose answers are text, or lmms-eval's Parquet, which has letters."""
    if row.path.suffix == ".json":
        name = f"{row.path.stem}/{row.position}"
        task = row.text("question_type")
        file = row.file("video")
        path = f"{row.path.stem}/{file}"
        text, gold, flaw = _by_option_text(row)
    else:
        task = row.text("task_type")
        text = row.text("question")
        gold = as_gold(row.text("answer"))
        flaw = ""
        name = f"{task}/{row.optional('question_id') or row.position}"
        file = row.file("video_name")
        path = file
        options = row.texts("candidates")
        if options:
            text = with_options(re.split(r"\n\s*\(A\)", text)[0].strip(), options)
    task = "needle" if task == "findNeedle" else task
    yield Question(name, text, gold, Video((path,), end_to_end), task, unit=file, flaw=flaw)


def _by_option_text(row: Record) -> tuple[str, str, str]:
    """Return the text, gold letter and flaw of a row whose answer is a candidate's text."""
    options = row.texts("candidates")
    flaw = ""
    text = with_options(row.text("question"), options)
    answer = row.text("answer")
    if answer not in options:
        nearest = difflib.get_close_matches(answer, options, n=1, cutoff=0.5)
        if not nearest:
            raise InputError(
                f"answer {answer!r:.60} is not among the candidates. Download the file again."
            )
        answer = nearest[0]
        flaw = "the answer is not among the options, so the nearest in spelling counts"
    elif not answer:
        flaw = "the answer is blank, and the first blank option counts"
    elif options.count(answer) > 1:
        flaw = "several options have the answer's text, and the first counts"
    return text, as_gold(ascii_uppercase[options.index(answer)]), flaw


def mme_videoocr(row: Record) -> Iterator[Question]:
    """Answers are scored by the benchmark's own rules, which are stricter than the paper's.

    The translations are left out, as in the paper: they have no rule, only a judge.
    """
    method = row.text("eval_method")
    text = row.text("question")
    answer = row.text("answer")
    if method == "multiple_choice":
        text = with_options(text, row.texts("option"))
        gold = as_gold(answer)
        rule = partial(rules.same_letter, answer.upper())
    elif method == "containment_match":
        text = f"{text}\nAnswer with the text exactly as it is shown. Put semicolons between items."
        gold = answer
        exact = row.text("task") in _EXACT_OCR_TASKS
        rule = partial(rules.same_text if exact else rules.contains_parts, answer)
    else:
        return
    stem = row.file("video_index")
    video = Video(video_names(stem), interior)
    category = row.text("task_type")
    yield Question(row.text("index"), text, gold, video, category, stem, rule=rule, judge=None)


def vsi_bench(row: Record) -> Iterator[Question]:
    stem = row.file("dataset", "scene_name")
    truth = row.text("ground_truth")
    options = row.texts("options")
    text = "\n".join([row.text("question"), *(options or ["Answer with one number."])])
    if options:
        rule = partial(rules.same_letter, truth.upper())
    else:
        rule = partial(rules.relative_accuracy, row.number("ground_truth"))
    video = Video(video_names(stem), interior)
    yield Question(
        row.text("id"),
        text,
        as_gold(truth),
        video,
        row.text("question_type"),
        stem,
        rule=rule,
        judge=None,
    )


def v_star(row: Record) -> Iterator[Question]:
    """An item makes five prompts.

    The later ones are told parts of the truth, never the model's earlier answers.
    """
    stem = row.file("vid")
    item = str(row.position)
    span_s = _span(row)
    track = _track(row)
    names = video_names(stem)
    video = Video(names, end_to_end, evidence_s=span_s)
    gold = as_gold(row.text("answer"))
    yield Question(
        f"{item}/what", row.text("question"), gold, video, "what", stem, item, judge="rating"
    )

    duration_s = round(row.number("frame_count") / _positive(row, "fps"), 2)
    when = f"{row.text('temporal_question')}\nThe video lasts {duration_s} seconds."
    span_wanted = "Give your answer in seconds, as [start, end]."
    seconds = list(range(math.ceil(span_s[0]), math.floor(span_s[1]) + 1))
    boxes = [list(map(round, box)) for _, *box in track]
    prompts = {
        "when_1": f"{when} {span_wanted}",
        "where_1": (
            f"{row.text('spatial_question')}\nFind it at each of these seconds: {seconds}. "
            f"{_BOXES_WANTED}"
        ),
        "where_2": (
            f"{row.text('spatial_question_2')}\nChoose {len(track)} second(s) and find it. "
            f"{_BOXES_WANTED}"
        ),
        "when_2": (
            f"{when} During that time the object is at these boxes, [x1, y1, x2, "
            f"y2] from 0 to {GRID} across the "
            f"frame: {boxes}. {span_wanted}"
        ),
    }
    in_frame = [[second, *(min(max(value, 0), GRID) for value in box)] for second, *box in track]
    video = Video(names, end_to_end)
    for kind, text in prompts.items():
        timed = kind.startswith("when")
        rule = partial(rules.span_iou, span_s) if timed else partial(rules.track_iou, track)
        gold = json.dumps(span_s if timed else in_frame)
        yield Question(f"{item}/{kind}", text, gold, video, kind, stem, item, rule, judge=None)


def _span(row: Record) -> Span:
    spans = fields.number_lists(row.fields, "timestamps", "[start, end]")
    if len(spans) != 1 or max(map(abs, spans[0])) > 1e6:
        raise InputError("timestamps is not one [start, end] in seconds. Download the file again.")
    return spans[0][0], spans[0][1]


def _track(row: Record) -> list[list[float]]:
    """Return each true box as [second, x1, y1, x2, y2], on the grid but not rounded."""
    width = _positive(row, "width")
    height = _positive(row, "height")
    sides = {"xmin": width, "ymin": height, "xmax": width, "ymax": height}
    boxes = [
        replace(row, fields=box)
        for entry in fields.items(row.fields, "bboxes")
        for box in _flat_boxes(entry)
    ]
    return [
        [
            int(box.number("timestamp")),
            *(GRID * box.number(name) / side for name, side in sides.items()),
        ]
        for box in boxes
    ]


def _flat_boxes(entry: object) -> list[dict[str, Any]]:
    """Return the boxes in an entry of `bboxes`, which may hold each under a "second_frame" key."""
    if not isinstance(entry, dict):
        return [{}]  # refused later, for the first field that it lacks
    nested = [
        {"timestamp": str(key).partition("_")[0], **box}
        for key, box in entry.items()
        if isinstance(box, dict)
    ]
    return nested or [entry]


def _positive(row: Record, name: str) -> float:
    number = row.number(name)
    if number <= 0:
        raise InputError(f"{name} is {number:g}, which is not above 0. Download the file again.")
    return number
