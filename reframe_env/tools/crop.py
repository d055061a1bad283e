"""`crop`: boxes of a picture, cut from its full-resolution source.

The order of the checks is part of the rules: it decides which error a call gets.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass

from reframe_env.rules import geometry
from reframe_env.rules.attempt import Attempt, Call, Picture, Refusal, ToolAction
from reframe_env.rules.geometry import GRID, Box, box_iou
from reframe_env.rules.settings import Settings
from reframe_env.rules.state import Episode
from reframe_env.rules.tools import Arguments, EvidenceTool, Line, evidence_tool, expected_tools
from reframe_env.rules.view import view_of
from reframe_env.tools.spans import shows_event
from reframe_env.tools.targets import find_target, targets

_INTEGERS = {"type": "array", "items": {"type": "integer"}}


@dataclass(frozen=True, slots=True)
class CropImage(ToolAction):
    """Look closer at one box or several: left, top, right, bottom, in thousandths."""

    target_image: int = 1
    bbox_2d: Sequence[int] | None = None
    bboxes_2d: Sequence[Sequence[int]] | None = None

    def as_call(self) -> Call:
        given = {
            "target_image": self.target_image,
            "bbox_2d": self.bbox_2d,
            "bboxes_2d": self.bboxes_2d,
        }
        arguments = {key: value for key, value in given.items() if value is not None}
        return Call(Crop.name, arguments).as_call()


def read_boxes(arguments: Arguments, max_boxes: int) -> tuple[Box, ...] | None:
    """Return a crop's boxes, or None if they break the box rule."""
    if ("bbox_2d" in arguments) == ("bboxes_2d" in arguments):
        return None
    values = [arguments["bbox_2d"]] if "bbox_2d" in arguments else arguments["bboxes_2d"]
    if not isinstance(values, list | tuple) or not 1 <= len(values) <= max_boxes:
        return None
    boxes = tuple(box for box in map(geometry.as_box, values) if box)
    return boxes if len(set(boxes)) == len(values) else None


class Crop(EvidenceTool):
    name = "crop"
    description = "Return regions of an image, cut from its full-resolution source."
    parameters = {  # noqa: RUF012
        "type": "object",
        "properties": {
            "target_image": {"type": "integer"},
            "bbox_2d": _INTEGERS,
            "bboxes_2d": {"type": "array", "items": _INTEGERS},
        },
        "required": ["target_image"],
    }
    wording = {  # noqa: RUF012
        "target_image": "crop_target",
        "bbox_2d": "crop_box",
        "bboxes_2d": "crop_boxes",
    }
    route = "image"

    def check(self, episode: Episode, arguments: Arguments) -> tuple[Picture, ...]:
        settings = episode.settings
        target = find_target(episode, arguments.get("target_image"))
        boxes = read_boxes(arguments, settings.max_boxes)
        if boxes is None:
            raise Refusal(
                "bad_boxes",
                f"Give either bbox_2d, one box, or bboxes_2d, 1 to {settings.max_boxes} different "
                "boxes. A box is [x1, y1, x2, y2]: whole numbers from 0 to 1000, with x1 < x2 and "
                "y1 < y2.",
            )
        if sum(map(geometry.area, boxes)) > round(settings.max_crop_area * GRID**2):
            raise Refusal(
                "area",
                f"The boxes add up to over {settings.max_crop_area:.0%} of the image. "
                "Ask for less.",
            )
        return tuple(
            _cut(target, box, number, settings) for number, box in enumerate(boxes, episode.next_id)
        )

    def example(self, rng: random.Random, episode: Episode | None = None) -> ToolAction:
        width = rng.randint(100, 700)
        height = rng.randint(100, 700)
        x = rng.randint(0, GRID - width)
        y = rng.randint(0, GRID - height)
        return CropImage(rng.choice(targets(episode)), (x, y, x + width, y + height))

    def heading(self, episode: Episode, attempt: Attempt) -> Line | None:
        return Line("frame_crop_note", {}) if episode.sample.modality == "video" else None

    def label(self, episode: Episode, attempt: Attempt, picture: Picture) -> Line:
        target = attempt.call.arguments["target_image"]
        if not picture.root:  # a tool made the target, so no original lies behind it
            key = "crop_result"
        elif episode.sample.modality == "video":
            key = "frame_crop_result"
        else:
            key = "crop_result" if target == picture.root else "nested_crop_result"
        x1, y1, x2, y2 = picture.view.pixel_box
        fields = {
            "id": picture.id,
            "target": target,
            "box": list(picture.box or ()),
            "size": f"{x2 - x1}x{y2 - y1}",
            "root": picture.root,
            "root_box": f"[{', '.join(f'{value:.12g}' for value in picture.root_box)}]",
            "root_size": "{}x{}".format(*picture.view.source.size),
        }
        return Line(key, fields)

    def has_evidence(self, episode: Episode) -> bool:
        return bool(episode.sample.evidence.boxes) and self in expected_tools(episode)

    def is_implied(self, episode: Episode) -> bool:
        evidence = episode.sample.evidence
        return bool(evidence.spans_s and evidence.boxes)

    def is_expected(self, episode: Episode, attempt: Attempt) -> bool:
        if not self.has_evidence(episode):
            return False
        plan = episode.sample.evidence.plan or ()
        target = attempt.call.arguments["target_image"]
        if len(plan) < 2 or _is_from_another_tool(episode, target):
            return True
        return target in [step.arguments.get("target_image") for step in plan]

    def canonical(self, episode: Episode) -> tuple[Call, ...]:
        evidence = episode.sample.evidence
        images = set(evidence.box_images) or {1}
        if len(images) > 1:  # one call has one target
            return ()
        if len(evidence.boxes) == 1:
            return (CropImage(images.pop(), bbox_2d=evidence.boxes[0]).as_call(),)
        return (CropImage(images.pop(), bboxes_2d=evidence.boxes).as_call(),)

    def gate_iou(self, settings: Settings) -> float:
        return settings.crop_gate_iou

    def review(
        self, episode: Episode, attempt: Attempt, canonical: Call
    ) -> tuple[bool, float | None]:
        evidence = episode.sample.evidence
        target = attempt.call.arguments["target_image"]
        proposed: list[Sequence[float]]
        if canonical.name != self.name or _is_from_another_tool(episode, target):
            images = evidence.box_images or (None,)
            proposed = [
                picture.root_box
                for picture in attempt.pictures
                if any(_can_show(episode, picture, image) for image in images)
            ]
        elif target == canonical.arguments["target_image"]:
            proposed = [picture.box for picture in attempt.pictures if picture.box]
        else:
            proposed = []
        if not proposed:
            return False, None
        truths = evidence.boxes + evidence.original_boxes
        iou = max(box_iou(box, truth) for box in proposed for truth in truths)
        return iou >= self.gate_iou(episode.settings), iou

    def bonus(self, settings: Settings) -> float:
        return settings.crop_bonus

    def fine(self, settings: Settings) -> float:
        return settings.crop_fine

    def score(self, episode: Episode, attempts: Sequence[Attempt], valid: Sequence[int]) -> float:
        """Match crops to boxes one to one. Surplus crops dilute the sum."""
        evidence = episode.sample.evidence
        settings = episode.settings
        images: Sequence[int | None] = evidence.box_images or [None] * len(evidence.boxes)
        worth = []
        for place in valid:
            if attempts[place].call.name != self.name:
                continue
            weight = settings.later_call_weight if place else 1.0
            for picture in attempts[place].pictures:
                worth.append(
                    [
                        weight * box_iou(picture.root_box, box) * _can_show(episode, picture, image)
                        for box, image in zip(evidence.boxes, images, strict=True)
                    ]
                )
        if not worth:
            return 0.0
        score = best_matching(worth) * min(1.0, len(evidence.boxes) / len(worth))
        return score / len(evidence.boxes) if settings.average_instances else score


def best_matching(worth: Sequence[Sequence[float]]) -> float:
    """Return the greatest sum with at most one entry in each row and each column."""
    from scipy.optimize import linear_sum_assignment  # slow to import, and only rewards need it

    rows, columns = linear_sum_assignment(worth, maximize=True)
    # Summed in the columns' order, since the order of float additions shows in the last bit.
    return sum(worth[row][column] for column, row in sorted(zip(columns, rows, strict=True)))


def _cut(target: Picture, box: Box, number: int, settings: Settings) -> Picture:
    source = target.view.source
    degrees = target.view.degrees
    root_box = geometry.nest(geometry.unturn(box, degrees), target.root_box)
    pixel_box = geometry.to_pixels(root_box, source.size)
    x1, y1, x2, y2 = pixel_box
    short, long = sorted((x2 - x1, y2 - y1))
    if short == 0:
        raise Refusal(
            "empty_crop", f"The box {list(box)} is less than a pixel across. Make it larger."
        )
    if long / short >= settings.max_crop_aspect:
        raise Refusal("aspect", f"The box {list(box)} is too thin. Widen its short side.")
    view = view_of(source, settings.crop_tokens, settings, pixel_box).turned(degrees)
    return Picture(number, view, target.root, root_box, box)


def _can_show(episode: Episode, picture: Picture, image: int | None) -> bool:
    """Return whether a crop is of the image, or the moment, that an evidence box is on."""
    if not picture.root or image not in (None, picture.root):
        return False
    return not episode.sample.evidence.spans_s or shows_event(episode, picture)


def _is_from_another_tool(episode: Episode, target: int) -> bool:
    """Return whether a picture came from a tool, such as rotate, that no row's plan foresees."""
    return any(
        picture.id == target and not evidence_tool(attempt.call.name)
        for attempt in episode.attempts
        for picture in attempt.pictures
    )
