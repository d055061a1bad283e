"""Asking a policy so that one failure costs the other replies nothing, and none is paid twice."""

from collections.abc import Iterator, Sequence
from typing import Protocol, runtime_checkable

from reframe_agents.policy import Context, Policy, chat_of
from reframe_agents.runtime.failures import split_on_failure
from reframe_env import InputError, Reply
from reframe_env.files.fingerprint import fingerprint

Result = Reply | Exception


@runtime_checkable
class _Concurrent(Protocol):
    def as_completed(
        self, contexts: Sequence[Context], seeds: Sequence[int]
    ) -> Iterator[tuple[int, Result]]: ...


def as_completed(
    policy: Policy, contexts: Sequence[Context], seeds: Sequence[int]
) -> Iterator[tuple[int, Result]]:
    """Yield each context's place with its reply, or with the engine's error, as that comes.

    A policy that has an `as_completed` of its own is asked through it. Any other is given the whole
    batch, and then each half of one that fails, down to the contexts that are at fault.
    """
    if not contexts:
        return
    if isinstance(policy, _Concurrent):
        yield from policy.as_completed(contexts, seeds)
        return

    def act(places: Sequence[int]) -> list[Reply]:
        asked = [contexts[place] for place in places]
        replies = policy.act(asked, seeds=[seeds[place] for place in places])
        if len(replies) != len(asked) or not all(isinstance(reply, Reply) for reply in replies):
            raise InputError(
                f"{type(policy).__name__}.act must return one Reply for each of its contexts."
            )
        return replies

    for places, replies in split_on_failure(act, range(len(contexts))):
        if isinstance(replies, Exception):
            yield places[0], replies
        else:
            yield from zip(places, replies, strict=True)


class ReplyStore(Protocol):
    """Where a `CachedPolicy` keeps replies. It chooses the keys, and which errors to keep."""

    def get(self, context: Context, seed: int) -> Result | None: ...

    def put(self, context: Context, seed: int, result: Result) -> None: ...


class CachedPolicy:
    """A policy that stores each reply as it comes, and asks only for those that are not stored."""

    def __init__(self, policy: Policy, store: ReplyStore) -> None:
        self.policy = policy
        self.store = store
        self.chat = chat_of(policy)

    def act(self, contexts: Sequence[Context], *, seeds: Sequence[int]) -> list[Reply]:
        """Return the replies. The first failure is raised once all the others are stored."""
        results = dict(self.as_completed(contexts, seeds))
        replies = []
        for place in range(len(contexts)):
            result = results[place]
            if isinstance(result, Exception):
                raise result
            replies.append(result)
        return replies

    def as_completed(
        self, contexts: Sequence[Context], seeds: Sequence[int]
    ) -> Iterator[tuple[int, Result]]:
        missing = []
        for place, context in enumerate(contexts):
            stored = self.store.get(context, seeds[place])
            if stored is None:
                missing.append(place)
            else:
                yield place, stored
        asked = [contexts[place] for place in missing]
        for number, result in as_completed(self.policy, asked, [seeds[n] for n in missing]):
            place = missing[number]
            self.store.put(contexts[place], seeds[place], result)
            yield place, result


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
