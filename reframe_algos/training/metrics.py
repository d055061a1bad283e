"""What is measured of a batch of episodes, and how long each phase takes."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from statistics import fmean

from reframe_agents import Trajectory
from reframe_env.tools.function import FAULTS

Metrics = dict[str, float]

_EPISODE_LABELS = {
    "reward/total": "reward",
    "reward/answer": "right",
    "call_rate": "calls",
    "tool_fault_rate": "tool faults",
}
_SCORE_LABELS = {"accuracy": "right", "failed_call_rate": "failed calls", "hold_rate": "holds"}
_SCORED_ON = {"eval": "held out", "train_eval": "on training rows"}
# What the trainer itself measures. Anything else without a prefix is an algorithm's own metric.
_NOT_SHOWN = {"lr", "loss", "grad_norm", "entropy", "sampler_gap", "skipped_rows", "skipped_step"}


def episode_metrics(trajectories: Sequence[Trajectory]) -> dict[str, float]:
    """Return means over the episodes. Rates run from 0 to 1, and the IoU needs a valid call."""
    values = defaultdict(list)
    for trajectory in trajectories:
        outcome = trajectory.outcome
        episode = trajectory.episode
        turns = trajectory.turns
        measured = {
            **{f"reward/{name}": value for name, value in outcome.terms().items()},
            "call_rate": bool(episode.attempts),
            "failed_call_rate": any(attempt.error for attempt in episode.attempts),
            "repair_rate": any(turn.injected for turn in turns),
            "dropped_rate": episode.dropped,
            "invalid_rate": bool(outcome.faults),
            "truncated_rate": trajectory.stop_reason != "final_turn",
            "generated_tokens": sum(len(turn.reply.ids or ()) for turn in turns),
            **({"iou": outcome.iou} if outcome.valid_calls else {}),
        }
        if episode.settings.tools is not None:
            faults = [attempt.error in FAULTS for attempt in episode.attempts]
            measured["tool_fault_rate"] = any(faults)
        for name, value in measured.items():
            values[name].append(value)
    return {name: fmean(found) for name, found in values.items()}


def progress_note(metrics: Mapping[str, float]) -> str:
    """Return the few figures that the progress bar shows."""
    parts = [
        f"{label} {metrics[key]:.2f}" for key, label in _EPISODE_LABELS.items() if key in metrics
    ]
    names = ["loss"] if "loss" in metrics else []
    if not parts:  # a demonstrator plays, so the loss is all that a step says about the model
        terms = [name for name in metrics if name.startswith("loss/")]
        if len(terms) > 1:
            names += terms
        names += [name for name in metrics if _is_algorithms_own(name)]
    parts += [f"{name.removeprefix('loss/')} {metrics[name]:.3g}" for name in names]

    for prefix, rows in _SCORED_ON.items():
        scores = [
            f"{label} {metrics[f'{prefix}/{key}']:.0f}%"
            for key, label in _SCORE_LABELS.items()
            if f"{prefix}/{key}" in metrics
        ]
        if scores:
            parts.append(f"{rows}: {', '.join(scores)}")
    return "  ".join(parts)


def _is_algorithms_own(name: str) -> bool:
    prefix = name.partition("/")[0]
    return name not in _NOT_SHOWN and prefix not in ("loss", "seconds", *_SCORED_ON)


@contextmanager
def timed(metrics: dict[str, float], phase: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    metrics[f"seconds/{phase}"] = time.perf_counter() - start
