"""Scoring a policy on a dataset."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import compress
from statistics import fmean
from typing import Any

from reframe_agents.evaluation.dependence import CONDITIONS, dependence_score, study, study_rollouts
from reframe_agents.policy import Policy
from reframe_agents.rollout import Rollouts
from reframe_agents.trajectory import Trajectory
from reframe_env import EpisodeSpec, InputError, Sample, Settings, load_dataset
from reframe_env.datasets import Data
from reframe_env.dialects.base import UNREADABLE
from reframe_env.rules.state import Mode

VERSION = 1
_UNFORCED: dict[str, Mode] = {"natural": "image", "direct": "direct"}


def evaluate(
    policy: Policy,
    data: Data,
    *,
    settings: Settings | None = None,
    tool_gain: bool = False,
    dependence: bool = False,
    limit: int | None = None,
    seed: int = 0,
    batch_size: int = 64,
    on_batch: Callable[[Sequence[Trajectory]], None] | None = None,
) -> dict[str, Any]:
    """Play each question once with its modality's tool, and return the scores, in percent.

    A score with nothing to average is None. `docs/evaluation.md` lists them.

    Args:
        settings: By default the policy's own, if it has any, or else the paper's evaluation budgets.
        tool_gain: Also play each question without tools.
        dependence: Also run the five-condition study on the images whose evidence can be cropped.
        limit: Use only the first so many questions.
        on_batch: Called with the trajectories of each batch, as played with tools.
    """
    if batch_size < 1 or (limit is not None and limit < 1):
        raise InputError(f"limit is {limit} and batch_size is {batch_size}. Give numbers above 0.")
    settings = settings or getattr(policy, "settings", None) or Settings.for_evaluation()
    rollouts, samples = Rollouts(policy, settings, batch_size=batch_size), load_dataset(data, settings)
    studied = study_rollouts(rollouts)
    count = min(len(samples), limit or len(samples))
    tallies: dict[str, list[float]] = defaultdict(list)
    for start in range(0, count, batch_size):
        batch = samples[start : min(count, start + batch_size)]
        for sample in batch:
            require_answer(sample)
        played = list(rollouts.play([EpisodeSpec(sample) for sample in batch], seed=seed))
        forced = study(studied, batch, seed) if dependence else [{} for _ in batch]
        if studied is not rollouts:
            _play_unforced(studied, batch, forced, seed)
        needed = [tool_gain or (bool(conditions) and "direct" not in conditions) for conditions in forced]
        direct = iter(rollouts.play([EpisodeSpec(sample, "direct") for sample in compress(batch, needed)], seed=seed))
        for trajectory, conditions, is_needed in zip(played, forced, needed, strict=True):
            _tally(tallies, trajectory, next(direct).outcome.answer if is_needed else None, conditions)
        if on_batch:
            on_batch(played)

    def percent(key: str) -> Any:
        return 100 * fmean(tallies[key]) if tallies[key] else None

    scores = {
        key: percent(key)
        for key in ("accuracy", "image_accuracy", "video_accuracy", "call_rate", "iou", "invalid_rate")
    }
    if settings.dialect != "qwen":  # whose calls need no reading beyond their layout
        scores |= {"dialect": settings.dialect, "unreadable_rate": percent("unreadable_rate")}
    if tool_gain:
        scores |= {"direct_accuracy": percent("no_tools"), "tool_gain": percent("accuracy") - percent("no_tools")}
    if dependence:
        conditions = {key: percent(key) for key in ("direct", "natural", *CONDITIONS)}
        score = dependence_score(*map(percent, CONDITIONS)) if tallies["gt"] else None
        scores |= {"dependence": score, "conditions": {"n": len(tallies["gt"]), **conditions}}
    return {"version": VERSION, "n": count, **scores}


def require_answer(sample: Sample) -> None:
    if not sample.answers:
        raise InputError(f"Question {sample.id!r} has no answer to be scored against. Fill in its answer field.")


def _play_unforced(studied: Rollouts, samples: Sequence[Sample], forced: Sequence[dict[str, float]], seed: int) -> None:
    """Add the two conditions without a scripted call, for a dialect whose study has rules of its own."""
    for condition, mode in _UNFORCED.items():
        played = studied.play([EpisodeSpec(sample, mode) for sample in compress(samples, forced)], seed=seed)
        for conditions, trajectory in zip(filter(None, forced), played, strict=True):
            conditions[condition] = trajectory.outcome.answer


def _tally(
    tallies: dict[str, list[float]], trajectory: Trajectory, direct: float | None, conditions: dict[str, float]
) -> None:
    episode, outcome = trajectory.episode, trajectory.outcome
    values = {
        "accuracy": outcome.answer,
        f"{episode.sample.modality}_accuracy": outcome.answer,
        "call_rate": bool(episode.attempts),
        "iou": outcome.iou if outcome.valid_calls else None,
        "invalid_rate": bool(outcome.faults),
        "no_tools": direct,
        **({"direct": direct, "natural": outcome.answer, **conditions} if conditions else {}),
    }
    tallies["unreadable_rate"] += [attempt.error == UNREADABLE for attempt in episode.attempts]
    for key, value in values.items():
        if value is not None:
            tallies[key].append(value)
