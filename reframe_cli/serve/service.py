"""A request's way from its body to its trajectories, with all that it holds meanwhile."""

import asyncio
import logging
import random
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import SpooledTemporaryFile, TemporaryDirectory
from typing import IO, Protocol

import anyio.lowlevel
from anyio import to_thread

from reframe_agents.policy import vision_of
from reframe_agents.rollout import Playing, Rollouts
from reframe_agents.runtime.failures import RequestError, describe
from reframe_agents.trajectory import Trajectory
from reframe_cli.serve.attachments import Attachments
from reframe_cli.serve.chat_request import read_request
from reframe_cli.serve.completion import Completion, Json
from reframe_cli.serve.errors import ApiError
from reframe_cli.serve.question import question_of
from reframe_cli.serve.scheduler import Scheduler
from reframe_env import ContextTooLongError, EpisodeSpec, InputError
from reframe_env.errors import StorageError

_BODY_IN_MEMORY_BYTES = 2**20  # a longer body waits on the disk
_THREADS = 4  # for reading bodies, and as many for decoding, so that a long video delays no refusal

_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class ServiceOptions:
    """What `reframe serve` was told.

    Attributes:
        slots: How many requests are played at once.
        queue: How many more may wait.
        temperature: The one that the policy was loaded with.
        seed: Decides the seeds of requests that give none.
        media_root: The real path of the folder whose files a client may name.
    """

    model_name: str
    slots: int
    queue: int
    temperature: float = 0.0
    seed: int = 0
    media_root: Path | None = None


class Listener(Protocol):
    """Is told of a request's progress, on the event loop's thread."""

    def started(self, completion: Completion) -> None:
        """The request is sound and has a slot."""

    def played(self, chunk: Json) -> None:
        """One of its episodes has played a turn."""


class Service:
    """Answers requests. Its `scheduler` must be running on another thread.

    Attributes:
        admitted: How many requests are being read, are waiting or are running.
        running: How many of those have a slot.
    """

    def __init__(self, rollouts: Rollouts, options: ServiceOptions) -> None:
        self.options = options
        self.scheduler = Scheduler(rollouts.policy, options.slots)
        self.admitted = 0
        self.running = 0
        self._rollouts = rollouts
        self._vision = vision_of(rollouts.policy)
        self._seeds = random.Random(options.seed)
        self._slots = asyncio.Semaphore(options.slots)
        self._readers = anyio.CapacityLimiter(_THREADS)
        self._decoders = anyio.CapacityLimiter(_THREADS)

    async def answer(self, body: AsyncIterator[bytes], listener: Listener) -> list[Trajectory]:
        """Return a trajectory for each choice, or raise `ApiError`.

        Cancel it through an anyio scope, which waits for a thread that is using the files.
        """
        async with AsyncExitStack() as held:
            held.enter_context(self._place())
            folder = Path(held.enter_context(TemporaryDirectory(prefix="reframe-serve-")))
            attachments = Attachments(folder, self.options.media_root, self._rollouts.settings)
            held.enter_context(_as_api_error(attachments))

            with SpooledTemporaryFile(_BODY_IN_MEMORY_BYTES) as file:
                async for chunk in body:
                    file.write(chunk)
                completion, episodes = await to_thread.run_sync(
                    self._begin, file, attachments, limiter=self._readers
                )
            held.callback(self._forget, episodes)

            await held.enter_async_context(self._slot())
            await to_thread.run_sync(self._decode, episodes[0], limiter=self._decoders)
            await anyio.lowlevel.checkpoint_if_cancelled()
            listener.started(completion)
            return await self._play(episodes, completion, listener)

    @contextmanager
    def _place(self) -> Iterator[None]:
        if self.admitted >= self.options.slots + self.options.queue:
            raise ApiError(
                429,
                f"The server is full, with {self.options.slots} requests running and "
                f"{self.options.queue} waiting. Try again soon, or raise its --queue.",
                code="rate_limit_exceeded",
            )
        self.admitted += 1
        try:
            yield
        finally:
            self.admitted -= 1

    @asynccontextmanager
    async def _slot(self) -> AsyncIterator[None]:
        async with self._slots:
            self.running += 1
            try:
                yield
            finally:
                self.running -= 1

    def _begin(self, body: IO[bytes], attachments: Attachments) -> tuple[Completion, list[Playing]]:
        body.seek(0)
        request = read_request(body.read(), self.options.temperature)
        spec = EpisodeSpec(attachments.sample(question_of(request.messages)))
        seed = self._seeds.getrandbits(63) if request.seed is None else request.seed
        episodes = [self._rollouts.start(spec, seed=seed, repeat=n) for n in range(request.n)]
        return Completion(request, self.options.model_name, self._rollouts.chat), episodes

    def _decode(self, playing: Playing) -> None:
        """Put the first turn's pixels where the policy will look for them.

        So the batch does not wait for a video, and a damaged file fails before it joins the batch.
        """
        renderer = self._vision.renderer if self._vision else self._rollouts.renderer
        messages = playing.request.context.messages if playing.request else ()
        renderer.render([view for message in messages for view in message.views])

    async def _play(
        self, episodes: Sequence[Playing], completion: Completion, listener: Listener
    ) -> list[Trajectory]:
        loop = asyncio.get_running_loop()

        def on_turn(index: int, turn: int, text: str) -> None:
            if completion.streams:
                loop.call_soon_threadsafe(listener.played, completion.turn_chunk(index, turn, text))

        futures = [
            self.scheduler.submit(playing, partial(on_turn, index))
            for index, playing in enumerate(episodes)
        ]
        try:
            return [await asyncio.wrap_future(future) for future in futures]
        finally:
            for future in futures:
                future.cancel()

    def _forget(self, episodes: Sequence[Playing]) -> None:
        """Free a request's pixels and features, which no other request can ask for."""
        locations = {source.location for source in episodes[0].episode.sample.sources}
        for playing in episodes:
            locations.update(picture.view.source.location for picture in playing.episode.returned)
        self._rollouts.renderer.forget(locations)
        if self._vision:
            self._vision.forget(locations)


@contextmanager
def _as_api_error(attachments: Attachments) -> Iterator[None]:
    try:
        yield
    except ApiError:
        raise
    except Exception as error:
        cause = attachments.in_clients_terms(describe(error))
        if isinstance(error, InputError) and not isinstance(error, RequestError | StorageError):
            code = "context_length_exceeded" if isinstance(error, ContextTooLongError) else None
            raise ApiError(400, cause, param="messages", code=code) from None
        _log.error("A request failed. %s", cause)
        raise ApiError(500, f"The server failed on this request. {cause}") from None
