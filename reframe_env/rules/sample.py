"""A question, its pictures and where the answer can be seen."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from reframe_env.rules import geometry
from reframe_env.rules.attempt import Call
from reframe_env.rules.geometry import Box
from reframe_env.rules.settings import Settings
from reframe_env.rules.toolbox import own_tool
from reframe_env.rules.view import Source
from reframe_env.rules.windows import central_window

Applicability = Literal[
    "beneficial", "neutral", "non_beneficial", "conflicting", "unlabelled", "unannotated"
]
PlacedBox = tuple[Sequence[float], int]  # a box in pixels, and the image that it is on


@dataclass(frozen=True, slots=True)
class Evidence:
    """Where the answer is, and whether a tool helps to see it.

    Attributes:
        tool: The expected tool. It also picks the reward's constants.
        applicability: "unlabelled" rows have no verdict but, unlike "unannotated" ones, can lose
            their originals.
            A "conflicting" row is marked both neutral and non-beneficial, and is rewarded as both.
        boxes: One expanded grid box per instance; `original_boxes` are the same before expansion.
        box_images: The image that each box is on. Empty means any image.
        focus_box: One expanded box around all instances, for the dependence study.
        frames: Expanded candidate indices; `original_frames` are the same before expansion.
        spans_s: The seconds of the video that `frames` were found from, as the row gives them.
        plan: Calls that override the derived canonical action. An empty plan turns the gate off.
        composable: The plan selects and then crops, so its selection must be followed exactly.
        box_step: The edges of `boxes` are multiples of this.
    """

    tool: str | None = None
    applicability: Applicability = "unannotated"
    boxes: tuple[Box, ...] = ()
    original_boxes: tuple[Box, ...] = ()
    box_images: tuple[int, ...] = ()
    focus_box: Box | None = None
    frames: tuple[int, ...] = ()
    original_frames: tuple[int, ...] = ()
    plan: tuple[Call, ...] | None = None
    composable: bool = False
    spans_s: tuple[tuple[float, float], ...] = field(default=(), repr=False)
    box_step: int = 1

    @property
    def graded(self) -> bool:
        return self.applicability in ("beneficial", "neutral", "conflicting")


@dataclass(frozen=True, slots=True)
class Sample:
    """One question.

    Attributes:
        question: The text, options included.
        answers: The gold answer, then any others that are accepted. Empty if it is not known.
        sources: The images, or the video's candidate frames in order.
        extra: The row's other columns, for graders, tools and scores by column.
        grader: The shipped grader that `env.grader=auto` means for this row.
        benchmark_rule: What `auto` means instead for a benchmark's question. It scores the
            extracted answer and the whole last turn.
    """

    id: str
    question: str
    answers: tuple[str, ...]
    sources: tuple[Source, ...]
    modality: Literal["image", "video"] = "image"
    evidence: Evidence = Evidence()
    # Samples are dictionary keys and caches use their repr. These three are in neither.
    extra: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    grader: str = field(default="standard", compare=False, repr=False)
    benchmark_rule: Callable[[str, str], float] | None = field(
        default=None, compare=False, repr=False
    )


def box_evidence(
    boxes_px: Sequence[Sequence[float]],
    images: Sequence[int],
    sources: Sequence[Source],
    settings: Settings,
) -> Evidence:
    """Expand tight pixel boxes once, into windows, and label the row by how much those cover."""

    def window(box_px: Sequence[float], image: int) -> Box:
        size = sources[image - 1].size
        expanded = geometry.expand_box(box_px, size, settings.box_expansion)
        return central_window(geometry.to_grid(expanded, size), settings.min_box, settings.box_step)

    placed = list(zip(boxes_px, images, strict=True))
    if any(settings.min_box) or settings.box_step > 1:
        placed = _merge_neighbours(placed, window)
    boxes = tuple(window(box, image) for box, image in placed)
    on_one_image = len(set(images)) == 1
    return Evidence(
        tool=own_tool("image"),
        applicability=_by_coverage(sum(map(geometry.area, boxes)) / geometry.GRID**2, settings),
        boxes=boxes,
        original_boxes=tuple(
            geometry.to_grid(box, sources[image - 1].size) for box, image in placed
        ),
        box_images=tuple(image for _, image in placed),
        focus_box=window(geometry.enclose(boxes_px), images[0]) if on_one_image else None,
        box_step=settings.box_step,
    )


def _merge_neighbours(
    placed: Sequence[PlacedBox], window: Callable[[Sequence[float], int], Box]
) -> list[PlacedBox]:
    """Join boxes whose windows overlap, so that an answer on two lines is one crop and not two."""
    merged: list[PlacedBox] = []
    for box, image in placed:
        while True:
            neighbours = [
                other
                for other, other_image in merged
                if other_image == image
                and geometry.box_iou(window(other, image), window(box, image)) > 0
            ]
            if not neighbours:
                break
            merged = [item for item in merged if item[1] != image or item[0] not in neighbours]
            box = geometry.enclose([box, *neighbours])
        merged.append((box, image))
    return merged


def frame_evidence(frames: Iterable[int], count: int, settings: Settings) -> Evidence:
    """Expand frames once, and label the row by the share of `count` candidates that they cover."""
    original = tuple(sorted(set(frames)))
    expanded = geometry.expand_frames(original, count, settings.frame_expansion)
    return Evidence(
        own_tool("video"),
        _by_coverage(len(expanded) / count, settings),
        frames=expanded,
        original_frames=original,
    )


def _by_coverage(coverage: float, settings: Settings) -> Applicability:
    if coverage <= settings.beneficial_coverage:
        return "beneficial"
    return "neutral" if coverage <= settings.neutral_coverage else "non_beneficial"
