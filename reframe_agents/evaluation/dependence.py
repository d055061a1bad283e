"""Observation dependence: force the call that fetches the evidence, and vary only the pixels that come back."""

import copy
import hashlib
import random
from collections.abc import Sequence
from dataclasses import replace

from reframe_agents.policy import Context
from reframe_agents.rollout import Rollouts
from reframe_agents.seeds import derive_seed
from reframe_env import CropImage, Episode, EpisodeSpec, Message, Sample, Source, View
from reframe_env.rules.episode import step
from reframe_env.rules.geometry import Box, Size, box_iou
from reframe_env.rules.rewards import judge

CONDITIONS = ("gt", "random", "blank")
_DRAWS, _MAX_OVERLAP = 100, 0.1


def dependence_score(gt: float, random: float, blank: float) -> float | None:
    """Return the share of the errors without evidence that the evidence removes. All figures are percentages."""
    uninformed = (random + blank) / 2
    return 100 * (gt - uninformed) / (100 - uninformed) if uninformed < 100 else None


def random_box(question_id: str, box_px: Box, size: Size) -> Box:
    """Return a box of the same size elsewhere in the image. It depends on neither the model nor the rows' order."""
    rng = random.Random(int(hashlib.sha256(f"visdep-v1:{question_id}".encode()).hexdigest()[:16], 16))
    width, height = box_px[2] - box_px[0], box_px[3] - box_px[1]
    right, bottom = size[0] - width, size[1] - height
    boxes = [(x, y, x + width, y + height) for y in (0, bottom) for x in (0, right)]
    for _ in range(_DRAWS):
        x, y = rng.randint(0, right), rng.randint(0, bottom)
        boxes.append((x, y, x + width, y + height))
        if box_iou(boxes[-1], box_px) <= _MAX_OVERLAP:
            return boxes[-1]
    return min(boxes, key=lambda box: box_iou(box, box_px))


def study_rollouts(rollouts: Rollouts) -> Rollouts:
    """Return rollouts under the study's own rules: these very ones, if their dialect has none."""
    dialect = rollouts.dialect.for_study()
    if dialect is rollouts.dialect:
        return rollouts
    studied = copy.copy(rollouts)
    studied.dialect = dialect
    return studied


def forced_contexts(rollouts: Rollouts, sample: Sample) -> dict[str, Context]:
    """Return a context for each condition, with identical text. There are none if the evidence cannot be cropped."""
    evidence, dialect = sample.evidence, rollouts.dialect
    if sample.modality != "image" or evidence.focus_box is None or evidence.applicability == "unannotated":
        return {}
    episode = Episode(EpisodeSpec(sample), rollouts.settings)
    move = dialect.read(CropImage(next(iter(evidence.box_images), 1), evidence.focus_box), episode)
    episode = step(episode, move)
    if not episode.returned:
        return {}
    *earlier, result = dialect.last_chance(episode, Message("assistant", (move.text,)))
    true = episode.returned[0].view
    elsewhere = replace(true, pixel_box=random_box(sample.id, true.pixel_box, true.source.size))
    grey = View(Source("grey", "", true.size), (0, 0, *true.size), true.size)
    contexts = {}
    for condition, view in zip(CONDITIONS, (true, elsewhere, grey), strict=True):
        shown = Message(result.role, tuple(view if part == true else part for part in result.parts))
        contexts[condition] = rollouts.context(episode, (*earlier, shown), last=True)
    return contexts if contexts["gt"].max_tokens > 0 else {}


def study(rollouts: Rollouts, samples: Sequence[Sample], seed: int) -> list[dict[str, float]]:
    """Return whether each sample is answered rightly in each condition. A further call is never run."""
    results: list[dict[str, float]] = [{} for _ in samples]
    cases = [
        (result, condition, context)
        for result, sample in zip(results, samples, strict=True)
        for condition, context in forced_contexts(rollouts, sample).items()
    ]
    for start in range(0, len(cases), rollouts.batch_size):
        batch = cases[start : start + rollouts.batch_size]
        seeds = [derive_seed(seed, context.episode.sample.id, condition) for _, condition, context in batch]
        replies = rollouts.act([context for _, _, context in batch], seeds)
        for (result, condition, context), reply in zip(batch, replies, strict=True):
            move = replace(rollouts.dialect.read(reply, context.episode), text=reply.text, call=None)
            result[condition] = judge(step(context.episode, move)).answer
    return results
