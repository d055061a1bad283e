"""A rank's handle on engines that run as Ray actors, on GPUs of their own."""

import math
import sys
from collections import Counter, deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import ray

from reframe_agents import Context, Reply
from reframe_agents.engines.sampling import Sampling
from reframe_agents.models.model import Model
from reframe_agents.policy import ReplyOrError, Request, replies_in_order
from reframe_algos.distributed.engine_worker import EngineWorker
from reframe_algos.distributed.replicas import REPLICAS
from reframe_algos.distributed.transfer import pack
from reframe_algos.recipes.schema import Recipe
from reframe_algos.team import Team
from reframe_env import InputError

_POLL_S = 0.05  # how soon a request that another thread has added or cancelled is noticed
_MAX_CALLS = 2**16  # at once, to one actor. Its slots are the real limit, and Ray's is 1,000


@dataclass(frozen=True)
class _Sent:
    request: Request
    engine: int


class RemoteEngines:
    """A rank's share of the engines. The leader owns them, so they restart with it.

    Entering `playing` is collective, and is the only time that the trainer's weights are read.
    From then until it is next entered, another thread may play while the trainer updates them.
    """

    def __init__(self, recipe: Recipe, model: Model, team: Team) -> None:
        self.model = model
        self.team = team
        self.chat = model.chat
        self.settings = model.settings
        self._replica = team.together(lambda: REPLICAS[recipe.engine](recipe, model))
        self._version: int | None = None
        self._workers: list[Any] = []
        team.lead(partial(self._start, recipe))
        workers = ray.cloudpickle.loads(team.lead(lambda: ray.cloudpickle.dumps(self._workers)))
        self._own = workers[team.rank :: team.size] or [workers[team.rank % len(workers)]]

    @contextmanager
    def playing(self, version: int, sampling: Sampling) -> Iterator[None]:
        self.team.all_gather(None)  # a slower rank may still be playing on the old weights
        self.team.lead(partial(self._hand_over, version, sampling))
        self._version = version
        yield

    def act(self, contexts: Sequence[Context], *, seeds: Sequence[int]) -> list[Reply]:
        return replies_in_order(self, contexts, seeds)

    def as_completed(
        self, waiting: deque[Request], *, slots: int
    ) -> Generator[tuple[Request, ReplyOrError]]:
        running: dict[Any, _Sent] = {}  # by the reference to each result
        homes: dict[str, int] = {}
        try:
            while waiting or running:
                for call in [call for call, sent in running.items() if sent.request.cancelled]:
                    ray.cancel(call)
                    del running[call]
                while waiting and len(running) < slots:
                    request = waiting.popleft()
                    if not request.cancelled:
                        self._send(request, running, homes)
                ready, _ = ray.wait(list(running), timeout=_POLL_S) if running else ([], [])
                for call in ready:
                    request = running.pop(call).request
                    if not request.cancelled:
                        yield request, _results([call])[0]
        finally:
            for call in running:
                ray.cancel(call)

    def close(self) -> None:
        for worker in self._workers:
            ray.kill(worker)

    def _send(self, request: Request, running: dict[Any, _Sent], homes: dict[str, int]) -> None:
        """A new question goes to the idlest engine, and stays there, where its prefix is cached."""
        question = request.context.episode.sample.id
        if question not in homes:
            loads = Counter(sent.engine for sent in running.values())
            homes[question] = min(range(len(self._own)), key=loads.__getitem__)
        engine = homes[question]
        bare = replace(request.context, render=_no_pixels, dialect=None)
        running[self._own[engine].reply.remote(bare, request.seed)] = _Sent(request, engine)

    def _start(self, recipe: Recipe) -> None:
        actor = ray.remote(
            num_cpus=1,
            num_gpus=int(recipe.device == "cuda"),
            max_concurrency=_MAX_CALLS,
            scheduling_strategy="DEFAULT",  # not the trainers' placement group
        )(EngineWorker)
        slots = recipe.rollout_batch * math.ceil(self.team.size / recipe.engine_workers)
        self._workers = [
            actor.remote(slots, str(Path.cwd()), sys.path) for _ in range(recipe.engine_workers)
        ]
        _results([worker.start.remote(self._replica, recipe.env) for worker in self._workers])

    def _hand_over(self, version: int, sampling: Sampling) -> None:
        if version != self._version:
            buckets = [ray.put(bucket) for bucket in pack(self._replica.weights(self.model))]
            _results([worker.load.remote(buckets, version) for worker in self._workers])
        _results([worker.draw_by.remote(sampling) for worker in self._workers])


def _results(calls: list[Any]) -> list[Any]:
    try:
        return ray.get(calls)
    except ray.exceptions.RayTaskError as error:
        raise (error.cause if isinstance(error.cause, InputError) else error) from None


def _no_pixels(_views: object) -> list[Any]:
    raise RuntimeError("A context on its way to an engine has no renderer.")
