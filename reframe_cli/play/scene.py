"""An episode as the page draws it. The answer and the evidence stay here until it has ended."""

import hashlib
import io
import random
import threading
from collections.abc import Sequence
from itertools import chain, repeat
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
from reframe_env.rules.geometry import WHOLE, Box
from reframe_env.rules.options import split_options
from reframe_env.rules.rewards import reward_of
from reframe_env.rules.tools import Tool, known, preview
from reframe_env.rules.view import count_tokens
from reframe_env.tools.select import most_frames, selection
from reframe_env.tools.spans import span_of
from reframe_env.turns import Played

Json = dict[str, Any]
_GESTURES = ("crop", "select")  # the page has a form for any other tool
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
    times_s = [source.time_s for source in sample.sources]
    return {
        "id": sample.id,
        "question": stem,
        "options": options,
        "modality": sample.modality,
        "source_size": sample.sources[0].size,
        "times": [] if None in times_s else times_s,
        "tools": game.dialect.tools(episode),
        "forms": [_form(tool) for tool in _offered(game, episode) if tool.name not in _GESTURES],
        "example": _example(game, episode),
        "can_mix": sample.modality == "video" and settings.tools is None,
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
    return {
        "condition": swap.condition,
        "pictures": gallery.add(swap.views),
        "text": swap.text,
        "prediction": swap.outcome.prediction,
        "right": swap.outcome.right,
    }


def _offered(game: Game, episode: Episode) -> list[Tool]:
    return [known(episode.settings)[name] for name in game.dialect.tools(episode)]


def _form(tool: Tool) -> Json:
    return {"name": tool.name, "description": tool.description, "parameters": tool.parameters}


def _example(game: Game, episode: Episode) -> str:
    """Return a call as the model would write it."""
    tools = _offered(game, episode)
    if not tools or episode.done:
        return ""
    return game.dialect.write(tools[0].example(random.Random(0), episode).as_call(), episode)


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
        "fine": reward_of(turn.before, 0).penalty - reward_of(turn.after, 0).penalty,
        "span": span_of(attempt, turn.after.sample),
        "output": attempt.output,
        "pictures": [
            shown | _mark(picture) | _returned(picture, attempt)
            for picture, shown in zip(attempt.pictures, added, strict=True)
        ],
    }


def _spell(call: Call) -> str:
    arguments = ", ".join(f"{key}={value}" for key, value in call.arguments.items())
    return f"{call.name}({arguments})"[:300]


def _mark(picture: Picture) -> Json:
    return {"root": picture.root, "box": picture.root_box if picture.box else None}


def _returned(picture: Picture, attempt: Attempt) -> Json:
    time_s = picture.view.source.time_s
    return {
        "id": picture.id,
        "caption": picture.caption,
        "time": time_s,
        "is_new": time_s is not None and not attempt.pure,  # a frame that is not a candidate
        "turned": picture.box == WHOLE and picture.view.degrees != 0,
    }


def _result(episode: Episode) -> Json:
    outcome = reward_of(episode, episode.grade)
    evidence = episode.sample.evidence
    settings = episode.settings
    golds = [extract_answer(gold) or gold for gold in episode.sample.answers]

    def marks(boxes: Sequence[Box]) -> list[Json]:
        images = chain(evidence.box_images, repeat(1))
        return [{"root": image, "box": box} for box, image in zip(boxes, images, strict=False)]

    if episode.sample.modality == "image":
        widened = marks(evidence.boxes)
        tight = marks(evidence.original_boxes)
    else:
        boxes = evidence.boxes or (None,)
        widened = [{"root": frame, "box": box} for frame in evidence.frames for box in boxes]
        tight = []
    return {
        "prediction": outcome.prediction,
        "right": outcome.right,
        "gold": golds[0] if golds else None,
        "terms": outcome.terms(),
        "iou": outcome.iou,
        "weights": {
            "observation": settings.observation_weight,
            "later_call": settings.later_call_weight,
        },
        "faults": outcome.faults,
        "valid_calls": outcome.valid_calls,
        "applicability": evidence.applicability,
        "graded": evidence.graded,
        "evidence": widened,
        "tight": tight,
        "spans": evidence.spans_s,
    }
