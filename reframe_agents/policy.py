"""Who acts, and what it is shown."""

from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from inspect import getattr_static
from typing import TYPE_CHECKING, Protocol

import numpy as np
from numpy.typing import NDArray

from reframe_agents.models.segments import Segment
from reframe_env import Episode, InputError, Message, Reply, Settings, View
from reframe_env.dialects.base import Dialect

if TYPE_CHECKING:
    from reframe_agents.models.chat import Chat
    from reframe_agents.models.vision import Vision


@dataclass(frozen=True, slots=True)
class Context:
    """What a policy needs for one turn.

    Attributes:
        messages: The conversation so far, as text and views. If the last is the assistant's, the
            reply continues it.
        max_tokens: The most that the reply may take.
        stop: Strings that end the reply, and stay in it.
        answer_start: Text that the reply should begin with. It is already in `segments`.
        segments: The same conversation as tokens, for a policy that has a `chat`.
        episode: The whole state, gold answer included. It is for baselines: a model must not look.
        render: Turns views into read-only uint8 RGB arrays.
        dialect: The one in which the reply will be read.
    """

    messages: tuple[Message, ...]
    max_tokens: int
    stop: tuple[str, ...]
    answer_start: str
    segments: tuple[Segment, ...]
    episode: Episode = field(repr=False)
    render: Callable[[Sequence[View]], list[NDArray[np.uint8]]] = field(repr=False, compare=False)
    dialect: Dialect | None = field(default=None, repr=False, compare=False)

    @property
    def continues(self) -> bool:
        """Whether the reply carries on an assistant's message, which holds a tool's result."""
        return self.messages[-1].role == "assistant"

    @property
    def pictures(self) -> list[NDArray[np.uint8]]:
        """Every picture in the conversation, in order."""
        return self.render([view for message in self.messages for view in message.views])


@dataclass(slots=True, eq=False)
class Request:
    """One turn that a policy is asked for.

    Attributes:
        follows: The same episode's previous turn, whose cache an engine may carry on. The engine
            need not have seen it, since its reply may have come from a store.
        cancelled: Any thread may set it. The policy then drops the request, and yields nothing.
    """

    context: Context
    seed: int
    follows: "Request | None" = field(default=None, repr=False)
    cancelled: bool = False


ReplyOrError = Reply | Exception
"""A reply, or a failure that concerns one request alone."""


class Policy(Protocol):
    """Turns contexts into replies: a model, an endpoint, or a script of your own."""

    def act(self, contexts: Sequence[Context], *, seeds: Sequence[int]) -> list[Reply]:
        """Return a reply for each context, in order. Each depends on its context and seed alone."""


# A policy needs only `act`. What more it may have is asked for here and in `as_completed` alone.


def as_completed(
    policy: Policy, waiting: deque[Request], *, slots: int
) -> Generator[tuple[Request, ReplyOrError]]:
    """Yield each request with its result as that comes, until none waits or runs.

    Requests are taken from the left of `waiting` whenever fewer than `slots` run. More may be
    appended at any time. Closing the generator gives up those that run.

    A policy that has an `as_completed(waiting, *, slots)` of its own is asked through it. Any
    other is given all that waits, up to `slots`, in one call of `act`.
    """
    own = getattr(policy, "as_completed", None)
    # A wrapper's `__getattr__` would hand on its engine's, and the wrapper's `act` be skipped.
    if own is not None and getattr_static(policy, "as_completed", None) is not None:
        yield from own(waiting, slots=slots)
        return
    while waiting:
        taken = [waiting.popleft() for _ in range(min(slots, len(waiting)))]
        requests = [request for request in taken if not request.cancelled]
        for request, reply in zip(requests, _act(policy, requests), strict=True):
            if not request.cancelled:
                yield request, reply


def replies_in_order(
    policy: Policy, contexts: Sequence[Context], seeds: Sequence[int]
) -> list[Reply]:
    """Return a reply for each context. This is `act`, for a policy that has `as_completed`.

    After a failure nothing more is started. It is raised once what runs has finished.
    """
    requests = [Request(context, seed) for context, seed in zip(contexts, seeds, strict=True)]
    waiting = deque(requests)
    replies = {}
    errors = []
    with closing(as_completed(policy, waiting, slots=max(1, len(requests)))) as results:
        for request, result in results:
            if isinstance(result, Exception):
                errors.append(result)
                waiting.clear()
            else:
                replies[request] = result
    if errors:
        raise errors[0]
    return [replies[request] for request in requests]


def _act(policy: Policy, requests: Sequence[Request]) -> list[Reply]:
    if not requests:
        return []
    contexts = [request.context for request in requests]
    replies = policy.act(contexts, seeds=[request.seed for request in requests])
    if len(replies) != len(requests) or not all(isinstance(reply, Reply) for reply in replies):
        raise InputError(
            f"{type(policy).__name__}.act must return one Reply for each of its contexts."
        )
    return replies


def chat_of(policy: Policy) -> "Chat | None":
    """Return the tokenizer's side of a policy's model, or None for a policy that reads text."""
    return getattr(policy, "chat", None)


def settings_of(policy: Policy) -> Settings | None:
    """Return the settings that a policy was loaded with, if it has any."""
    return getattr(policy, "settings", None)


def vision_of(policy: Policy) -> "Vision | None":
    """Return what renders and encodes a policy's pictures, unless it takes them from contexts."""
    return getattr(policy, "vision", None)


def close_policy(policy: Policy) -> None:
    """Have a policy give back what it holds, such as an engine's memory."""
    close = getattr(policy, "close", None)
    if close is not None:
        close()
