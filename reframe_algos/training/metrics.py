"""What is measured of a batch of episodes, and how long each phase takes."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from statistics import fmean

from reframe_agents import Trajectory


def episode_metrics(trajectories: Sequence[Trajectory]) -> dict[str, float]:
    """Return means over the episodes. Rates run from 0 to 1, and the IoU is over episodes with a valid call."""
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
        for name, value in measured.items():
            values[name].append(value)
    return {name: fmean(found) for name, found in values.items()}


@contextmanager
def timed(metrics: dict[str, float], phase: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    metrics[f"seconds/{phase}"] = time.perf_counter() - start
