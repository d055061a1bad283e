"""Running many jobs on one policy, so that none waits for another's reply.

A job is a generator. It yields a request, is sent the reply, and in the end returns its value. A
request's failure is raised inside it. An episode is a job, and so is a question that an
evaluation plays under several conditions.
"""

from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import islice
from typing import Generic, TypeVar

from reframe_agents.policy import Context, Policy, ReplyOrError, Request, as_completed
from reframe_agents.runtime.failures import ENGINE_ERRORS
from reframe_env import MediaError, Reply

Value = TypeVar("Value")
Job = Generator[Request, Reply, Value]

# Values wait in memory for an earlier, slower job. This many for each slot may do so.
_AHEAD_PER_SLOT = 64
# A picture is first decoded by the engine, so that is where a damaged one fails.
_ISOLATED = (*ENGINE_ERRORS, MediaError)


def run_jobs(
    policy: Policy, jobs: Iterable[Job[Value]], *, slots: int, isolate: bool = False
) -> Generator[Value]:
    """Yield each job's value, in order. `slots` jobs run at once, and the next replaces each.

    A job's error is raised in its turn, after the values of those before it.

    Args:
        isolate: If the engine fails, find the requests at fault, and fail those alone.
    """
    schedule = _Schedule(jobs, slots)
    yield from schedule.refill()
    ask = as_completed_apart if isolate else as_completed
    with closing(ask(policy, schedule.waiting, slots=slots)) as results:
        for request, result in results:
            schedule.resume(request, result)
            yield from schedule.refill()
    if schedule.errors:
        raise schedule.errors[min(schedule.errors)]


def as_completed_apart(
    policy: Policy, waiting: deque[Request], *, slots: int
) -> Generator[tuple[Request, ReplyOrError]]:
    """Like `as_completed`, but an engine's failure becomes the result of the requests at fault.

    Those that were running are asked again in halves, since the cause may be their number. It
    looks at `waiting` only after each yield.
    """
    while waiting:
        offered: deque[Request] = deque()
        unanswered: dict[Request, None] = {}  # a set that keeps its order
        try:
            _move(waiting, offered, unanswered)
            with closing(as_completed(policy, offered, slots=slots)) as results:
                for request, result in results:
                    del unanswered[request]
                    yield request, result
                    _move(waiting, offered, unanswered)
            continue
        except _ISOLATED as error:
            # The traceback would hold on to the failed batch's GPU memory.
            failure = error.with_traceback(None)
        waiting.extendleft(reversed(offered))
        running = [request for request in unanswered if request not in offered]
        if not running:
            raise failure
        if len(running) == 1:
            yield running[0], failure
            continue
        middle = len(running) // 2
        for half in (running[:middle], running[middle:]):
            yield from as_completed_apart(policy, deque(half), slots=slots)


def each_result(
    policy: Policy, contexts: Sequence[Context], seeds: Sequence[int]
) -> Iterator[tuple[int, ReplyOrError]]:
    """Yield each context's place with its reply, or with its own failure, as that comes."""
    places = {Request(context, seeds[place]): place for place, context in enumerate(contexts)}
    for request, result in as_completed_apart(policy, deque(places), slots=len(places)):
        yield places[request], result


def batched(values: Iterable[Value], size: int) -> Iterator[list[Value]]:
    """As `itertools.batched`, which Python 3.11 lacks."""
    rest = iter(values)
    return iter(lambda: list(islice(rest, size)), [])


def _move(
    waiting: deque[Request], offered: deque[Request], unanswered: dict[Request, None]
) -> None:
    while waiting:
        request = waiting.popleft()
        unanswered[request] = None
        offered.append(request)


class _Schedule(Generic[Value]):
    """Which jobs run, and the values that wait for their turn to be given.

    Attributes:
        errors: By their jobs' places. After the first, only the jobs before it go on. What the
            others have asked for is still awaited, since a store may be keeping it.
    """

    def __init__(self, jobs: Iterable[Job[Value]], slots: int) -> None:
        self.errors: dict[int, Exception] = {}
        self.waiting: deque[Request] = deque()
        self._jobs = enumerate(jobs)
        self._slots = slots
        self._running: dict[Request, tuple[int, Job[Value]]] = {}
        self._values: dict[int, Value] = {}
        self._given = 0

    def refill(self) -> Iterator[Value]:
        """Yield the values that are due, and start a job in each free slot."""
        while True:
            while self._given in self._values:
                yield self._values.pop(self._given)
                self._given += 1
            is_far_ahead = len(self._values) >= _AHEAD_PER_SLOT * self._slots
            if self.errors or is_far_ahead or len(self._running) >= self._slots:
                return
            started = next(self._jobs, None)
            if started is None:
                return
            self._step(*started, None)

    def resume(self, request: Request, result: ReplyOrError) -> None:
        place, job = self._running.pop(request)
        if all(place < failed for failed in self.errors):
            self._step(place, job, result)

    def _step(self, place: int, job: Job[Value], result: ReplyOrError | None) -> None:
        try:
            if result is None:
                request = next(job)
            elif isinstance(result, Exception):
                request = job.throw(result)
            else:
                request = job.send(result)
        except StopIteration as end:
            self._values[place] = end.value
        except Exception as error:
            self.errors[place] = error
            for waiting in list(self.waiting):
                if self._running[waiting][0] > place:
                    self.waiting.remove(waiting)
        else:
            self._running[request] = place, job
            self.waiting.append(request)
