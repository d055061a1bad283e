"""Whether a policy aims: how often what it fetched holds the evidence, and a fixed view would."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median_high

import numpy as np
from numpy.typing import NDArray

from reframe_env import Episode
from reframe_env.rules.geometry import GRID, Box, area

HELD_SHARE = 0.9
_TOLERANCE = 1e-9  # so that exactly nine tenths count, however the floats round
_CELLS_AT_A_TIME = 2**22


@dataclass(frozen=True, slots=True)
class Aim:
    """A row's tight evidence, and what one episode fetched of it. The row has boxes or frames.

    Attributes:
        held: Whether the returned views cover nine tenths of each box, or of the frames.
        size: The width and height on the grid of the largest crop, or the number of frames
            fetched and 1. It is (0, 0) if nothing came back.
        one_picture: Whether one crop could reach all the boxes.
    """

    held: bool
    size: tuple[int, int]
    boxes: tuple[Box, ...] = ()
    frames: tuple[int, ...] = ()
    one_picture: bool = True


@dataclass(frozen=True, slots=True)
class FixedView:
    """The best view that looks at no picture, for the rows that share a question's text.

    Attributes:
        where: A box on the grid, or the first and the last frame. None if nothing was fetched.
        held: Whether it holds the evidence, by each row's index.
    """

    question: str
    kind: str
    where: tuple[int, ...] | None
    held: Mapping[int, bool]


def aim_of(episode: Episode) -> Aim | None:
    """Return how well an episode aimed, if its row has evidence."""
    evidence = episode.sample.evidence
    # A picture that a tool made has no root, and shows no part of the source.
    pictures = [picture for picture in episode.returned if picture.root]
    if evidence.original_boxes:
        boxes = evidence.original_boxes
        # Boxes without an image are on any of the images, or on the evidence's frames.
        places: list[Sequence[int]] = [[image] for image in evidence.box_images]
        places = places or [evidence.original_frames] * len(boxes)
        crops = [picture for picture in pictures if picture.box is not None]
        held = all(
            any(_covers(crop.root_box, box) for crop in crops if not roots or crop.root in roots)
            for box, roots in zip(boxes, places, strict=True)
        )
        x1, y1, x2, y2 = max((crop.root_box for crop in crops), key=area, default=(0, 0, 0, 0))
        size = (math.ceil(x2 - x1 - _TOLERANCE), math.ceil(y2 - y1 - _TOLERANCE))
        return Aim(held, size, boxes=boxes, one_picture=len(set(evidence.box_images)) <= 1)
    if evidence.original_frames:
        frames = evidence.original_frames
        fetched = {picture.root for picture in pictures}
        held = len(fetched.intersection(frames)) >= _frames_needed(frames)
        return Aim(held, (len(fetched), 1) if fetched else (0, 0), frames=frames)
    return None


def fixed_views(rows: Mapping[int, tuple[str, Aim]]) -> list[FixedView]:
    """Return the best fixed view for each distinct question, from each row's question and aim.

    It has the median size of what the policy fetched for that question. It is placed with
    hindsight, on these very rows, so no fixed view of that size could have done better.
    """
    groups: dict[tuple[str, str], dict[int, Aim]] = defaultdict(dict)
    for index, (question, aim) in sorted(rows.items()):
        groups[question, "box" if aim.boxes else "frames"][index] = aim
    views = []
    for (question, kind), aims in groups.items():
        sizes = [aim.size for aim in aims.values() if all(aim.size)]
        if not sizes:
            views.append(FixedView(question, kind, None, dict.fromkeys(aims, False)))
            continue
        width = median_high(size[0] for size in sizes)
        height = median_high(size[1] for size in sizes)
        if kind == "box":
            where, held = _best_box(list(aims.values()), width, height)
        else:
            where, held = _best_frames(list(aims.values()), width)
        views.append(FixedView(question, kind, where, dict(zip(aims, held, strict=True))))
    return views


def _covers(crop: Sequence[float], box: Box) -> bool:
    width = min(crop[2], box[2]) - max(crop[0], box[0])
    height = min(crop[3], box[3]) - max(crop[1], box[1])
    return width > 0 and height > 0 and width * height >= HELD_SHARE * area(box) - _TOLERANCE


def _frames_needed(frames: Sequence[int]) -> int:
    return math.ceil(HELD_SHARE * len(frames) - _TOLERANCE)


def _best_frames(aims: Sequence[Aim], count: int) -> tuple[tuple[int, ...], list[bool]]:
    """Return the run of `count` frames that holds the most rows, and which rows it holds."""
    firsts = np.arange(1, max(max(aim.frames) for aim in aims) + 1)
    held = []  # [rows, firsts]
    for aim in aims:
        frames = sorted(aim.frames)
        within = np.searchsorted(frames, firsts + count) - np.searchsorted(frames, firsts)
        held.append(within >= _frames_needed(frames))
    best = int(np.argmax(np.sum(held, axis=0)))
    first = int(firsts[best])
    return (first, first + count - 1), [bool(row[best]) for row in held]


def _best_box(aims: Sequence[Aim], width: int, height: int) -> tuple[tuple[int, ...], list[bool]]:
    """Return the crop of this size that holds the most rows, and which rows it holds.

    Every place on the grid is tried. For one left edge, the top edges that hold a row form a range,
    so a sweep over the ends of the ranges finds the top edge that lies in the most.
    """
    lefts = np.arange(GRID - width + 1)
    step = max(1, _CELLS_AT_A_TIME // len(aims))
    most = -1
    left = top = 0
    for start in range(0, len(lefts), step):
        some = lefts[start : start + step]
        ranges = np.array([_tops_that_hold(aim, some, width, height) for aim in aims])
        lows = ranges[:, 0].T  # [lefts, rows]
        highs = ranges[:, 1].T
        # An odd number opens a range, and an even one closes it, before any opens at that edge.
        ends = np.sort(np.concatenate([2 * lows + 1, 2 * highs + 2], axis=1), axis=1)
        counts = np.cumsum(2 * (ends % 2) - 1, axis=1)
        row, column = np.unravel_index(np.argmax(counts), counts.shape)
        if counts[row, column] > most:
            most = int(counts[row, column])
            left = int(some[row])
            top = int(ends[row, column]) // 2
    crop = (left, top, left + width, top + height)
    return crop, [aim.one_picture and all(_covers(crop, box) for box in aim.boxes) for aim in aims]


def _tops_that_hold(
    aim: Aim, lefts: NDArray[np.int_], width: int, height: int
) -> NDArray[np.int16]:
    """Return [2, lefts]: the lowest and highest top edge that holds the row, or else 0 and -1."""
    low = np.zeros(len(lefts))
    high = np.full(len(lefts), float(GRID - height))
    possible = np.full(len(lefts), aim.one_picture)
    for box in aim.boxes:
        x1, y1, x2, y2 = box
        shared_width = np.minimum(lefts + width, x2) - np.maximum(lefts, x1)
        needed_height = np.ceil((HELD_SHARE * area(box) - _TOLERANCE) / np.maximum(shared_width, 1))
        possible &= (shared_width > 0) & (needed_height <= min(height, y2 - y1))
        low = np.maximum(low, y1 + needed_height - height)
        high = np.minimum(high, y2 - needed_height)
    possible &= low <= high
    return np.array([np.where(possible, low, 0), np.where(possible, high, -1)], dtype=np.int16)
