"""Questions about drawn scenes, which need no file and no download."""

from dataclasses import replace
from typing import Literal

from pydantic import BaseModel, Field, PositiveInt, ValidationError

from reframe_env.datasets.lazy import Lazy
from reframe_env.errors import InputError, explain
from reframe_env.media.scenes import DIRECTIONS, Tile, scene, times_s
from reframe_env.rules.geometry import GRID, Box
from reframe_env.rules.sample import Evidence, Sample, box_evidence, frame_evidence
from reframe_env.rules.settings import Settings
from reframe_env.rules.view import Source

LETTERS = dict(zip(DIRECTIONS, "ABCD", strict=True))
QUESTION = "Which way do the stripes run on the {colour} tile?" + "".join(
    f"\n{letter}. {direction}" for direction, letter in LETTERS.items()
)
BOX_STEP = 50  # evidence boxes are round numbers, which a tiny vocabulary can spell


class _Options(BaseModel, extra="forbid"):
    task: Literal["image", "video", "mix", "crowded", "brief"]
    size: Literal["full", "tiny"] = "full"
    split: str = "train"
    seed: int = 0
    rows: PositiveInt = 100_000
    evidence: int = Field(100, ge=0, le=100)  # the percentage of rows that keep theirs


class DrawnTasks(Lazy[Sample]):
    """One question on each of many scenes. Other splits and seeds share no scene."""

    def __init__(self, options: _Options, settings: Settings) -> None:
        self.options = options
        self.settings = settings

    @classmethod
    def from_name(cls, name: str, settings: Settings) -> "DrawnTasks":
        """Read a name such as `drawn:image,size=tiny,split=test,rows=600`."""
        task, *pairs = name.removeprefix("drawn:").replace(" ", "").split(",")
        given = {"task": task}
        for pair in pairs:
            key, _, value = pair.partition("=")
            given[key] = value
        try:
            return cls(_Options.model_validate(given), settings)
        except ValidationError as error:
            raise InputError(f"{name}: {explain(error, known=_Options.model_fields)}") from None

    def __len__(self) -> int:
        return self.options.rows

    def describe(self) -> tuple[object, tuple[str, ...]]:
        """Return what `dataset_fingerprint` needs: a scene is decided by its name."""
        return self.options, ()

    def _get(self, index: int) -> Sample:
        options = self.options
        kind = ("image", "video")[index % 2] if options.task == "mix" else options.task
        name = f"{options.size}/{kind}/{options.split}-{options.seed}-{index}"
        sample = ask_about(name, scene(name).tiles[0], self.settings)
        # Rows go in pairs, so that the two tasks of a mix keep the same share.
        has_evidence = index // 2 * options.evidence % 100 < options.evidence
        return sample if has_evidence else replace(sample, evidence=Evidence())


def ask_about(name: str, tile: Tile, settings: Settings) -> Sample:
    """Return the question about one tile of the named scene."""
    drawn = scene(name)
    size = drawn.side_px, drawn.side_px
    question = QUESTION.format(colour=tile.colour)
    answers = (f"\\boxed{{{LETTERS[tile.direction]}}}",)
    if drawn.candidate_step > 1:
        times = times_s(name)
        numbers = range(0, drawn.num_frames, drawn.candidate_step)
        frames = tuple(Source("drawn", name, size, frame, times[frame]) for frame in numbers)
        before = (tile.frames.start - 1) // drawn.candidate_step + 1
        span = times[tile.frames[0] - 1], times[tile.frames[-1] - 1]
        evidence = replace(frame_evidence([before], len(frames), settings), spans_s=(span,))
        return Sample(name, question, answers, frames, "video", evidence)
    if drawn.num_frames > 1:
        frames = tuple(Source("drawn", name, size, frame) for frame in range(drawn.num_frames))
        evidence = frame_evidence(tile.frames, len(frames), settings)
        return Sample(name, question, answers, frames, "video", evidence)
    sources = (Source("drawn", name, size),)
    evidence = box_evidence([tile.box_px], [1], sources, settings)
    box = round_box(evidence.boxes[0])
    evidence = replace(evidence, boxes=(box,), focus_box=box)
    return Sample(name, question, answers, sources, "image", evidence)


def round_box(box: tuple[float, ...]) -> Box:
    x1, y1, x2, y2 = (min(GRID, max(0, round(value / BOX_STEP) * BOX_STEP)) for value in box)
    return x1, y1, x2, y2
