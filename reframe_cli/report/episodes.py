"""A group's records as the page shows them. Each is played again, and no tool is run."""

import sys
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from reframe_agents.records.replay import play_log
from reframe_agents.records.schema import Record, StoredTurn, read_record
from reframe_cli.report.album import Album
from reframe_cli.report.runs import is_number
from reframe_env import Dialect, Episode, InputError, Sample, Settings
from reframe_env.dialects.registry import load_dialect
from reframe_env.rules import gate
from reframe_env.rules.attempt import Attempt
from reframe_env.rules.rewards import reward_of
from reframe_env.rules.settings import SHIPPED_DIALECTS
from reframe_env.rules.tools import preview
from reframe_env.turns import Played

MAX_TEXT_CHARS = 16_000
MAX_TOKENS = 4096
_LARGE_PX = 1024
_MEDIUM_PX = 512
_SMALL_PX = 320
_STRIP_PX = 192


def describe_group(rows: Sequence[Mapping[str, Any]], album: Album) -> dict[str, Any]:
    """Return a question, with its pictures and evidence, and each of its rollouts."""
    records = [read_record(row) for row in rows]
    sample = records[0].sample
    settings, dialect = _rules(records[0])
    evidence = sample.evidence
    is_video = sample.modality == "video"
    side_px = _side_px(sample)
    roots = _box_roots(sample)
    telling = roots[0] if evidence.boxes else evidence.original_frames or evidence.frames or (1,)
    episodes = []
    for record in records:
        start = Episode(record.spec(sample), settings)
        played = play_log(start, record, dialect, preview) if dialect else []
        episodes.append(_episode(record, start, played, album))
    return {
        "id": _clip(sample.id, 200),
        "question": _clip(sample.question),
        "answers": [_clip(answer, 500) for answer in sample.answers[:8]],
        "video": is_video,
        "originals": [
            {"picture": album.add(view, side_px, settings), "time": _short(view.source.time_s)}
            for view in start.originals
        ],
        "boxes": [
            {"root": root, "box": box}
            for box, on in zip(evidence.boxes, roots, strict=True)
            for root in on
        ],
        "frames": evidence.frames,
        "cover": min(max(1, telling[len(telling) // 2]), len(sample.sources)),
        "unread": dialect is None and _clip(records[0].settings["dialect"], 200),
        "episodes": episodes,
    }


def _side_px(sample: Sample) -> int:
    """Return how large the originals are drawn: the more there are, the smaller."""
    if sample.modality == "video":
        return _STRIP_PX
    return _LARGE_PX if len(sample.sources) <= 4 else _MEDIUM_PX


def _box_roots(sample: Sample) -> list[tuple[int, ...]]:
    """Return, for each evidence box, the originals on which to draw it."""
    evidence = sample.evidence
    if evidence.box_images:
        return [(image,) for image in evidence.box_images]
    if sample.modality == "video" and evidence.frames:
        return [evidence.frames] * len(evidence.boxes)
    return [(1,)] * len(evidence.boxes)


def _rules(record: Record) -> tuple[Settings, Dialect | None]:
    """A stored name causes no import: a user's dialect is used only if it is loaded already."""
    name = record.settings.get("dialect", SHIPPED_DIALECTS[0])
    module, _, attribute = name.partition(":")
    if name in SHIPPED_DIALECTS or attribute in getattr(sys.modules.get(module), "__dict__", ()):
        settings = record.played_under({"dialect": name})
        return settings, _load_dialect(settings)
    return record.played_under({"dialect": SHIPPED_DIALECTS[0]}), None


_load_dialect = lru_cache(maxsize=16)(load_dialect)


def _episode(
    record: Record, start: Episode, played: Sequence[Played], album: Album
) -> dict[str, Any]:
    if record.reward is None:
        raise InputError("It has no reward.")
    turns: list[dict[str, Any]] = [{"text": _clip(turn.text)} for turn in record.turns]
    shown = {
        "drops": start.spec.drops,
        "reward": {name: round(value, 4) for name, value in record.reward},
        "prediction": _clip(record.prediction, 500),
        "stop": record.stop_reason[:40],
        "turns": turns,
    }
    if played:
        outcome = reward_of(played[-1].after, record.reward.answer)
        shown |= {
            "faults": outcome.faults,
            "iou": round(outcome.iou, 3) if outcome.valid_calls else None,
        }
        for turn, again, route in zip(turns, played, gate.routes(played[-1].after), strict=False):
            turn |= _played(again, album) | {"route": route}
    for turn, stored in zip(turns, record.turns, strict=True):
        turn |= _training(stored)
    return shown


def _played(turn: Played, album: Album) -> dict[str, Any]:
    shown: dict[str, Any] = {"text": _clip(turn.proposed.text)}
    own = turn.proposed.call
    settings = turn.before.settings
    if not turn.after.done:
        shown["call"] = _call(turn.after.attempts[-1], album, settings)
        shown["hides"] = turn.after.dropped > turn.before.dropped
    repair = turn.repair
    if repair:
        verdict = gate.review(turn.before, turn.proposed)
        shown["text"] = _clip(repair.kept)
        shown["repair"] = {
            "cut": _clip(turn.proposed.text.removeprefix(repair.kept)),
            "injected": _clip(repair.injected),
            "rejected": own and _call(preview(turn.before, own), album, settings),
            "iou": verdict.iou if verdict.replacement else None,
            "needed": verdict.needed_iou,
        }
    return shown


def _call(attempt: Attempt, album: Album, settings: Settings) -> dict[str, Any]:
    return {
        "name": _clip(attempt.call.name, 60),
        "error": attempt.error and _clip(attempt.reason or attempt.error, 1000),
        "output": _clip(attempt.text, 2000),
        "pictures": [
            {
                "picture": album.add(
                    picture.view, _MEDIUM_PX if len(attempt.pictures) <= 4 else _SMALL_PX, settings
                ),
                "id": picture.id,
                "root": picture.root,
                "time": None if attempt.pure else _short(picture.view.source.time_s),
                "box": [round(side, 1) for side in picture.root_box] if picture.box else None,
            }
            for picture in attempt.pictures
        ],
    }


def _training(turn: StoredTurn) -> dict[str, Any]:
    """Return the turn's advantage, and each token's mark and two log-probabilities."""
    shown: dict[str, Any] = {}
    advantage = turn.values.get("advantage")
    if is_number(advantage):
        shown["advantage"] = _short(advantage)
    teacher = turn.values.get("teacher")
    if isinstance(teacher, list) and turn.pieces:
        # A repair leaves behind the log-probabilities of the tokens that it cut.
        sampled = turn.logprobs[: turn.marks.count("S")]
        student = [*sampled, *[None] * (len(turn.pieces) - len(sampled))]
        tokens = zip(turn.pieces[:MAX_TOKENS], turn.marks, student, teacher, strict=False)
        shown["tokens"] = [
            [piece[:200], mark, _short(own), _short(theirs)] for piece, mark, own, theirs in tokens
        ]
        shown["more"] = max(0, len(turn.pieces) - MAX_TOKENS)
    return shown


def _short(value: Any) -> float | None:
    return round(value, 3) if is_number(value) else None


def _clip(text: str, most: int = MAX_TEXT_CHARS) -> str:
    """Keep both ends of a long text, since a call or an answer comes last."""
    if len(text) <= most:
        return text
    return (
        f"{text[: most // 2]} [… {len(text) - most:,} characters left out …] {text[-(most // 2) :]}"
    )
