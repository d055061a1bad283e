"""A conversation, before any tokenizer has seen it."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from reframe_env.rules.view import View


class Markup(str):
    """Text of the dialect's own, whose tags may be single tokens.

    A plain `str` is always spelled out as text.
    """

    __slots__ = ()


class ToolGuide(Markup):
    """Describes the tools, and how to call them in XML.

    It is left out for a model whose chat template does that itself, in the same layout.

    Attributes:
        mark: What shows that a text explains this layout.
    """

    __slots__ = ()
    mark = "<function="


class JsonToolGuide(ToolGuide):
    """Describes the tools, and how to call them in JSON."""

    __slots__ = ()
    mark = '<tool_call>\n{"name"'


class CompactToolGuide(ToolGuide):
    """Describes the tools, and how to call them with values alone."""

    __slots__ = ()
    mark = "TOOL(VALUE"


@dataclass(frozen=True, slots=True)
class Clip:
    """A video's candidate frames, with the time that the prompt gives each."""

    frames: tuple[View, ...]
    times_s: tuple[float, ...]


Part = str | View | Clip


@dataclass(frozen=True, slots=True)
class Message:
    """One message.

    An assistant's also has `ids` when its tokens are known, and those are then used as they are.

    An assistant's message that follows another continues it. That is how a result is put within a
    turn.
    """

    role: str
    parts: tuple[Part, ...]
    ids: tuple[int, ...] | None = None
    server_message: str | None = field(default=None, repr=False)  # see `Reply`

    @property
    def text(self) -> str:
        return "".join(part for part in self.parts if isinstance(part, str))

    @property
    def views(self) -> tuple[View, ...]:
        """Every picture in order, a clip's frames included."""
        pictures = [part for part in self.parts if not isinstance(part, str)]
        return tuple(
            view
            for part in pictures
            for view in (part.frames if isinstance(part, Clip) else (part,))
        )


def join_turns(messages: Iterable[Message]) -> tuple[Message, ...]:
    """Return the messages with each run of the assistant's as one. Its own words are markup."""
    joined: list[Message] = []
    for message in messages:
        if joined and joined[-1].role == message.role == "assistant":
            joined[-1] = Message("assistant", (*spoken(joined[-1]), *spoken(message)))
        else:
            joined.append(message)
    return tuple(joined)


def spoken(message: Message) -> tuple[Part, ...]:
    """Return the parts of an assistant's message.

    A lone text is the model's own, whose tags may be single tokens.
    """
    if len(message.parts) == 1 and not message.views:
        return (Markup(message.text),)
    return message.parts
