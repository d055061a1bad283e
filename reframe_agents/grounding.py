"""Finding a question's evidence from its answer: the view that makes the answer most likely.

Each candidate view is shown alone with the question, and no tool is offered. So the model need not
know how to call one, and it cannot read the answer off the whole picture instead.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import torch

from reframe_agents.baselines import OraclePolicy
from reframe_agents.evaluation.aim import aim_of
from reframe_agents.models.model import Model
from reframe_agents.rollout import Rollouts
from reframe_agents.scoring.scorer import Scorer
from reframe_agents.trajectory import Turn
from reframe_env import Answer, Call, Episode, EpisodeSpec, Reply, Sample, View
from reframe_env.rules import geometry
from reframe_env.rules.answers import extract_answer
from reframe_env.rules.attempt import Attempt, Picture
from reframe_env.rules.geometry import GRID, Box, Size
from reframe_env.rules.settings import Settings
from reframe_env.rules.view import view_of

MIN_GAIN = math.log(2)  # for an answer of one token
MIN_TOKEN_PROBABILITY = 0.3
_FIRST_SIDE = 500
_FIRST_BAND = 250
_MOST_BANDS = 10
# 330 a side is the most that still counts as worth a crop, once the default expansion is added.
_NARROWING = 0.66
_GAIN_TO_KEEP = 0.5
_SPANS_END_TO_END = 6
_TOKENS_PER_PASS = 4096
_PLACEHOLDER = "\0"

Candidate = tuple[Picture, ...]
"""One crop, or a run of a video's candidate frames."""


@dataclass(frozen=True, slots=True)
class Grounding:
    """The best view for one question.

    Attributes:
        score: The answer's log-likelihood in it.
        baseline: The lower quartile of that over the first views.
        clear: Whether the gain, and the likelihood itself, are high enough to call it evidence.
        views: How many views were scored.
    """

    sample: Sample
    best: Candidate
    score: float
    baseline: float
    clear: bool
    views: int

    @property
    def gain(self) -> float:
        return self.score - self.baseline

    def holds_truth(self, settings: Settings) -> bool | None:
        """Return whether the view holds the row's own evidence, as an evaluation counts that."""
        attempt = Attempt(Call("ground", {}), self.best)
        aim = aim_of(Episode(EpisodeSpec(self.sample), settings, (attempt,)))
        return aim.held if aim else None


class Grounder:
    """Scores views with one model. Its cache of features shares them between questions."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.settings = model.settings
        self.scorer = Scorer()
        self.rollouts = Rollouts(OraclePolicy(), model.settings, chat=model.chat)

    def ground(self, samples: Sequence[Sample]) -> list[Grounding]:
        """Return the best view for each sample. All must have answers."""
        first = [first_candidates(sample, self.settings) for sample in samples]
        first_scores = self._score(samples, first)
        found = [
            self._choose(sample, candidates, scores)
            for sample, candidates, scores in zip(samples, first, first_scores, strict=True)
        ]
        # Only a clear view is narrowed, so that the other rows cost nothing more.
        parts = [narrower(one.best, self.settings) if one.clear else [] for one in found]
        part_scores = self._score(samples, parts)
        return [_narrowed(*case) for case in zip(found, parts, part_scores, strict=True)]

    def _choose(
        self, sample: Sample, candidates: Sequence[Candidate], scores: Sequence[float]
    ) -> Grounding:
        highest = max(scores)
        best = candidates[scores.index(highest)]
        # Not the median: views overlap, and a page may repeat its answer, so most may show it.
        baseline = float(np.quantile(scores, 0.25))
        count = len(self._answer_ids(sample))
        # Chance differences between views add up over an answer's tokens, as the root of their
        # number. And a view in which the model still cannot read the answer shows nothing.
        stands_out = highest - baseline >= MIN_GAIN * math.sqrt(count)
        is_readable = highest / count >= math.log(MIN_TOKEN_PROBABILITY)
        return Grounding(
            sample, best, highest, baseline, stands_out and is_readable, len(candidates)
        )

    def _score(
        self, samples: Sequence[Sample], candidates: Sequence[Sequence[Candidate]]
    ) -> list[list[float]]:
        """Return the log-likelihood of each sample's answer in each of its candidates."""
        turns = [
            self._turn(sample, candidate)
            for sample, own in zip(samples, candidates, strict=True)
            for candidate in own
        ]
        totals = []
        with torch.no_grad():
            for part in self.scorer.split(turns, _TOKENS_PER_PASS):
                logprobs = self.scorer(self.model, turns[part])
                lengths = [len(turn.ids) for turn in turns[part]]
                totals += [piece.sum().item() for piece in logprobs.split(lengths)]
        scores = iter(totals)
        return [[next(scores) for _ in own] for own in candidates]

    def _turn(self, sample: Sample, candidate: Candidate) -> Turn:
        views = {picture.view.source: picture.view for picture in candidate}
        shown = Sample(sample.id, sample.question, (), tuple(views))
        episode = Episode(EpisodeSpec(shown, "direct"), self.settings)
        dialect = self.rollouts.dialect
        messages = tuple(
            replace(
                message,
                parts=tuple(
                    views[part.source] if isinstance(part, View) else part for part in message.parts
                ),
            )
            for message in dialect.conversation(episode, ())
        )
        # What leads up to the answer, such as \boxed{, is given, so that only the answer is scored.
        lead_in = dialect.write(Answer(_PLACEHOLDER), episode).partition(_PLACEHOLDER)[0]
        context = self.rollouts.context(episode, messages).segments
        if lead_in:
            context = (*context, self.model.chat.encode_reply(lead_in))
        return Turn(Reply(""), "", None, context, self._answer_ids(sample))

    def _answer_ids(self, sample: Sample) -> tuple[int, ...]:
        gold = sample.answers[0]
        return self.model.chat.encode_reply(extract_answer(gold) or gold)


def first_candidates(sample: Sample, settings: Settings) -> list[Candidate]:
    """Return about nine overlapping views of each picture, or of the video.

    They depend on the media and the settings alone, and never on the question.
    """
    if sample.modality == "video":
        return list(_runs_of_frames(sample, settings))
    # A model that was taught whole rows or columns is shown those.
    least = _FIRST_BAND if GRID in settings.min_box else _FIRST_SIDE
    width, height = (_snapped(least, side, settings.box_step) for side in settings.min_box)
    boxes = _tile((width, height), settings.box_step)
    wholes = [
        Picture(number, view_of(source, settings.crop_tokens, settings), number)
        for number, source in enumerate(sample.sources, 1)
    ]
    return [crop for whole in wholes for crop in _crops(whole, boxes, settings)]


def narrower(candidate: Candidate, settings: Settings) -> list[Candidate]:
    """Return the corners of a crop, as far as `min_box` allows any. Frames are not narrowed."""
    box = candidate[0].box
    if box is None:
        return []
    x1, y1, x2, y2 = box
    width = _snapped(_NARROWING * (x2 - x1), settings.min_box[0], settings.box_step)
    height = _snapped(_NARROWING * (y2 - y1), settings.min_box[1], settings.box_step)
    corners = dict.fromkeys(
        (left, top, left + width, top + height)
        for top, left in product((y1, y2 - height), (x1, x2 - width))
    )
    corners.pop(box, None)
    return list(_crops(candidate[0], list(corners), settings))


def _narrowed(found: Grounding, parts: Sequence[Candidate], scores: Sequence[float]) -> Grounding:
    """Take the best part of a view, unless the evidence is too large for any."""
    found = replace(found, views=found.views + len(parts))
    if not parts or max(scores) - found.baseline < _GAIN_TO_KEEP * found.gain:
        return found
    return replace(found, best=parts[scores.index(max(scores))], score=max(scores))


def _snapped(length: float, least: int, step: int) -> int:
    """Return `length` rounded down to the step, but no less than `least` rounded up to it."""
    return min(GRID, step * max(1, int(length // step), math.ceil(least / step)))


def _tile(size: Size, step: int) -> list[Box]:
    width, height = size
    # Bands move one way only, so they can afford to overlap by two thirds and not by half.
    overlaps = 3 if GRID in size else 2
    lefts, tops = (
        _starts(GRID - side, max(side / overlaps, (GRID - side) / (_MOST_BANDS - 1)), step)
        for side in size
    )
    return [(left, top, left + width, top + height) for top, left in product(tops, lefts)]


def _starts(last: int, stride: float, step: int = 1) -> list[int]:
    """Return evenly spread multiples of `step` from 0 to `last`, about `stride` apart."""
    gaps = max(1, math.ceil(last / stride - 1e-9))
    return sorted({min(last, step * round(last * gap / gaps / step)) for gap in range(gaps + 1)})


def _crops(of: Picture, boxes: Sequence[Box], settings: Settings) -> Iterator[Candidate]:
    source = of.view.source
    for box in boxes:
        x1, y1, x2, y2 = geometry.to_pixels(box, source.size)
        if x1 < x2 and y1 < y2:
            view = view_of(source, settings.crop_tokens, settings, (x1, y1, x2, y2))
            yield (Picture(of.id, view, of.root, box, box),)


def _runs_of_frames(sample: Sample, settings: Settings) -> Iterator[Candidate]:
    count = len(sample.sources)
    length = math.ceil(count / _SPANS_END_TO_END)
    budget = max(1, min(settings.selected_frame_tokens, settings.select_tokens // length))
    for start in _starts(count - length, math.ceil(length / 2)):
        yield tuple(
            Picture(number, view_of(sample.sources[number - 1], budget, settings), number)
            for number in range(start + 1, start + length + 1)
        )
