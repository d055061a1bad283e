"""Sharing a batch's work between ranks. A question is never split, so its rollouts still share their prefix."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from torch import Tensor

from reframe_agents import Trajectory, Turn
from reframe_agents.scoring.scorer import Scorer
from reframe_algos.algorithms.base import Algorithm, Score, Target
from reframe_algos.team import Team
from reframe_env import InputError


def balance(tokens: Mapping[str, int], ranks: Mapping[str, int], size: int) -> dict[str, int]:
    """Return each question's rank, after moving or swapping questions for as long as that lightens the busiest rank.

    The others stay at `ranks`, where their pictures have been decoded.
    """
    placed = dict(ranks)
    while size > 1:
        loads = [0] * size
        for question, rank in placed.items():
            loads[rank] += tokens[question]
        top = max(loads)
        busiest = loads.index(top)
        ours = [question for question, rank in placed.items() if rank == busiest]
        offers: list[tuple[int, str | None, int]] = [(loads.index(min(loads)), None, 0)]
        offers += [
            (rank, question, tokens[question])
            for question, rank in placed.items()
            if rank != busiest
        ]
        trades = [
            (
                max(top - tokens[given] + back, loads[rank] + tokens[given] - back),
                given,
                rank,
                taken,
            )
            for given in ours
            for rank, taken, back in offers
        ]
        peak, given, rank, taken = min(
            trades, key=lambda trade: trade[0], default=(top, "", 0, None)
        )
        if peak >= top:
            break
        placed[given] = rank
        if taken is not None:
            placed[taken] = busiest
    return placed


@dataclass(frozen=True)
class Lesson:
    """What a batch has to teach.

    Attributes:
        trajectories: All of them on the leader, and none elsewhere. `targets` likewise.
        own: This rank's targets, each with the id of its question.
    """

    trajectories: list[Trajectory]
    targets: list[Target]
    own: list[tuple[str, Target]]


def make_lesson(
    team: Team, algorithm: Algorithm, played: Mapping[int, Trajectory], score: Score
) -> Lesson:
    """Turn each rank's trajectories, given by their places in the batch, into targets.

    The algorithm runs on the leader and sees the whole batch, so its baselines and denominators are those of a single
    process. Whatever it asks to have scored is shared out.
    """
    parts = team.collect(played)
    in_order = sorted((place, rank) for rank, part in enumerate(parts) for place in part)
    trajectories = [parts[rank][place] for place, rank in in_order]
    questions = {id(turn): t.episode.sample.id for t in trajectories for turn in t.turns}
    ranks = {parts[rank][place].episode.sample.id: rank for place, rank in in_order}
    if team.size > 1:
        ranks = balance(_tokens(trajectories), ranks, team.size)

    def questions_of(turns: Iterable[Turn]) -> list[str]:
        """A turn that the algorithm has made itself goes with the one before it."""
        question = next(iter(ranks), "")
        return [question := questions.get(id(turn), question) for turn in turns]

    def score_everywhere(name: str, turns: Sequence[Turn]) -> list[Tensor]:
        owners = [ranks[question] for question in questions_of(turns)]
        shares = [
            [turn for turn, owner in zip(turns, owners, strict=True) if owner == r]
            for r in range(team.size)
        ]
        scores = [
            iter(part)
            for part in team.collect(score(*team.scatter([(name, share) for share in shares])))
        ]
        return [next(scores[owner]) for owner in owners]

    def lead() -> list[Target]:
        try:
            targets = algorithm.targets(trajectories, score_everywhere) if trajectories else []
        except (
            InputError,
            OSError,
        ):  # after any other error, the ranks are out of step and are all started again
            team.scatter([None] * team.size)
            raise
        team.scatter([None] * team.size)
        return targets

    def follow() -> list[Target]:
        request: tuple[str, list[Turn]] | None
        while request := team.scatter([]):
            team.collect(score(*request))
        return []

    targets = team.together(lead if team.leads else follow)
    named = list(zip(questions_of(target.turn for target in targets), targets, strict=True))
    own = team.scatter(
        [[pair for pair in named if ranks[pair[0]] == rank] for rank in range(team.size)]
    )
    return Lesson(trajectories, targets, own)


def _tokens(trajectories: Iterable[Trajectory]) -> dict[str, int]:
    turns: dict[str, list[Turn]] = defaultdict(list)
    for trajectory in trajectories:
        turns[trajectory.episode.sample.id] += trajectory.turns
    return {question: Scorer().count(found) for question, found in turns.items()}
