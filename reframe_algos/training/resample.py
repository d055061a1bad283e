"""Replacing the questions of a batch that teach nothing: DAPO's dynamic sampling."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from reframe_agents import Trajectory
from reframe_algos.algorithms.base import Algorithm
from reframe_algos.team import Team
from reframe_algos.training.metrics import Metrics
from reframe_algos.training.sharing import Gathered, arrange_batch


@dataclass(frozen=True)
class Graded:
    """The whole batch with its rewards, and their means. Both are on the leader alone.

    Attributes:
        rows: The index of each question's row, by its id.
        stale: Whether the weights have taken a step since it was played.
    """

    batch: Gathered
    rows: Mapping[str, int]
    metrics: Metrics
    stale: bool = False


Draw = Callable[[int, int, Collection[int]], Graded]
"""Plays a round, from 1, of so many questions, none of which is among the given rows."""


@dataclass(frozen=True)
class _Question:
    row: int
    rank: int
    trajectories: list[Trajectory]
    teaches: bool


def refill(first: Graded, algorithm: Algorithm, team: Team, draw: Draw) -> Graded:
    """Return a batch of as many questions as `first`, of which as many as possible teach.

    The means stay those of `first`: a batch without its easiest and hardest questions would say
    little about the model.
    """
    drawn = team.together(lambda: _questions(first, algorithm))
    kept = {name: question for name, question in drawn.items() if question.teaches}
    played = len(drawn)
    metrics = dict(first.metrics)
    rounds = 0
    while rounds < algorithm.extra_rounds:
        taken = {question.row for question in kept.values()}
        count, taken = team.scatter([(_to_draw(len(drawn), len(kept), played), taken)] * team.size)
        if not count:
            break
        rounds += 1
        more = draw(rounds, count, taken)
        found = team.together(lambda: _questions(more, algorithm))  # noqa: B023, as it runs at once
        played += len(found)
        for name, question in found.items():
            if question.teaches and len(kept) < len(drawn):
                kept[name] = question
        for name in ("seconds/rollout", "skipped_rows"):
            metrics[name] = metrics.get(name, 0) + more.metrics[name]

    metrics |= {
        "resample/rounds": rounds,
        "resample/questions": played,
        "resample/unfilled": len(drawn) - len(kept),
    }
    # Silent questions fill what is left, so that every batch's loss has the same denominator.
    for name, question in drawn.items():
        if len(kept) < len(drawn):
            kept.setdefault(name, question)
    trajectories = [one for question in kept.values() for one in question.trajectories]
    ranks = {name: question.rank for name, question in kept.items()}
    rows = {name: question.row for name, question in kept.items()}
    return Graded(arrange_batch(trajectories, ranks, team.size), rows, metrics, first.stale)


def _to_draw(wanted: int, kept: int, played: int) -> int:
    """Return as many as should fill the batch at the rate so far, and a whole batch at most."""
    if not kept:
        return wanted
    return min(wanted, math.ceil((wanted - kept) * played / kept))


def _questions(graded: Graded, algorithm: Algorithm) -> dict[str, _Question]:
    """Group a batch by question. One teaches if any of its groups does."""
    trajectories: Sequence[Trajectory] = graded.batch.trajectories
    silent = algorithm.silent(trajectories) if trajectories else []
    episodes: dict[str, list[Trajectory]] = {}
    teaching = set()
    for trajectory, is_silent in zip(trajectories, silent, strict=True):
        name = trajectory.episode.sample.id
        episodes.setdefault(name, []).append(trajectory)
        if not is_silent:
            teaching.add(name)
    return {
        name: _Question(graded.rows.get(name, -1), graded.batch.ranks[name], own, name in teaching)
        for name, own in episodes.items()
    }
