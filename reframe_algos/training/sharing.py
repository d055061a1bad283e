"""Sharing a batch's work between ranks. A question is never split, so its prefix stays shared."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from torch import Tensor

from reframe_agents import Rollouts, Trajectory, Turn
from reframe_agents.scoring.scorer import Scorer
from reframe_algos.algorithms.base import Algorithm, Target
from reframe_algos.algorithms.rewards import describe_error
from reframe_algos.team import Team
from reframe_env import InputError

_ScoreHere = Callable[[str, Sequence[Turn]], list[Tensor]]


@dataclass(frozen=True)
class Gathered:
    """A whole batch, on the leader. On the other ranks it is empty.

    Attributes:
        trajectories: In order, with the `origin` of each turn filled in.
        ranks: The rank that scores and trains on each question, by its id.
    """

    trajectories: list[Trajectory]
    ranks: dict[str, int]

    def questions_of(self, turns: Iterable[Turn]) -> list[str]:
        """Return each turn's question. One that an algorithm made goes with the turn before it."""
        questions = []
        place = 0
        for turn in turns:
            if turn.origin:
                place = turn.origin[0]
            questions.append(self.trajectories[place].episode.sample.id)
        return questions


@dataclass(frozen=True)
class Share:
    """One rank's targets, and the id of each one's question."""

    targets: list[Target] = field(default_factory=list)
    questions: list[str] = field(default_factory=list)


class _Trade(NamedTuple):
    """The busiest rank gives a question to `rank`, and may take one back."""

    peak: int
    given: str
    rank: int
    taken: str | None


def gather_batch(team: Team, played: Mapping[int, Trajectory]) -> Gathered:
    """Join every rank's trajectories, which are given by their places in the batch."""
    parts = team.gather(played)
    places = sorted((place, rank) for rank, part in enumerate(parts) for place in part)
    trajectories = [parts[rank][place] for place, rank in places]
    ranks = {parts[rank][place].episode.sample.id: rank for place, rank in places}
    return arrange_batch(trajectories, ranks, team.size)


def arrange_batch(played: Sequence[Trajectory], ranks: dict[str, int], size: int) -> Gathered:
    """Return trajectories as one batch for `size` ranks, given where each question was played."""
    trajectories = []
    for place, trajectory in enumerate(played):
        turns = tuple(
            replace(turn, origin=(place, number)) for number, turn in enumerate(trajectory.turns)
        )
        trajectories.append(replace(trajectory, turns=turns))
    if size > 1:  # the rollouts were shared out by their prompts, and now have their lengths
        ranks = balance(_tokens(trajectories), ranks, size)
    return Gathered(trajectories, ranks)


def share_targets(
    team: Team, algorithm: Algorithm, batch: Gathered, score: _ScoreHere, rollouts: Rollouts
) -> tuple[list[Target], Share]:
    """Return the batch's targets, on the leader alone, and this rank's share of them.

    The algorithm runs on the leader and sees the whole batch, so its baselines and denominators
    are those of a single process. Whatever it asks to have scored is shared out.
    """
    if team.leads:
        everywhere = _ScoreEverywhere(team, batch, score, rollouts)
        targets = team.together(lambda: _make_targets(team, algorithm, batch, everywhere))
    else:
        targets = team.together(lambda: _score_on_request(team, score))
    shares = [Share() for _ in range(team.size)]
    questions = batch.questions_of(target.turn for target in targets)
    for question, target in zip(questions, targets, strict=True):
        share = shares[batch.ranks[question]]
        share.targets.append(target)
        share.questions.append(question)
    return targets, team.scatter(shares)


def balance(tokens: Mapping[str, int], ranks: Mapping[str, int], size: int) -> dict[str, int]:
    """Return each question's rank, after every move or swap that lightens the busiest rank.

    The other questions stay at `ranks`, where their pictures have been decoded.
    """
    placed = dict(ranks)
    while size > 1:
        loads = [0] * size
        for question, rank in placed.items():
            loads[rank] += tokens[question]
        busiest = loads.index(max(loads))
        trades = _trades(tokens, placed, loads, busiest)
        best = min(trades, key=lambda trade: trade.peak, default=None)
        if best is None or best.peak >= loads[busiest]:
            break
        placed[best.given] = best.rank
        if best.taken is not None:
            placed[best.taken] = busiest
    return placed


def _trades(
    tokens: Mapping[str, int], placed: Mapping[str, int], loads: Sequence[int], busiest: int
) -> Iterable[_Trade]:
    offers: list[tuple[int, str | None]] = [(loads.index(min(loads)), None)]
    offers += [(rank, question) for question, rank in placed.items() if rank != busiest]
    for given in [question for question, rank in placed.items() if rank == busiest]:
        for rank, taken in offers:
            moved = tokens[given] - (0 if taken is None else tokens[taken])
            yield _Trade(max(loads[busiest] - moved, loads[rank] + moved), given, rank, taken)


class _ScoreEverywhere:
    """The leader's `Score`, which has each turn scored by the rank that owns its question."""

    def __init__(self, team: Team, batch: Gathered, score: _ScoreHere, rollouts: Rollouts) -> None:
        self.rollouts = rollouts
        self.is_scoring = False
        self._team = team
        self._batch = batch
        self._score = score

    def __call__(self, name: str, turns: Sequence[Turn]) -> list[Tensor]:
        team = self._team
        owners = [self._batch.ranks[question] for question in self._batch.questions_of(turns)]
        shares: list[list[Turn]] = [[] for _ in range(team.size)]
        for turn, owner in zip(turns, owners, strict=True):
            shares[owner].append(turn)
        self.is_scoring = True
        request = team.scatter([(name, share) for share in shares])
        scores = [iter(part) for part in team.gather(self._score(*request))]
        self.is_scoring = False
        return [next(scores[owner]) for owner in owners]


def _make_targets(
    team: Team, algorithm: Algorithm, batch: Gathered, score: _ScoreEverywhere
) -> list[Target]:
    def dismiss_the_others() -> None:
        team.scatter([None] * team.size)

    try:
        targets = []
        if batch.trajectories:
            targets = algorithm.targets(batch.trajectories, score)
    except (InputError, OSError):
        dismiss_the_others()
        raise
    except Exception as error:
        # Within a pass the ranks are out of step, and all are started again. Outside one, the
        # fault is the algorithm's own, and the others must hear of it to save a checkpoint.
        if score.is_scoring or team.size == 1:
            raise
        dismiss_the_others()
        raise InputError(f"The algorithm's targets raised {describe_error(error)}") from error
    dismiss_the_others()
    return targets


def _score_on_request(team: Team, score: _ScoreHere) -> list[Target]:
    while True:
        request: tuple[str, list[Turn]] | None = team.scatter([])
        if request is None:
            return []
        team.gather(score(*request))


def _tokens(trajectories: Iterable[Trajectory]) -> dict[str, int]:
    turns: dict[str, list[Turn]] = defaultdict(list)
    for trajectory in trajectories:
        turns[trajectory.episode.sample.id] += trajectory.turns
    return {question: Scorer().count(found) for question, found in turns.items()}
