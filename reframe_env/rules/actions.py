"""What an agent can do in a turn.

Typed actions are not checked when they are built. The tools judge them exactly as they judge a
model's text, so a bad box is an observation whichever way it arrives.
"""

from dataclasses import dataclass
from typing import Literal

from reframe_env.rules.attempt import Attempt, Call, ToolAction

Finish = Literal["stop", "length"]


@dataclass(frozen=True, slots=True)
class Answer:
    """End the episode with a well-formed boxed answer."""

    text: str


@dataclass(frozen=True, slots=True)
class Reply:
    """A model's raw turn.

    Attributes:
        finish: "length" if a token limit cut it off.
        ids: The tokens exactly as sampled, where the engine knows them.
        logprobs: The sampler's log-probability of each, after temperature and before top-p.
        weights_version: In training, how many optimiser steps lay behind the weights that drew it.
        server_message: An endpoint's own message as JSON, if it must be sent back as it came.
    """

    text: str
    finish: Finish = "stop"
    ids: tuple[int, ...] | None = None
    logprobs: tuple[float, ...] | None = None
    weights_version: int | None = None
    server_message: str | None = None


@dataclass(frozen=True, slots=True)
class Move:
    """A turn as the rules see it, once a dialect has read it: its text, and any call in it.

    Attributes:
        attempt: What the call gave, if it has been run, or the dialect has tools of its own.
        answer: The turn's answer, from a dialect that finds it in its own way; `faults` likewise.
    """

    text: str
    call: Call | None = None
    finish: Finish = "stop"
    attempt: Attempt | None = None
    answer: str | None = None
    faults: tuple[str, ...] | None = None


Action = ToolAction | Answer | Reply | Move | str
