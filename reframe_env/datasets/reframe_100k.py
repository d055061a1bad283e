"""Rows in the layout of Reframe-100K, whose evidence is already expanded and on the grid."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from reframe_env.datasets import fields
from reframe_env.datasets.own_rows import candidate_frames
from reframe_env.datasets.values import load_json
from reframe_env.errors import InputError
from reframe_env.media.images import exif_orientation, probe_image
from reframe_env.media.videos import index_video
from reframe_env.rules import geometry
from reframe_env.rules.attempt import Call
from reframe_env.rules.sample import Applicability, Evidence, Sample
from reframe_env.rules.settings import Settings
from reframe_env.tools.crop import read_boxes

MARKS = ("tool_metadata", "is_video", "extra_answer")


def read_row(row: Mapping[str, Any], default_id: str, root: Path, settings: Settings) -> Sample:
    metadata = _object(row, "tool_metadata")
    paths = fields.paths(row, "image", root, settings)
    if not paths:
        raise InputError("image is empty. Give the images, the video or its frames.")
    if metadata.get("video_media_format") != "video":
        sources = tuple(probe_image(path, settings) for path in paths)
    elif metadata.get("video_sampled_frame_numbers"):
        numbers = _integers(metadata, "video_sampled_frame_numbers")
        sources = tuple(map(index_video(paths[0], settings).source, numbers))
    else:
        sources = candidate_frames(paths, settings)
    evidence = read_evidence(metadata, settings)
    is_curated = "curation" in row  # `reframe curate` wrote it, from a user's own rows
    if not is_curated and sources[0].kind == "image":
        evidence = _made_upright(evidence, paths, settings)
    is_the_papers = not is_curated and ("tool_metadata" in row or "extra_answer" in row)
    # The paper takes a list's first answer alone. Other sets that share these columns list several.
    listed = fields.texts(row, "answer") if isinstance(row.get("answer"), list) else []
    further = [] if is_the_papers else listed
    return Sample(
        id=fields.text(row, "qid") or fields.text(row, "id") or default_id,
        question=fields.text(row, "question"),
        answers=fields.as_answers([*read_answers(row), *further]),
        sources=sources,
        modality="video" if fields.flag(row, "is_video") else "image",
        evidence=evidence,
        grader="paper" if is_the_papers else "standard",
    )


def read_answers(row: Mapping[str, Any]) -> tuple[str, ...]:
    is_listed = isinstance(row.get("answer"), list)
    answers = fields.texts(row, "answer")[:1] if is_listed else [fields.text(row, "answer")]
    extra = row.get("extra_answer")
    if isinstance(extra, list) or (isinstance(extra, str) and extra.startswith("[")):
        answers += fields.texts(row, "extra_answer")
    return fields.as_answers(answers)


def read_evidence(metadata: Mapping[str, Any], settings: Settings) -> Evidence:
    boxes = _boxes(metadata, "evidence_bboxes")
    images = _integers(metadata, "evidence_target_images")
    if metadata.get("evidence_target_images") is not None and (
        len(images) != len(boxes) or min(images, default=1) < 1
    ):
        raise InputError(
            f"evidence_target_images is {list(images)}. Give one image id, from 1, for each box."
        )
    original_boxes = _boxes(metadata, "original_evidence_bboxes")
    tool = metadata.get("preferred_tool")
    focus = None
    if len(boxes) > 1 and original_boxes:
        focus = geometry.expand_box(
            geometry.enclose(original_boxes), (geometry.GRID,) * 2, settings.box_expansion
        )
    elif boxes:
        focus = geometry.enclose(boxes)
    spans = fields.number_lists(metadata, "evidence_spans_s", "[start, end]")
    step = metadata.get("evidence_box_step")
    focus_box = None
    if focus and len(set(images)) <= 1:
        focus_box = geometry.to_grid(focus, (geometry.GRID,) * 2)
    return Evidence(
        tool=tool if tool in ("crop", "select") else None,
        applicability=_applicability(metadata),
        boxes=boxes,
        original_boxes=original_boxes,
        box_images=images,
        focus_box=focus_box,
        frames=_integers(metadata, "evidence_frames"),
        original_frames=_integers(metadata, "original_evidence_frames"),
        plan=_plan(metadata.get("canonical_tool_plan"), settings),
        composable=bool(metadata.get("composable")),
        # Only `reframe curate` writes these two.
        spans_s=tuple((start, end) for start, end in spans),
        box_step=step if type(step) is int and step > 0 else 1,
    )


def other_columns(row: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return the columns of a user's own that `reframe curate` carried along in one."""
    return _object(row, "other_columns") if "curation" in row else {}


def _made_upright(evidence: Evidence, paths: Sequence[Path], settings: Settings) -> Evidence:
    """Turn the boxes with their pictures. The authors' code ignores a file's EXIF orientation."""
    if not (evidence.boxes or evidence.plan) or evidence.frames:
        return evidence
    orientations = dict(enumerate(map(exif_orientation, paths), 1))
    if set(orientations.values()) == {1}:
        return evidence
    images = evidence.box_images or (1,)

    def upright(boxes: Sequence[geometry.Box]) -> tuple[geometry.Box, ...]:
        on = images if len(images) == len(boxes) else images[:1] * len(boxes)
        return tuple(map(_upright_box, boxes, (orientations.get(image, 1) for image in on)))

    def upright_call(call: Call) -> Call:
        # A crop of an earlier crop is turned as that crop's image is, since all of it is.
        target = call.arguments.get("target_image")
        image = target if isinstance(target, int) and target in orientations else images[0]
        turned = {}
        for name in call.arguments.keys() & {"bbox_2d", "bboxes_2d"}:
            boxes = read_boxes({name: call.arguments[name]}, settings.max_boxes) or ()
            lists = [list(_upright_box(box, orientations.get(image, 1))) for box in boxes]
            if lists:
                turned[name] = lists[0] if name == "bbox_2d" else lists
        return Call(call.name, {**call.arguments, **turned})

    return replace(
        evidence,
        boxes=upright(evidence.boxes),
        original_boxes=upright(evidence.original_boxes),
        focus_box=evidence.focus_box and upright([evidence.focus_box])[0],
        plan=evidence.plan and tuple(map(upright_call, evidence.plan)),
    )


def _upright_box(box: geometry.Box, orientation: int) -> geometry.Box:
    """Return where a box on the stored pixels lies once they are shown in an EXIF orientation."""
    x1, y1, x2, y2 = box
    if orientation in (5, 6, 7, 8):
        x1, y1, x2, y2 = y1, x1, y2, x2
    if orientation in (2, 3, 6, 7):
        x1, x2 = geometry.GRID - x2, geometry.GRID - x1
    if orientation in (3, 4, 7, 8):
        y1, y2 = geometry.GRID - y2, geometry.GRID - y1
    return x1, y1, x2, y2


def _object(row: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    value = row.get(name)
    if fields.is_blank(value):
        return {}
    try:
        metadata = load_json(value) if isinstance(value, str) else value
    except ValueError:
        metadata = None
    if not isinstance(metadata, dict):
        raise InputError(f"{name} is {value!r:.60}. Give a JSON object, or leave it empty.")
    return metadata


def _applicability(metadata: Mapping[str, Any]) -> Applicability:
    if metadata.get("evidence_available") is False:
        return "unannotated"
    applicable = metadata.get("tool_applicable")
    neutral = metadata.get("tool_suitability") == "neutral"
    if applicable is True:
        return "beneficial"
    if applicable is False:
        return "conflicting" if neutral else "non_beneficial"
    return "neutral" if neutral else "unlabelled"


def _boxes(metadata: Mapping[str, Any], key: str) -> tuple[geometry.Box, ...]:
    values = metadata.get(key)
    if values is None:
        return ()
    boxes = tuple(filter(None, map(geometry.as_box, values))) if isinstance(values, list) else ()
    if not boxes or len(boxes) < len(values):
        raise InputError(
            f"{key} is {values!r:.80}. "
            "Give boxes of whole numbers, 0 <= x1 < x2 <= 1000 and so for y."
        )
    return boxes


def _integers(metadata: Mapping[str, Any], key: str) -> tuple[int, ...]:
    values = metadata.get(key) or []
    if not isinstance(values, list) or any(type(value) is not int for value in values):
        raise InputError(f"{key} is {values!r:.80}. Give a list of integers.")
    return tuple(values)


def _plan(steps: Any, settings: Settings) -> tuple[Call, ...] | None:
    if steps is None:
        return None
    try:
        plan = tuple(Call(str(step["name"]), dict(step["arguments"])) for step in steps)
    except (TypeError, KeyError, ValueError):
        raise InputError(
            'canonical_tool_plan is malformed. Give a list of {"name", "arguments"}.'
        ) from None
    if any(
        call.name == "crop" and read_boxes(call.arguments, settings.max_boxes) is None
        for call in plan
    ):
        raise InputError(
            "canonical_tool_plan has a crop with bad boxes. "
            f"Give 1 to {settings.max_boxes} legal boxes."
        )
    return plan
