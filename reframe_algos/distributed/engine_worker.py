"""The Ray actor that holds one engine, and serves requests from any number of ranks."""

import asyncio
import os
import sys
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import Any

import ray

from reframe_agents.engines.sampling import Sampling
from reframe_agents.policy import Context, ReplyOrError, Request, as_completed
from reframe_algos.distributed.replicas import Replica
from reframe_algos.distributed.transfer import unpack
from reframe_env import Settings
from reframe_env.media.renderer import PillowRenderer


class EngineWorker:
    """Each request is a call of its own, which joins those that the engine is decoding.

    Calls arrive on Ray's event loop. The engine is touched by one other thread alone, in the order
    in which work is given to it, so weights never change under a request.

    Args:
        slots: The most requests that run at once.
        cwd, path: The trainer's, for relative paths and the user's own modules.
    """

    def __init__(self, slots: int, cwd: str, path: Sequence[str]) -> None:
        with suppress(OSError):
            os.chdir(cwd)
        sys.path += [entry for entry in path if entry not in sys.path]
        self._slots = slots
        self._thread = ThreadPoolExecutor(1)
        self._waiting: deque[Request] = deque()
        self._results: dict[Request, asyncio.Future[ReplyOrError]] = {}

    async def start(self, replica: Replica, settings: Settings) -> None:
        self._loop = asyncio.get_running_loop()
        self._replica = replica
        self._renderer = PillowRenderer(settings)
        self._policy = await self._on_engine_thread(replica.start)

    async def load(self, buckets: Sequence[Any], version: int) -> None:
        """Take new weights, given as references to buckets in the object store."""
        await self._on_engine_thread(self._replica.load, unpack(map(ray.get, buckets)), version)

    async def draw_by(self, sampling: Sampling) -> None:
        await self._on_engine_thread(self._replica.draw_by, sampling)

    async def reply(self, context: Context, seed: int) -> ReplyOrError:
        """Return a reply, or this request's own failure. `ray.cancel` aborts it."""
        request = Request(replace(context, render=self._renderer.render), seed)
        self._results[request] = self._loop.create_future()
        self._waiting.append(request)
        self._thread.submit(self._serve)  # which finds nothing to do, if an earlier one took it
        try:
            return await self._results[request]
        finally:
            request.cancelled = True
            del self._results[request]

    async def _on_engine_thread(self, work: Callable[..., Any], *arguments: Any) -> Any:
        return await self._loop.run_in_executor(self._thread, work, *arguments)

    def _serve(self) -> None:
        if not self._waiting:
            return
        try:
            for request, result in as_completed(self._policy, self._waiting, slots=self._slots):
                self._loop.call_soon_threadsafe(self._finish, request, result)
        except Exception as error:
            self._loop.call_soon_threadsafe(self._fail_all, error)

    def _finish(self, request: Request, result: ReplyOrError) -> None:
        future = self._results.get(request)
        if future is not None and not future.done():
            future.set_result(result)

    def _fail_all(self, error: Exception) -> None:
        """The engine itself failed, and dropped whatever it was running."""
        for future in self._results.values():
            if not future.done():
                future.set_exception(error)
