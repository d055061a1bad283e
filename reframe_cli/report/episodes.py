"""A question and its rollouts, as the page shows them."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import PureWindowsPath
from typing import Any

from reframe_agents.records.schema import StoredTurn
from reframe_cli.report.causes import looks_closer
from reframe_cli.report.playback import Playback
from reframe_cli.report.values import clip, is_number, label, short_key
from reframe_env import Sample, View
from reframe_env.files.privacy import without_home
from reframe_env.rules import gate
from reframe_env.rules.attempt import Attempt, Picture
from reframe_env.rules.rewards import reward_of
from reframe_env.rules.tools import preview
from reframe_env.tools.spans import span_of
from reframe_env.turns import Played

MAX_TOKENS = 4096
_MAX_ANSWERS = 8
_MAX_FILES = 16
_PATH_PARTS = 3

Number = Callable[[View], int]
"""Gives a view's number among the page's pictures."""


def describe_group(
    episodes: Sequence[Playback], number: Number, recipe: Mapping[str, str]
) -> dict[str, Any]:
    """Return a question, with its pictures and evidence, and each of its rollouts.

    Its `same` is what it shares with the same question in another run. Its `key` covers the
    rollouts too, so that a link never opens others.
    """
    first = episodes[0]
    sample = first.record.sample
    files = _files(sample)
    names = [file.rpartition("/")[2] for file in files]
    same = short_key(sample.id, sample.question, sample.answers, names)
    said = [[turn.text for turn in episode.record.turns] for episode in episodes]
    originals = [
        {"picture": number(view), "time": _rounded(view.source.time_s)}
        for view in first.start.originals
    ]
    return {
        "id": label(sample.id),
        "same": same,
        "key": short_key(same, said),
        "question": clip(sample.question),
        "answers": [clip(answer, 500) for answer in sample.answers[:_MAX_ANSWERS]],
        "files": files,
        "cells": list(first.cells.items()),
        "video": sample.modality == "video",
        "originals": originals,
        **_evidence(sample),
        "grader": label(first.record.settings.get("grader", "auto")),
        "unread": None if first.played else label(first.record.settings["dialect"]),
        "episodes": [_episode(episode, number, recipe) for episode in episodes],
    }


def _files(sample: Sample) -> list[str]:
    """Return the ends of the media's paths, which is how a row names them."""
    sources = [source for source in sample.sources if source.kind in ("image", "video")]
    locations = list(dict.fromkeys(source.location for source in sources))[:_MAX_FILES]
    files = []
    for location in without_home(locations):
        parts = PureWindowsPath(location).parts  # which takes both kinds of slash
        files.append(label("/".join(parts[1:][-_PATH_PARTS:])))
    return files


def _evidence(sample: Sample) -> dict[str, Any]:
    """Return where the answer is, and the original that best stands for the question."""
    evidence = sample.evidence
    boxes = []
    for place, box in enumerate(evidence.boxes):
        tight = evidence.original_boxes[place : place + 1]
        for root in _roots_of_box(sample, place):
            boxes.append({"root": root, "box": box, "tight": tight[0] if tight else None})
    telling = evidence.original_frames or evidence.frames or (1,)
    if evidence.boxes:
        telling = _roots_of_box(sample, 0)
    cover = min(max(1, telling[len(telling) // 2]), len(sample.sources))
    return {"boxes": boxes, "frames": evidence.frames, "spans": evidence.spans_s, "cover": cover}


def _roots_of_box(sample: Sample, place: int) -> tuple[int, ...]:
    """Return the originals on which an evidence box is drawn."""
    evidence = sample.evidence
    if evidence.box_images:
        return (evidence.box_images[place],)
    if sample.modality == "video" and evidence.frames:
        return evidence.frames
    return (1,)


def _episode(episode: Playback, number: Number, recipe: Mapping[str, str]) -> dict[str, Any]:
    record = episode.record
    turns = [{"text": clip(turn.text), **_training(turn)} for turn in record.turns]
    shown: dict[str, Any] = {
        "drops": episode.start.spec.drops,
        "grade": episode.grade,
        "cause": episode.cause,
        "reward": dict(episode.reward),
        "trained": _trained_reward(episode, recipe),
        "prediction": clip(record.prediction, 500),
        "stop": record.stop_reason[:40],
        "turns": turns,
    }
    if episode.played:
        ended = episode.played[-1].after
        outcome = reward_of(ended, episode.reward.answer)
        shown["faults"] = outcome.faults
        shown["iou"] = outcome.iou if outcome.valid_calls else None
        for turn, played, route in zip(turns, episode.played, gate.routes(ended), strict=False):
            turn |= _played(played, number) | {"route": route}
    return shown


def _trained_reward(episode: Playback, recipe: Mapping[str, str]) -> float | None:
    """Return the reward from which the episode's advantage was made, if that is known."""
    values = [turn.values for turn in episode.record.turns if "advantage" in turn.values]
    if not values:
        return None
    if is_number(values[0].get("reward")):
        return values[0]["reward"]
    # Release 0.1.0 did not log it, and what a user's own function gave there is lost.
    if recipe.get("algorithm.reward") != "null":
        return None
    if recipe.get("algorithm.name") not in ("grpo", "gd-grpo"):
        return None
    is_shaped = recipe.get("algorithm.shaping") == "true"
    return episode.reward.total if is_shaped else episode.reward.answer


def _played(turn: Played, number: Number) -> dict[str, Any]:
    shown: dict[str, Any] = {"text": clip(turn.proposed.text)}
    sample = turn.before.sample
    if not turn.after.done:
        shown["call"] = _call(turn.after.attempts[-1], sample, number)
        shown["hides"] = turn.after.dropped and not turn.before.dropped
    repair = turn.repair
    if repair:
        own = turn.proposed.call
        verdict = gate.review(turn.before, turn.proposed)
        shown["text"] = clip(repair.kept)
        shown["repair"] = {
            "cut": clip(turn.proposed.text.removeprefix(repair.kept)),
            "injected": clip(repair.injected),
            "rejected": _call(preview(turn.before, own), sample, number) if own else None,
            "iou": verdict.iou if verdict.replacement else None,
            "needed": verdict.needed_iou,
        }
    return shown


def _call(attempt: Attempt, sample: Sample, number: Number) -> dict[str, Any]:
    return {
        "name": clip(attempt.call.name, 60),
        "error": attempt.error and clip(attempt.reason or attempt.error, 1000),
        "output": clip(attempt.output),
        "overlap": attempt.overlap if is_number(attempt.overlap) else None,
        "span": span_of(attempt, sample),
        "pictures": [_returned(picture, attempt, sample, number) for picture in attempt.pictures],
    }


def _returned(picture: Picture, attempt: Attempt, sample: Sample, number: Number) -> dict[str, Any]:
    """Its `root` is the original to mark. A zoomed frame has none, and nor has a tool's own."""
    source = picture.view.source
    shown: dict[str, Any] = {
        "picture": number(picture.view),
        "id": picture.id,
        "caption": clip(picture.caption),
        "degrees": picture.view.degrees,
        "time": _rounded(source.time_s),
        "isFrame": picture.box is None,
    }
    is_of_original = picture.root > 0 and source == sample.sources[picture.root - 1]
    if is_of_original and looks_closer(attempt):
        shown["root"] = picture.root
        shown["box"] = [round(side, 1) for side in picture.root_box] if picture.box else None
    return shown


def _training(turn: StoredTurn) -> dict[str, Any]:
    """Return the turn's advantage, and each token's mark and two log-probabilities."""
    shown: dict[str, Any] = {}
    advantage = turn.values.get("advantage")
    if is_number(advantage):
        shown["advantage"] = advantage  # the page rounds it, and rounding twice would be off
    teacher = turn.values.get("teacher")
    if isinstance(teacher, list) and turn.pieces:
        # A repair leaves behind the log-probabilities of the tokens that it cut.
        sampled = turn.logprobs[: turn.marks.count("S")]
        student = [*sampled, *[None] * (len(turn.pieces) - len(sampled))]
        tokens = zip(turn.pieces[:MAX_TOKENS], turn.marks, student, teacher, strict=False)
        shown["tokens"] = [
            [piece[:200], mark, _rounded(own), _rounded(theirs)]
            for piece, mark, own, theirs in tokens
        ]
        shown["more"] = max(0, len(turn.pieces) - MAX_TOKENS)
    return shown


def _rounded(value: Any) -> float | None:
    return round(value, 4) if is_number(value) else None
