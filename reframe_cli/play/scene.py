"""An episode as the page draws it. The answer and the evidence stay here until it has ended."""

import hashlib
import io
import threading
from collections.abc import Sequence
from typing import Any

from PIL import Image

from reframe_cli.play.game import Game, Reviewed
from reframe_cli.play.swaps import Swap
from reframe_env import Call, Episode, Settings, View
from reframe_env.media.cache import ByteCache
from reframe_env.media.renderer import PillowRenderer
from reframe_env.rules.answers import extract_answer
from reframe_env.rules.attempt import Attempt, Picture
from reframe_env.rules.gate import Verdict, canonical_call
from reframe_env.rules.options import split_options
from reframe_env.rules.rewards import reward_of
from reframe_env.rules.tools import preview
from reframe_env.rules.view import count_tokens
from reframe_env.tools.select import most_frames, selection
from reframe_env.turns import Played

Json = dict[str, Any]
_KEYS_BYTES = 2**26  # room for 65,000 pictures' keys


class Gallery:
    """The pictures that the page has been told of. A request names a key, and never a file."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._views: ByteCache[str, View] = ByteCache(_KEYS_BYTES)
        self._renderer = PillowRenderer(settings)
        self._busy = threading.Lock()

    def add(self, views: Sequence[View]) -> list[Json]:
        """Render views now: a video is decoded in one pass, and an error reaches the page."""
        with self._busy:
            self._renderer.render(views)
        shown = []
        for view in views:
            key = hashlib.blake2b(ascii(view).encode(), digest_size=16).hexdigest()
            self._views.put(key, view, 0)
            shown.append(
                {
                    "url": f"pictures/{key}",
                    "size": view.size,
                    "tokens": count_tokens(view, self.settings),
                }
            )
        return shown

    def png(self, key: str) -> bytes | None:
        view = self._views.get(key)
        if view is None:
            return None
        with self._busy:
            (pixels,) = self._renderer.render([view])
        file = io.BytesIO()
        Image.fromarray(pixels).save(file, "PNG", compress_level=1)
        return file.getvalue()


def describe(game: Game, gallery: Gallery, episode: Episode, turns: Sequence[Reviewed]) -> Json:
    sample = episode.sample
    settings = episode.settings
    start = Episode(episode.spec, episode.settings)
    stem, options = split_options(sample.question)
    return {
        "question": stem,
        "options": options,
        "modality": sample.modality,
        "source_size": sample.sources[0].size,
        "tools": game.dialect.tools(episode),
        "calls_left": episode.calls_left,
        "max_boxes": settings.max_boxes,
        "max_area": settings.max_crop_area,
        "max_frames": most_frames(episode),
        "selection": selection(episode),
        "can_drop": sample.evidence.applicability != "unannotated",
        "can_gate": game.dialect.repairs and canonical_call(start) is not None,
        "dropped": episode.dropped,
        "originals": gallery.add(start.originals if episode.done else episode.originals),
        "turns": [_turn(gallery, turn, verdict) for turn, verdict in turns],
        "result": _result(episode) if episode.done else None,
    }


def describe_swap(gallery: Gallery, swap: Swap) -> Json:
    answer = {"prediction": swap.outcome.prediction, "right": swap.outcome.right}
    return {
        "condition": swap.condition,
        "pictures": gallery.add(swap.views),
        "text": swap.text,
        **answer,
    }


def _turn(gallery: Gallery, turn: Played, verdict: Verdict) -> Json:
    described: Json = {"text": turn.move.text, "gate": None, "call": None, "pictures": []}
    if verdict.armed:
        proposed = turn.proposed.call
        rejected = preview(turn.before, proposed) if proposed and verdict.replacement else None
        described["gate"] = {
            "replaced": verdict.replacement is not None,
            "proposed": proposed and _spell(proposed),
            "reason": rejected and rejected.reason,
            "marks": [_mark(picture) for picture in rejected.pictures] if rejected else [],
            "iou": verdict.iou,
            "least": verdict.needed_iou,
        }
    if turn.after.done:
        return described
    attempt = turn.after.attempts[-1]
    added = gallery.add([picture.view for picture in attempt.pictures])
    return described | {
        "call": _spell(attempt.call),
        "error": attempt.reason,
        "output": attempt.text,
        "pictures": [
            {**shown, "id": picture.id, **_mark(picture), **_time(picture, attempt)}
            for picture, shown in zip(attempt.pictures, added, strict=True)
        ],
    }


def _spell(call: Call) -> str:
    arguments = ", ".join(f"{key}={value}" for key, value in call.arguments.items())
    return f"{call.name}({arguments})"[:300]


def _mark(picture: Picture) -> Json:
    return {"root": picture.root, "box": picture.root_box if picture.box else None}


def _time(picture: Picture, attempt: Attempt) -> Json:
    """Return the time of a frame that is not a candidate, and so has no number."""
    time_s = picture.view.source.time_s
    return {} if attempt.pure or time_s is None else {"time": round(time_s, 2)}


def _result(episode: Episode) -> Json:
    outcome = reward_of(episode, episode.grade)
    evidence = episode.sample.evidence
    boxes = zip(evidence.boxes, evidence.box_images or [1] * len(evidence.boxes), strict=True)
    return {
        "prediction": outcome.prediction,
        "gold": next((extract_answer(gold) or gold for gold in episode.sample.answers), None),
        "terms": outcome.terms(),
        "iou": outcome.iou,
        "faults": outcome.faults,
        "valid_calls": outcome.valid_calls,
        "applicability": evidence.applicability,
        "evidence": [{"root": image, "box": box} for box, image in boxes]
        + [{"root": frame, "box": None} for frame in evidence.frames],
    }
