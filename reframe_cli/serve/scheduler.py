"""Playing the episodes that other threads hand in, in one continuous batch."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import closing, suppress
from dataclasses import dataclass, field

from reframe_agents.policy import Policy, ReplyOrError, Request, as_completed
from reframe_agents.rollout import Playing
from reframe_agents.runtime.failures import split_on_failure
from reframe_agents.trajectory import Trajectory

TurnListener = Callable[[int, str], None]
"""Is told each turn's number, from 0, and its text."""


@dataclass(eq=False)
class _Job:
    playing: Playing
    on_turn: TurnListener
    future: Future[Trajectory] = field(default_factory=Future)


class Scheduler:
    """One thread calls `run`, and alone asks the policy. Any thread may `submit`.

    The policy reads the very queue that `submit` appends to, so an episode joins those that run
    at their next token.
    """

    def __init__(self, policy: Policy, slots: int) -> None:
        self._policy = policy
        self._slots = slots
        self._waiting: deque[Request] = deque()
        self._jobs: dict[Request, _Job] = {}  # for each request that waits or runs
        self._changed = threading.Condition()
        self._stopped = False

    def submit(self, playing: Playing, on_turn: TurnListener) -> Future[Trajectory]:
        """Queue an episode. Cancelling the future gives it up, even in the middle of a turn."""
        job = _Job(playing, on_turn)
        job.future.add_done_callback(self._withdraw)
        self._carry_on(job)
        return job.future

    def run(self) -> None:
        """Play episodes as they come, until `stop` is called."""
        while self._wait_for_work():
            if not self._play():
                self._play_apart()

    def stop(self) -> None:
        """Make `run` return once the episodes under way have ended."""
        with self._changed:
            self._stopped = True
            self._changed.notify()

    def _wait_for_work(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._stopped)
            return not self._stopped

    def _play(self) -> bool:
        """Play until nothing waits or runs, and return whether the policy held up."""
        try:
            with closing(as_completed(self._policy, self._waiting, slots=self._slots)) as results:
                for request, result in results:
                    self._advance(request, result)
        except Exception:
            return False  # `_play_apart` meets it again, and gives it to the requests at fault
        return True

    def _play_apart(self) -> None:
        """Ask again for every unanswered turn, in ever smaller groups while those fail.

        Unlike a run, a server outlives any kind of error, and not only an engine's.
        """
        with self._changed:
            requests = list(self._jobs)
            self._waiting.clear()
        for group, outcome in split_on_failure(self._results_of, requests, (Exception,)):
            for request in group:
                if isinstance(outcome, Exception):
                    self._advance(request, outcome)
                elif request in outcome:  # a cancelled one has no result
                    self._advance(request, outcome[request])

    def _results_of(self, requests: Sequence[Request]) -> dict[Request, ReplyOrError]:
        return dict(as_completed(self._policy, deque(requests), slots=self._slots))

    def _advance(self, request: Request, result: ReplyOrError) -> None:
        with self._changed:
            job = self._jobs.pop(request, None)
        if job is None:  # its client has just left
            return
        turns = job.playing.turns
        played = len(turns)
        try:
            if isinstance(result, Exception):
                raise result
            job.playing.advance(result)
            for number in range(played, len(turns)):
                job.on_turn(number, turns[number].text)
            self._carry_on(job)
        except Exception as error:
            with suppress(InvalidStateError):  # it was cancelled meanwhile
                job.future.set_exception(error)

    def _carry_on(self, job: _Job) -> None:
        request = job.playing.request
        if request is None:
            job.future.set_result(job.playing.trajectory())
            return
        with self._changed:
            if not job.future.cancelled():
                self._jobs[request] = job
                self._waiting.append(request)
                self._changed.notify()

    def _withdraw(self, future: Future[Trajectory]) -> None:
        """Drop the turn, if any, that an ended episode was waiting for."""
        with self._changed:
            for request in [request for request, job in self._jobs.items() if job.future is future]:
                request.cancelled = True
                del self._jobs[request]
