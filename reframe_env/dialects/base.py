"""What a dialect is. The environment and the rollouts know no more about one than this."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from string import Template
from typing import Self

from reframe_env.dialects.messages import Message
from reframe_env.dialects.syntax import CallSyntax
from reframe_env.errors import InputError
from reframe_env.rules.actions import Action, Answer, Move, Reply
from reframe_env.rules.attempt import Call
from reframe_env.rules.settings import Settings
from reframe_env.rules.state import Episode
from reframe_env.rules.toolbox import PRESETS

# The error of a call whose meaning cannot be made out. Evaluations count these.
UNREADABLE = "unreadable"


@dataclass(frozen=True, slots=True)
class Repair:
    """A turn with a call put in: what is `kept` of the model's text, a `separator`, the call."""

    kept: str
    separator: str
    injected: str
    call: Call

    @property
    def move(self) -> Move:
        return Move(self.kept + self.separator + self.injected, self.call)


class Dialect(ABC):
    """One agent's text format.

    Only `read`, `write`, `conversation` and `feedback` have to be written.

    Attributes:
        stop: Strings that end a reply, and stay in it.
        prompts: The wording, by key. It is saved with a trained model. `answer_start` begins a turn
            in which no call can run, and `answer_now` follows the dependence study's scripted call;
            either may be absent.
        selects: Whether frames can be selected. If not, a video's frames are cropped like images.
        rival: Whether it is another agent's, with tools and rules of its own in place of ours.
        syntax: How it lays out a call to any tool, if it has such a layout.
    """

    stop: tuple[str, ...] = ()
    selects = True
    rival = False
    syntax: CallSyntax | None = None

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.prompts: Mapping[str, str] = {}

    @abstractmethod
    def read(self, action: Action, episode: Episode) -> Move:
        """Return an action as the rules take it.

        No text may make this raise: a bad call is an observation.
        """

    @abstractmethod
    def write(self, action: Call | Answer, episode: Episode) -> str:
        """Return the turn in which the agent does this, or "" for a call that it cannot make."""

    @abstractmethod
    def conversation(self, episode: Episode, turns: Sequence[Message]) -> tuple[Message, ...]:
        """Return what the model sees next, given its own `turns` so far.

        The last result is the last message.
        """

    @abstractmethod
    def feedback(self, episode: Episode) -> str:
        """Return the text of the last call's result."""

    @property
    def repairs(self) -> bool:
        """Whether `inject` has been written, as OG-MOPD's gate needs."""
        return type(self).inject is not Dialect.inject

    def inject(self, text: str, call: Call) -> Repair:
        """Swap a turn's call for `call`, or append it."""
        raise InputError(
            f"The {self.settings.dialect} dialect cannot put a call into a model's turn, "
            "as OG-MOPD's gate does. "
            "Set env.dialect=qwen, or play without the gate."
        )

    def repair(self, text: str, call: Call, episode: Episode) -> Repair:
        """Return what `inject` gives, for a dialect whose spelling depends on the episode."""
        return self.inject(text, call)

    def tools(self, episode: Episode) -> tuple[str, ...]:
        """Return the names of the tools that the agent can call."""
        return episode.tools if self.selects or not episode.tools else PRESETS["image"]

    def tool_schemas(self, episode: Episode) -> tuple[str, ...]:
        """Return the offered tools' JSON schemas, for a chat template that explains them itself."""
        return ()

    def split_logged(self, text: str) -> list[str]:
        """Return the turns within the last message of a log that another harness wrote."""
        return [text]

    def say(self, key: str, **fields: object) -> str:
        """Return an entry of `prompts` with its `$name` fields filled in."""
        return Template(self.prompts[key]).safe_substitute(fields)

    def true_times(self, episode: Episode) -> tuple[float, ...]:
        """Return when each candidate frame appears, if that is known and is to be shown."""
        sources = episode.sample.sources
        times_s = tuple(source.time_s for source in sources if source.time_s is not None)
        shown = self.settings.true_times or episode.needs_times
        return times_s if shown and len(times_s) == len(sources) else ()

    def for_study(self) -> Self:
        """Return the dialect of the dependence study, which may have rules of its own."""
        return self

    def last_chance(self, episode: Episode, turn: Message) -> tuple[Message, ...]:
        """Return the conversation after the study's scripted `turn`, asking for the answer."""
        *earlier, result = self.conversation(episode, [turn])
        note = self.prompts.get("answer_now")
        return (*earlier, replace(result, parts=(*result.parts, "\n" + note)) if note else result)


def as_reply(action: object, settings: Settings) -> Reply:
    """Return an action that is text as a reply within the size limit."""
    reply = Reply(action) if isinstance(action, str) else action
    if not isinstance(reply, Reply):
        raise InputError(
            f"{action!r:.80} is not an action. Give CropImage, SelectFrames, Call, Answer, "
            "Reply or a string."
        )
    limit = settings.max_turn_chars
    return Reply(reply.text[:limit], "length") if len(reply.text) > limit else reply
