"""Observation dependence: force the call that fetches the evidence, and vary what comes back."""

import copy
import hashlib
import random
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import cycle
from typing import Any

from reframe_agents.jobs import Job
from reframe_agents.policy import Context, Request
from reframe_agents.rollout import Rollouts
from reframe_agents.runtime.seeds import derive_seed
from reframe_env import CropImage, Episode, EpisodeSpec, Message, Sample, SelectFrames, Source, View
from reframe_env.rules import tools
from reframe_env.rules.attempt import Call, Picture, ToolAction
from reframe_env.rules.episode import begin, step
from reframe_env.rules.geometry import Box, Size, box_iou
from reframe_env.turns import play_turn

CONDITIONS = ("gt", "random", "blank")
_DRAWS = 100
_MAX_OVERLAP = 0.1


def dependence_formula(gt: Any, random: Any, blank: Any) -> Any:
    """Return the share of the errors without evidence that the evidence removes.

    All figures are percentages, in arrays. Where the score is undefined it is not finite.
    """
    uninformed = (random + blank) / 2
    return 100 * (gt - uninformed) / (100 - uninformed)


def question_seed(question_id: str) -> int:
    hashed = hashlib.sha256(f"visdep-v1:{question_id}".encode(errors="replace"))
    return int(hashed.hexdigest()[:16], 16)


def random_box(question_id: str, box_px: Box, size: Size) -> Box:
    """Return a box of the same size elsewhere in the image, whatever the model or the order."""
    rng = random.Random(question_seed(question_id))
    width = box_px[2] - box_px[0]
    height = box_px[3] - box_px[1]
    right = size[0] - width
    bottom = size[1] - height
    boxes = [(x, y, x + width, y + height) for y in (0, bottom) for x in (0, right)]
    for _ in range(_DRAWS):
        x = rng.randint(0, right)
        y = rng.randint(0, bottom)
        boxes.append((x, y, x + width, y + height))
        if box_iou(boxes[-1], box_px) <= _MAX_OVERLAP:
            return boxes[-1]
    return min(boxes, key=lambda box: box_iou(box, box_px))


def random_frames(sample: Sample, frames: Sequence[int]) -> list[int]:
    """Return as many other candidate frames, in order.

    These frames, or repeats of them, only make up a shortfall.
    """
    shown = {sample.sources[frame - 1] for frame in frames}
    numbers = list(range(1, len(sample.sources) + 1))
    random.Random(question_seed(sample.id)).shuffle(numbers)
    numbers.sort(key=lambda number: sample.sources[number - 1] in shown)
    return sorted(numbers[: len(frames)])


def stand_ins(sample: Sample, pictures: Sequence[Picture]) -> dict[str, dict[View, View]]:
    """Return, for "random" and "blank", the view that replaces each of a call's pictures."""
    roots = [picture.root for picture in pictures if picture.box is None]
    frames = cycle(random_frames(sample, roots))  # a zoom may return more than the candidates
    elsewhere = {}
    grey = {}
    for picture in pictures:
        true = picture.view
        if picture.box is None:
            source = sample.sources[next(frames) - 1]
            elsewhere[true] = View(source, (0, 0, *source.size), true.size)
        else:
            elsewhere[true] = replace(
                true, pixel_box=random_box(sample.id, true.pixel_box, true.source.size)
            )
        grey[true] = View(Source("grey", "", true.size), (0, 0, *true.size), true.size)
    return {"random": elsewhere, "blank": grey}


def swap(message: Message, views: Mapping[View, View]) -> Message:
    """Return a tool's result with other pictures and the same text."""
    return replace(
        message, parts=tuple(views.get(p, p) if isinstance(p, View) else p for p in message.parts)
    )


def study_rollouts(rollouts: Rollouts) -> Rollouts:
    """Return rollouts under the study's own rules: these very ones, if their dialect has none."""
    dialect = rollouts.dialect.for_study()
    if dialect is rollouts.dialect:
        return rollouts
    studied = copy.copy(rollouts)
    studied.dialect = dialect
    return studied


def forced_contexts(rollouts: Rollouts, sample: Sample) -> dict[str, Context]:
    """Return a context for each condition, all with the same text.

    There are none if no one call fetches the evidence.
    """
    dialect = rollouts.dialect
    episode = begin(EpisodeSpec(sample), rollouts.settings)
    call: ToolAction | None = _evidence_call(sample, dialect.selects)
    if not call or call.as_call().name not in episode.tools:
        call = _span_call(episode) or call
    if not call:
        return {}
    played = play_turn(episode, call, dialect, rollouts.runner)
    episode = played.after
    if not episode.returned:
        return {}
    *earlier, result = dialect.last_chance(episode, Message("assistant", (played.move.text,)))
    swaps: dict[str, dict[View, View]] = {"gt": {}, **stand_ins(sample, episode.returned)}
    contexts = {
        condition: rollouts.context(episode, (*earlier, swap(result, views)), last=True)
        for condition, views in swaps.items()
    }
    return contexts if contexts["gt"].max_tokens > 0 else {}


def study(rollouts: Rollouts, sample: Sample, seed: int) -> Job[dict[str, Episode]]:
    """Play each forced condition, and return its episode. A further call is never run."""
    episodes = {}
    request = None
    for condition, context in forced_contexts(rollouts, sample).items():
        # The conditions differ only at the end, so each carries on from the last one's cache.
        request = Request(context, derive_seed(seed, sample.id, condition), follows=request)
        reply = yield request
        move = rollouts.dialect.read(reply, context.episode)
        episodes[condition] = step(context.episode, replace(move, text=reply.text, call=None))
    return episodes


def _span_call(episode: Episode) -> Call | None:
    """Return the canonical call of a tool that fetches frames by their times, if one is offered."""
    for tool in tools.stand_ins(episode):
        if tool.needs_times:
            return tool.canonical(episode)[0]
    return None


def _evidence_call(sample: Sample, selects: bool) -> CropImage | SelectFrames | None:
    evidence = sample.evidence
    if evidence.applicability == "unannotated":
        return None
    if sample.modality == "video":
        return SelectFrames(evidence.frames) if selects and evidence.frames else None
    return evidence.focus_box and CropImage(next(iter(evidence.box_images), 1), evidence.focus_box)
