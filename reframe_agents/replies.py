"""Storing a policy's replies, so that none is paid for twice."""

from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from typing import Protocol

from reframe_agents.policy import (
    Context,
    Policy,
    ReplyOrError,
    Request,
    as_completed,
    chat_of,
    replies_in_order,
)
from reframe_env import Reply
from reframe_env.files.fingerprint import fingerprint


class ReplyStore(Protocol):
    """Where a `CachedPolicy` keeps replies. It chooses the keys, and which errors to keep."""

    def get(self, context: Context, seed: int) -> ReplyOrError | None: ...

    def put(self, context: Context, seed: int, result: ReplyOrError) -> None: ...


class CachedPolicy:
    """A policy that stores each reply as it comes, and asks only for those that are not stored."""

    def __init__(self, policy: Policy, store: ReplyStore) -> None:
        self.policy = policy
        self.store = store
        self.chat = chat_of(policy)

    def act(self, contexts: Sequence[Context], *, seeds: Sequence[int]) -> list[Reply]:
        return replies_in_order(self, contexts, seeds)

    def as_completed(
        self, waiting: deque[Request], *, slots: int
    ) -> Generator[tuple[Request, ReplyOrError]]:
        missing: deque[Request] = deque()
        try:
            yield from self._stored(waiting, missing)
            with closing(as_completed(self.policy, missing, slots=slots)) as results:
                for request, result in results:
                    self.store.put(request.context, request.seed, result)
                    yield request, result
                    yield from self._stored(waiting, missing)
        finally:
            waiting.extendleft(reversed(missing))  # these never started

    def _stored(
        self, waiting: deque[Request], missing: deque[Request]
    ) -> Iterator[tuple[Request, ReplyOrError]]:
        """Yield the results that are stored, and move the other requests to `missing`."""
        while waiting:
            request = waiting.popleft()
            stored = self.store.get(request.context, request.seed)
            if stored is None:
                missing.append(request)
            else:
                yield request, stored


def reply_key(context: Context, seed: int) -> str:
    """Return a fingerprint of all that one policy's reply depends on. Pictures count by content."""
    return fingerprint(
        seed,
        context.episode.tools,
        context.answer_start,
        context.max_tokens,
        context.stop,
        context.messages,
    )
