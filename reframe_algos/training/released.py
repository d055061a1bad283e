"""Noticing that the inputs of a run that 0.1.0 began have changed, though it kept no fingerprints.

Its stored episodes hold the rows of some batches, and what the frozen models made of their turns.
"""

import json
import random
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import torch
from torch import Tensor

from reframe_agents import Reply, Rollouts, Turn
from reframe_agents.records.schema import Record, read_record
from reframe_agents.runtime.seeds import derive_seed
from reframe_algos.runs.folder import RunFolder
from reframe_algos.training.batches import Batches
from reframe_algos.training.rows import TrainingRows
from reframe_env import EpisodeSpec, InputError, Sample
from reframe_env.rules.episode import begin

_SCORED_BY = ("reference", "teacher")  # the values that are a frozen model's log-probabilities
_QUESTIONS_SCORED = 16
# How far the scores may differ, in nats a token. A GPU's bfloat16 rounds them far more.
_MAX_GAP_ON_CPU = 0.005
_MAX_GAP = 0.1


@dataclass(frozen=True)
class ScoredTurn:
    """The first turn of a stored episode, and each id's log-probability under a frozen model."""

    spec: EpisodeSpec
    ids: tuple[int, ...]
    logprobs: list[float]


def check_rows(folder: RunFolder, rows: TrainingRows) -> list[ScoredTurn]:
    """Refuse rows that are not those of the stored batches, and return some turns to score."""
    recipe = folder.recipe
    if recipe.version > 1 or folder.inputs.path.exists():
        return []
    batches = Batches(rows, recipe.questions, recipe.seed, prepare=lambda _: 0)
    scored = []
    for step, path in folder.stored_batches().items():
        done = step - 1
        batch = batches.load(done // recipe.algorithm.updates_per_batch)
        # An algorithm may change a row as it makes the episodes.
        specs = recipe.algorithm.episodes(
            batch.samples,
            progress=done / recipe.steps_for(rows.count),
            rng=random.Random(derive_seed(recipe.seed, "episodes", done)),
        )
        samples = dict.fromkeys(spec.sample for spec in specs)
        missing = []
        for record, ids in _one_for_each_question(path):
            sample = next((now for now in samples if _is_same(record.sample, now)), None)
            if sample is None:
                missing.append(record.sample.id)
                continue
            for name in _SCORED_BY:
                logprobs = record.turns[0].values.get(name)
                if isinstance(logprobs, list):
                    scored.append(ScoredTurn(record.spec(sample), ids, logprobs))
        if len(missing) > len(batch.skipped):  # 0.1.0 took some rows that are now refused
            change = f"the row {missing[0]!r} of {recipe.data}, or the rows' order"
            raise folder.other_inputs([change])
    return scored[:_QUESTIONS_SCORED]


def check_models(
    folder: RunFolder,
    stored: Sequence[ScoredTurn],
    rollouts: Rollouts,
    score: Callable[[str, Sequence[Turn]], list[Tensor]],
) -> None:
    """Refuse frozen models that do not score the stored turns as the run's did."""
    models = folder.recipe.frozen_models
    if not stored or not models:
        return
    turns = []
    for turn in stored:
        episode = begin(turn.spec, folder.recipe.env)
        context = rollouts.context(episode, rollouts.dialect.conversation(episode, ()))
        turns.append(Turn(Reply(""), "", context=context.segments, ids=turn.ids))
    by_model = [score(role, turns) for role in models]
    gaps = []
    for turn, *scores in zip(stored, *by_model, strict=True):
        before = torch.tensor(turn.logprobs)
        # A record does not say which of the teachers scored it.
        gaps.append(min((now - before).abs().mean().item() for now in scores))
    if fmean(gaps) > _max_gap(folder):
        names = " or ".join(dict.fromkeys(models.values()))
        raise folder.other_inputs([f"the model {names}, or else the pictures or the prompts"])


def _max_gap(folder: RunFolder) -> float:
    recipe = folder.recipe
    if folder.as_stored().device == recipe.device == "cpu" and not recipe.env.cpu_bfloat16:
        return _MAX_GAP_ON_CPU
    return _MAX_GAP


def _one_for_each_question(path: Path) -> list[tuple[Record, tuple[int, ...]]]:
    """Return a record of each question in a batch's file, with the ids of its first turn."""
    found = {}
    with path.open("rb") as file:
        for text in file:
            # A damaged line says nothing of the inputs.
            with suppress(InputError, ValueError, LookupError, TypeError):
                line = json.loads(text)
                if line["id"] not in found:
                    found[line["id"]] = read_record(line), tuple(line["turns"][0].get("ids", ()))
    return list(found.values())


def _is_same(before: Sample, now: Sample) -> bool:
    """Compare two rows, but not in what 0.1.0 read otherwise from the same file."""
    if before.question != now.question or before.sources[0].size != now.sources[0].size:
        return False
    if not set(before.answers) <= set(now.answers):  # it took only some of the accepted answers
        return False
    if now.grader == "paper":  # it did not turn Reframe-100K's boxes with their pictures
        return True
    # It counted a repeated box twice, and gave the nearest frame to a span that none shows.
    has_same_boxes = set(before.evidence.original_boxes) == set(now.evidence.original_boxes)
    has_same_frames = set(now.evidence.original_frames) <= set(before.evidence.original_frames)
    return has_same_boxes and has_same_frames
