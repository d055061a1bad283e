"""A played episode, with its tokens exactly as they were sampled."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Literal

from reframe_agents.models.segments import Segment
from reframe_env import Call, Episode, Reply
from reframe_env.rules.rewards import Outcome

StopReason = Literal["final_turn", "turn_limit", "episode_limit", "context_limit"]


class Mark(IntEnum):
    """Where a token came from."""

    GLUE = 0  # joins the other two kinds, and carries no loss
    SAMPLED = 1
    INJECTED = 2  # written for the model: a repair, or a demonstration


@dataclass(frozen=True, slots=True)
class Turn:
    """One assistant turn. Without a tokenizer it has text only.

    Attributes:
        reply: What the policy said.
        text: What was played, which differs if text followed the call or the call was replaced.
        injected: The call that replaced the policy's own, if one did.
        context: The tokens from which the turn was sampled.
        ids: The tokens played, each with its mark. Sampled ones come first and line up with
            `reply.logprobs`.
        pieces: Each token's text, if the whole turn is a demonstration.
        origin: Its episode's place in a training batch, and its own in that episode, from 0.
    """

    reply: Reply
    text: str
    injected: Call | None = None
    context: tuple[Segment, ...] = ()
    ids: tuple[int, ...] = ()
    marks: tuple[Mark, ...] = ()
    pieces: tuple[str, ...] = ()
    origin: tuple[int, int] | None = field(default=None, compare=False)


@dataclass(frozen=True, slots=True)
class Trajectory:
    """A finished episode. One that had no tokens left for a turn ends with an empty one.

    Attributes:
        reward: What an algorithm trains on, once it has worked that out.
    """

    episode: Episode
    turns: tuple[Turn, ...]
    outcome: Outcome
    stop_reason: StopReason
    reward: float | None = None
