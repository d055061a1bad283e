"""OG-MOPD's rules: which calls are replaced by the canonical one, and which teacher scores a turn."""

from dataclasses import dataclass
from typing import Literal

from reframe_env.rules.actions import Move
from reframe_env.rules.attempt import Call
from reframe_env.rules.geometry import box_iou, frame_iou
from reframe_env.rules.state import Episode
from reframe_env.rules.tools import execute

Route = Literal["image", "video"]


@dataclass(frozen=True, slots=True)
class Verdict:
    """The call to run in place of a turn's own, if any, and the proposed call's overlap if it was scored."""

    armed: bool
    replacement: Call | None = None
    iou: float | None = None


def canonical_call(episode: Episode) -> Call | None:
    """Return the next call that fetches the evidence, if one is pending and would run."""
    pending = list(episode.sample.evidence.canonical_calls)
    for attempt in episode.attempts:
        if pending and attempt.error is None and attempt.call.name == pending[0].name:
            del pending[0]
    if not pending or episode.calls_left == 0 or execute(episode, pending[0]).error:
        return None
    return pending[0]


def review(episode: Episode, move: Move) -> Verdict:
    """Judge a turn before it runs. A call is replaced if it is missing, would fail, or misses the evidence."""
    evidence = episode.sample.evidence
    settings = episode.settings
    call = move.call
    canonical = canonical_call(episode)
    if canonical is None or not (evidence.boxes if canonical.name == "crop" else evidence.frames):
        return Verdict(armed=False)
    if call is None:
        return Verdict(armed=True, replacement=None if move.finish == "length" else canonical)
    attempt = execute(episode, call)
    if attempt.error or call.name != canonical.name:
        return Verdict(armed=True, replacement=canonical)

    if call.name == "crop":
        if call.arguments["target_image"] != canonical.arguments["target_image"]:
            return Verdict(armed=True, replacement=canonical)
        proposed = [picture.box for picture in attempt.pictures if picture.box]
        iou = max(
            box_iou(box, truth)
            for box in proposed
            for truth in evidence.boxes + evidence.original_boxes
        )
        keep = iou >= settings.crop_gate_iou
    else:
        frames = [picture.root for picture in attempt.pictures]
        iou = max(frame_iou(frames, evidence.frames), frame_iou(frames, evidence.original_frames))
        off_plan = evidence.composable and frames != list(canonical.arguments["target_frames"])
        keep = iou >= settings.select_gate_iou and not off_plan
    return Verdict(armed=True, replacement=None if keep else canonical, iou=iou)


def routes(episode: Episode) -> list[Route]:
    """Return the teacher of each turn played: the one for the tool that it ran, or else the turn before's."""
    sample = episode.sample
    route: Route = (
        "video" if sample.modality == "video" or sample.evidence.tool == "select" else "image"
    )
    by_tool: dict[str, Route] = {"crop": "image", "select": "video"}
    played = [route := by_tool.get(attempt.call.name, route) for attempt in episode.attempts]
    return [*played, route] if episode.done else played
