"""A conversation, before any tokenizer has seen it."""

from dataclasses import dataclass

from reframe_env.rules.view import View


class Markup(str):
    """Text of the dialect's own, whose tags may be single tokens. A plain `str` is always spelled out as text."""

    __slots__ = ()


class ToolGuide(Markup):
    """Describes the tools and how to call them. A model whose chat template does that itself leaves it out."""

    __slots__ = ()


@dataclass(frozen=True, slots=True)
class Clip:
    """A video's candidate frames, with the time that the prompt gives each."""

    frames: tuple[View, ...]
    times_s: tuple[float, ...]


Part = str | View | Clip


@dataclass(frozen=True, slots=True)
class Message:
    """One message. An assistant's also has `ids` when its tokens are known, and those are then used as they are."""

    role: str
    parts: tuple[Part, ...]
    ids: tuple[int, ...] | None = None

    @property
    def text(self) -> str:
        return "".join(part for part in self.parts if isinstance(part, str))

    @property
    def views(self) -> tuple[View, ...]:
        """Every picture in order, a clip's frames included."""
        pictures = [part for part in self.parts if not isinstance(part, str)]
        return tuple(view for part in pictures for view in (part.frames if isinstance(part, Clip) else (part,)))
