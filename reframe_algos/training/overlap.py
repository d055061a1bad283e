"""Playing the next batch on the engine workers while this one is trained on.

The weights change only once that batch has been played to its end. So at any moment the run is a
set of weights and one whole batch, and a checkpoint with that batch's replies resumes exactly.
"""

import threading
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from reframe_agents.policy import Context, Policy, ReplyOrError
from reframe_agents.replies import CachedPolicy
from reframe_agents.runtime.seeds import derive_seed
from reframe_algos.training.metrics import Metrics, timed
from reframe_algos.training.player import Assignment, OwnTrajectories, Player
from reframe_algos.training.stopping import Stop
from reframe_env import Reply


def remembering(policy: Policy, replies: dict[int, Reply]) -> Policy:
    """Return a policy that notes its replies in a dictionary, and gives again any found there."""
    return CachedPolicy(policy, _Replies(replies))


class _Replies(NamedTuple):
    by_key: dict[int, Reply]

    def get(self, context: Context, seed: int) -> Reply | None:
        return self.by_key.get(_key(context, seed))

    def put(self, context: Context, seed: int, result: ReplyOrError) -> None:
        if isinstance(result, Reply):
            self.by_key[_key(context, seed)] = result


def _key(context: Context, seed: int) -> int:
    """The seed names the turn. Its tokens count too: a user's tool may now answer otherwise."""
    runs = [segment for segment in context.segments if isinstance(segment, tuple)]
    return derive_seed(seed, ascii(runs))


class PlayedAhead(NamedTuple):
    assignment: Assignment
    trajectories: OwnTrajectories
    metrics: Metrics


class Overlap:
    """The batch that is played in the background.

    Attributes:
        replies: Of the batch that the next optimiser step learns from, if it was played ahead.
        ready: That batch, unless the run has been resumed since it was played.
    """

    def __init__(self, player: Player) -> None:
        self.player = player
        self.replies: dict[int, Reply] = {}
        self.ready: PlayedAhead | None = None
        self._pool = ThreadPoolExecutor(1, "reframe-rollouts")
        self._given_up = threading.Event()
        self._running: tuple[Assignment, Future[OwnTrajectories | None]] | None = None
        self._next: PlayedAhead | None = None
        self._next_replies: dict[int, Reply] = {}
        self._next_metrics: Metrics = {}

    def start(self, assignment: Assignment, version: int, stop: Stop) -> None:
        """Hand the engines the weights as they are now, and begin to play."""
        player = self.player
        with timed(self._next_metrics, "handover"), player.playing(version, player.recipe.sampling):
            pass  # engine workers keep these weights until they are handed others

        def play() -> OwnTrajectories | None:
            policy = remembering(player.rollouts.policy, self._next_replies)
            with timed(self._next_metrics, "rollout"):
                return player.play(assignment, policy, lambda: self._given_up.is_set() or stop())

        self._running = assignment, self._pool.submit(play)

    def wait(self) -> Metrics:
        """Wait for the batch, if one is being played. This raises whatever ended it early."""
        metrics: Metrics = {}
        if self._running:
            assignment, future = self._running
            self._running = None
            with timed(metrics, "wait"):
                played = self.player.unless_stopped(self.player.team.together(future.result))
            self._next = PlayedAhead(assignment, played, self._next_metrics)
        return metrics

    def advance(self) -> None:
        """Move on to the next batch, now that the optimiser has taken its step."""
        self.ready = self._next
        self.replies = self._next_replies
        self._next = None
        self._next_replies = {}
        self._next_metrics = {}

    def close(self) -> None:
        self._given_up.set()
        self._pool.shutdown()
