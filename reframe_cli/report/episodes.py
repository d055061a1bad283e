"""A group's records as the page shows them. Each is played again, to learn what its calls returned."""

import json
import sys
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from pydantic import BaseModel, FiniteFloat

from reframe_agents.records.replay import Played, play_log, read_log
from reframe_agents.records.schema import sample_of
from reframe_cli.report.album import Album
from reframe_cli.report.runs import is_number
from reframe_env import Dialect, Episode, EpisodeSpec, InputError, Settings
from reframe_env.dialects.registry import load_dialect
from reframe_env.rules import gate
from reframe_env.rules.attempt import Attempt
from reframe_env.rules.rewards import reward_of
from reframe_env.rules.settings import RELEASED_DEFAULTS, SHIPPED_DIALECTS
from reframe_env.rules.tools import execute

MAX_TEXT_CHARS = 16_000
MAX_TOKENS = 4096
_LARGE_PX = 1024
_MEDIUM_PX = 512
_SMALL_PX = 320
_STRIP_PX = 192


class _Turn(BaseModel):
    text: str
    marks: str = ""
    pieces: list[str] = []
    logprobs: list[float | None] = []
    values: dict[str, Any] = {}


class _Reward(BaseModel):
    answer: FiniteFloat
    call: FiniteFloat
    observation: FiniteFloat
    penalty: FiniteFloat
    total: FiniteFloat


class _Record(BaseModel):
    """The parts of a record that are shown as they were stored."""

    turns: list[_Turn]
    reward: _Reward
    prediction: str
    stop_reason: str


def describe_group(records: Sequence[Mapping[str, Any]], album: Album) -> dict[str, Any]:
    """Return a question, with its pictures and evidence, and each of its rollouts."""
    sample = sample_of(records[0])
    if not sample.sources:
        raise InputError("Its sample has no pictures.")
    settings, dialect = _rules(json.dumps({**RELEASED_DEFAULTS, **records[0].get("settings", {})}))
    evidence = sample.evidence
    is_video = sample.modality == "video"
    side_px = _STRIP_PX if is_video else _LARGE_PX if len(sample.sources) <= 4 else _MEDIUM_PX
    anywhere = (evidence.frames if is_video else ()) or (1,)
    roots: list[tuple[int, ...]] = [(image,) for image in evidence.box_images] or [anywhere] * len(
        evidence.boxes
    )
    telling = roots[0] if evidence.boxes else evidence.original_frames or evidence.frames or (1,)
    episodes = []
    for record in records:
        log = read_log(record)
        start = Episode(EpisodeSpec(sample, log.mode, log.drop, log.progress), settings)
        played = play_log(start, log, dialect) if dialect else []
        episodes.append(_episode(_Record.model_validate(record), start, played, album))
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
        "unread": dialect is None and _clip(records[0]["settings"]["dialect"], 200),
        "episodes": episodes,
    }


def _rules(stored: str) -> tuple[Settings, Dialect | None]:
    """A stored name never causes an import: a user's own dialect is used only if its module is loaded already."""
    changes = json.loads(stored)
    name = changes.get("dialect", SHIPPED_DIALECTS[0])
    module, _, attribute = name.partition(":")
    if name in SHIPPED_DIALECTS or attribute in getattr(sys.modules.get(module), "__dict__", ()):
        return _load_rules(stored)
    return Settings().replace(**changes | {"dialect": SHIPPED_DIALECTS[0]}), None


@lru_cache(maxsize=16)
def _load_rules(stored: str) -> tuple[Settings, Dialect]:
    settings = Settings().replace(**json.loads(stored))
    return settings, load_dialect(settings)


def _episode(
    record: _Record, start: Episode, played: Sequence[Played], album: Album
) -> dict[str, Any]:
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
    if repair := turn.repair:
        verdict = gate.review(turn.before, turn.proposed)
        shown["text"] = _clip(repair.kept)
        shown["repair"] = {
            "cut": _clip(turn.proposed.text.removeprefix(repair.kept)),
            "injected": _clip(repair.injected),
            "rejected": own and _call(execute(turn.before, own), album, settings),
            "iou": verdict.iou if verdict.replacement else None,
            "needed": settings.crop_gate_iou
            if repair.call.name == "crop"
            else settings.select_gate_iou,
        }
    return shown


def _call(attempt: Attempt, album: Album, settings: Settings) -> dict[str, Any]:
    return {
        "name": _clip(attempt.call.name, 60),
        "error": attempt.error and _clip(attempt.reason or attempt.error, 1000),
        "output": _clip(attempt.output, 2000),
        "pictures": [
            {
                "picture": album.add(
                    picture.view, _MEDIUM_PX if len(attempt.pictures) <= 4 else _SMALL_PX, settings
                ),
                "id": picture.id,
                "root": picture.root,
                "box": [round(side, 1) for side in picture.root_box] if picture.box else None,
            }
            for picture in attempt.pictures
        ],
    }


def _training(turn: _Turn) -> dict[str, Any]:
    """Return the turn's advantage, and each token with its mark, the student's log-probability and the teacher's."""
    shown: dict[str, Any] = {}
    if is_number(advantage := turn.values.get("advantage")):
        shown["advantage"] = _short(advantage)
    if isinstance(teacher := turn.values.get("teacher"), list) and turn.pieces:
        sampled = turn.logprobs[
            : turn.marks.count("S")
        ]  # a repair leaves those of the tokens that it cut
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
