"""`select`: some of a video's candidate frames, in more detail.

The order of the checks is part of the rules: it decides which error a call gets.
"""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from reframe_env.rules.attempt import Attempt, Call, Picture, Refusal, ToolAction
from reframe_env.rules.geometry import frame_iou
from reframe_env.rules.settings import Settings
from reframe_env.rules.state import Episode
from reframe_env.rules.tools import Arguments, EvidenceTool, Line, expected_tools, stand_ins
from reframe_env.rules.view import count_tokens, view_of
from reframe_env.tools.spans import falls_between_candidates


@dataclass(frozen=True, slots=True)
class SelectFrames(ToolAction):
    """Look closer at some of a video's candidate frames, numbered from 1."""

    target_frames: Sequence[int]

    def as_call(self) -> Call:
        return Call(Select.name, {"target_frames": self.target_frames}).as_call()


def selection(episode: Episode) -> tuple[int, ...]:
    """Return the frames of the latest successful select."""
    for attempt in reversed(episode.attempts):
        if attempt.call.name == Select.name and attempt.pictures:
            return tuple(picture.root for picture in attempt.pictures)
    return ()


def tokens_used(episode: Episode) -> int:
    """Return how much of `select_tokens` is spent."""
    return sum(
        count_tokens(picture.view, episode.settings)
        for attempt in episode.attempts
        if attempt.call.name == Select.name
        for picture in attempt.pictures
    )


def most_frames(episode: Episode) -> int:
    """Return how many frames the next select may ask for."""
    count = len(selection(episode) or episode.sample.sources)
    return math.floor(count * episode.settings.max_select_share)


class Select(EvidenceTool):
    name = "select"
    description = "Return frames of the video in more detail."
    parameters = {  # noqa: RUF012
        "type": "object",
        "properties": {"target_frames": {"type": "array", "items": {"type": "integer"}}},
        "required": ["target_frames"],
    }
    modalities = ("video",)
    wording = {"target_frames": "select_frames"}  # noqa: RUF012
    route = "video"

    def check(self, episode: Episode, arguments: Arguments) -> tuple[Picture, ...]:
        settings = episode.settings
        frames = _read_frames(episode, arguments.get("target_frames"))
        previous = selection(episode)
        if episode.dropped and not previous:
            raise Refusal(
                "video_dropped",
                "The video is gone, so no frame can be selected. Use what was returned.",
            )
        if previous and not set(frames) < set(previous):
            raise Refusal(
                "not_subset", f"Choose some of the frames already selected: {list(previous)}."
            )
        most = most_frames(episode)
        if len(frames) > most:
            raise Refusal(
                "too_many_frames", f"At most {most} frames can be selected now. Ask for fewer."
            )

        left = settings.select_tokens - tokens_used(episode)
        reserve = 0
        if episode.calls_left > 1:  # keep room for a later call that narrows this one
            reserve = math.floor(len(frames) * settings.max_select_share)
        share = left // (len(frames) + reserve)
        if share < settings.min_selected_frame_tokens:
            raise Refusal("token_budget", "There is no room for that many frames. Ask for fewer.")
        budget = min(settings.selected_frame_tokens, share)
        sources = episode.sample.sources
        return tuple(
            Picture(number, view_of(sources[frame - 1], budget, settings), frame)
            for number, frame in enumerate(frames, episode.next_id)
        )

    def example(self, rng: random.Random, episode: Episode | None = None) -> ToolAction:
        frames: Sequence[int] = range(1, 9)
        if episode is not None:
            frames = selection(episode) or range(1, len(episode.sample.sources) + 1)
        return SelectFrames(sorted(rng.sample(frames, rng.randint(1, max(1, len(frames) // 2)))))

    def heading(self, episode: Episode, attempt: Attempt) -> Line:
        fields = {
            "frames": [picture.root for picture in attempt.pictures],
            "count": len(episode.sample.sources),
            "first_id": attempt.pictures[0].id,
            "last_id": attempt.pictures[-1].id,
        }
        return Line("select_result", fields)

    def label(self, episode: Episode, attempt: Attempt, picture: Picture) -> None:
        """The heading has numbered them all."""

    def has_evidence(self, episode: Episode) -> bool:
        if not episode.sample.evidence.frames or self not in expected_tools(episode):
            return False
        # The nearest candidates are evidence only while nothing can fetch the event itself.
        return not (falls_between_candidates(episode.sample) and stand_ins(episode))

    def canonical(self, episode: Episode) -> tuple[Call, ...]:
        return (SelectFrames(episode.sample.evidence.frames).as_call(),)

    def gate_iou(self, settings: Settings) -> float:
        return settings.select_gate_iou

    def review(
        self, episode: Episode, attempt: Attempt, canonical: Call
    ) -> tuple[bool, float | None]:
        evidence = episode.sample.evidence
        frames = [picture.root for picture in attempt.pictures]
        iou = max(frame_iou(frames, evidence.frames), frame_iou(frames, evidence.original_frames))
        # A plan's crop names a picture by its number, which another selection would shift.
        planned = canonical.arguments.get("target_frames", frames)
        off_plan = evidence.composable and frames != list(planned)
        return iou >= self.gate_iou(episode.settings) and not off_plan, iou

    def bonus(self, settings: Settings) -> float:
        return settings.select_bonus

    def fine(self, settings: Settings) -> float:
        return settings.select_fine

    def score(self, episode: Episode, attempts: Sequence[Attempt], valid: Sequence[int]) -> float:
        """Score the last select alone. If it was a mistake, the earlier ones earn nothing."""
        places = [place for place, attempt in enumerate(attempts) if attempt.call.name == self.name]
        if not places or places[-1] not in valid:
            return 0.0
        weight = episode.settings.later_call_weight if len(attempts) > 1 else 1.0
        return weight * frame_iou(selection(episode), episode.sample.evidence.frames)


def _read_frames(episode: Episode, frames: object) -> Sequence[int]:
    if not isinstance(frames, list | tuple) or {type(frame) for frame in frames} != {int}:
        raise Refusal(
            "bad_frames_type", "Give target_frames as a list of integers, such as [3, 4, 5]."
        )
    if any(a >= b for a, b in pairwise(frames)):
        raise Refusal("frames_order", "List the frames in increasing order, each once.")
    if episode.sample.modality != "video":
        raise Refusal("frames_range", "There is no video to select from.")
    count = len(episode.sample.sources)
    if frames[0] < 1 or frames[-1] > count:
        raise Refusal("frames_range", f"Frames run from 1 to {count}.")
    return frames
