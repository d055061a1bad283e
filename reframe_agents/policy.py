"""Who acts, and what it is shown."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

import numpy as np
from numpy.typing import NDArray

from reframe_agents.models.segments import Segment
from reframe_env import Episode, Message, Reply, Settings, View
from reframe_env.dialects.base import Dialect

if TYPE_CHECKING:
    from reframe_agents.models.chat import Chat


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


class Policy(Protocol):
    def act(self, contexts: Sequence[Context], *, seeds: Sequence[int]) -> list[Reply]:
        """Return a reply for each context, in order. Each depends on its context and seed alone."""


# A policy needs only `act`. What more it may have is asked for here and in `as_completed` alone.


def chat_of(policy: Policy) -> "Chat | None":
    """Return the tokenizer's side of a policy's model, or None for a policy that reads text."""
    return getattr(policy, "chat", None)


def settings_of(policy: Policy) -> Settings | None:
    """Return the settings that a policy was loaded with, if it has any."""
    return getattr(policy, "settings", None)


def close_policy(policy: Policy) -> None:
    """Have a policy give back what it holds, such as an engine's memory."""
    close = getattr(policy, "close", None)
    if close is not None:
        close()
