"""From messages to tokens, in a model's own chat format.

The chat template is never given a real message. It is rendered once for each shape of message,
with stand-ins, and the real parts then take their places. So it cannot strip earlier reasoning,
sampled ids are used as they are, and a placeholder typed in a question cannot be mistaken for a
picture.
"""

import json
import re
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import groupby
from typing import Any

from jinja2 import TemplateError

from reframe_agents.models.adapter import Adapter
from reframe_agents.models.segments import Segment, Visual
from reframe_agents.models.text import Piece, TextCodec
from reframe_env import Clip, InputError, Message, Settings
from reframe_env.dialects.messages import Markup, Part, ToolGuide, spoken

# private-use characters, as stand-ins
_TEXT = "\ue000"
_REPLY = "\ue001"

# Each message's role, and whether each of its parts is text.
Shape = tuple[tuple[str, tuple[bool, ...]], ...]


class Chat:
    """A model's side of a conversation.

    Attributes:
        end_of_turn: The token with which the chat template ends a reply.
        stop_ids: Every token that ends a reply: that one, and the model's own EOS ids.
    """

    def __init__(self, adapter: Adapter) -> None:
        self.adapter = adapter
        self.text = TextCodec(adapter.processor.tokenizer)
        self._frame = lru_cache(maxsize=256)(self._render_frame)
        self._encode = lru_cache(maxsize=1024)(self._encode_messages)
        question: Shape = (("user", (True,)),)
        probe = json.dumps({"type": "function", "function": {"name": "probe"}})
        self._own_guide = "".join(self._frame(question, (probe,), False))
        first = self.text.split_control(self._frame(question, (), True)[0].lstrip())[0]
        if not isinstance(first, int):
            raise InputError(
                "This model's chat template ends a turn with no token of its own, "
                "so a reply cannot end."
            )
        self.end_of_turn = first
        eos = adapter.network.generation_config.eos_token_id
        self.stop_ids = frozenset([first, *([eos] if isinstance(eos, int) else eos or ())])

    def encode(
        self, messages: Sequence[Message], schemas: tuple[str, ...] = (), start: str = ""
    ) -> tuple[Segment, ...]:
        """Return the context of the next assistant turn, which begins with `start`.

        If the last message is the assistant's, it is left open, and the turn continues it.
        """
        opening = next(
            (place for place, message in enumerate(messages) if message.role == "assistant"),
            len(messages),
        )
        segments = self._encode(tuple(messages[:opening]), schemas, False)
        for message in messages[opening:]:
            if message.role != "assistant":
                segments += self._encode((message,), (), True)
            elif message.ids is not None:
                segments += (self._unended(message.ids),)
            else:
                segments += self._segments(
                    [piece for part in spoken(message) for piece in self._pieces(part)]
                )
        return (*segments, self.encode_reply(start)) if start else segments

    def context_limit(self, settings: Settings) -> int:
        """Return the most tokens that a context may have: the setting's or the model's, if less."""
        return min(settings.context_tokens, self.adapter.max_tokens or settings.context_tokens)

    def encode_reply(self, text: str) -> tuple[int, ...]:
        return self.text.join(self.text.split_tags(text))

    def decode_reply(self, ids: Sequence[int]) -> str:
        return self.text.decode(self._unended(ids))

    def longest_prefix(self, ids: Sequence[int], text: str) -> tuple[tuple[int, ...], str]:
        """Return the most of a reply's first ids that lie within `text`, and the text left over."""
        ids = self._unended(ids)
        count = bisect_right(
            range(1, len(ids) + 1), len(text), key=lambda n: len(self.text.decode(ids[:n]))
        )
        while not text.startswith(self.text.decode(ids[:count])):  # cut inside a character
            count -= 1
        return ids[:count], text.removeprefix(self.text.decode(ids[:count]))

    def _unended(self, ids: Sequence[int]) -> tuple[int, ...]:
        return tuple(ids[:-1] if ids and ids[-1] in self.stop_ids else ids)

    def _encode_messages(
        self, messages: tuple[Message, ...], schemas: tuple[str, ...], after_reply: bool
    ) -> tuple[Segment, ...]:
        # The template explains the tools only if it teaches the layout that the dialect reads.
        native = any(
            isinstance(part, ToolGuide) and part.mark in self._own_guide
            for message in messages
            for part in message.parts
        )
        contents = [
            [p for p in message.parts if not (native and isinstance(p, ToolGuide))]
            for message in messages
        ]
        shape = tuple(
            (message.role, tuple(map(self._is_text, parts)))
            for message, parts in zip(messages, contents, strict=True)
        )
        frame = self._frame(shape, schemas if native else (), after_reply)
        pieces: list[Piece | Visual] = [*self.text.split_control(frame[0])]
        for part, after in zip(
            (part for parts in contents for part in parts), frame[1:], strict=True
        ):
            pieces += [*self._pieces(part), *self.text.split_control(after)]
        return self._segments(pieces)

    def _is_text(self, part: Part) -> bool:
        return isinstance(part, str) or (isinstance(part, Clip) and self.adapter.video_is_text)

    def _segments(self, pieces: Sequence[Piece | Visual]) -> tuple[Segment, ...]:
        segments: list[Segment] = []
        for is_visual, group in groupby(pieces, key=lambda piece: isinstance(piece, Visual)):
            run: list[Any] = list(group)
            segments += run if is_visual else [self.text.join(run)]
        return tuple(segments)

    def _pieces(self, part: Part) -> Sequence[Piece | Visual]:
        if isinstance(part, str):
            return self.text.split_tags(part) if isinstance(part, Markup) else (part,)
        pieces: list[Piece | Visual] = []
        for item in self.adapter.layout(part):
            pieces += self.text.split_control(item) if isinstance(item, str) else [item]
        return pieces

    def _render_frame(self, shape: Shape, schemas: tuple[str, ...], after_reply: bool) -> list[str]:
        """Return the template's text around the parts of these messages, up to the next reply."""
        text = {"type": "text", "text": _TEXT}
        image = {"type": "image"}
        messages: list[Any] = []
        for role, parts in shape:
            content: list[Any] = []
            for is_text, run in groupby(parts):  # some templates keep only the first of many texts
                count = len(list(run))
                content += [text | {"text": _TEXT * count}] if is_text else [image] * count
            messages.append({"role": role, "content": content})
        if after_reply:
            earlier = [("user", "?"), ("assistant", _REPLY)]
            messages = [
                {"role": role, "content": [text | {"text": said}]} for role, said in earlier
            ] + messages

        attempts = [messages]
        if shape[0][0] == "system":
            # For a template with no system role, the user gives the instructions.
            content = [*messages[0]["content"], text | {"text": "\n\n"}, *messages[1]["content"]]
            attempts.append([{"role": "user", "content": content}, *messages[2:]])
        for attempt in attempts:
            with suppress(TemplateError):
                rendered = self.adapter.render(
                    attempt, [json.loads(schema) for schema in schemas] or None
                )
                frame = re.split(
                    f"{_TEXT}|{re.escape(self.adapter.image_marker)}",
                    rendered.rpartition(_REPLY)[2],
                )
                if len(frame) == 1 + sum(len(parts) for _, parts in shape):
                    return frame
        roles = " and ".join(role for role, _ in shape)
        raise InputError(
            f"This model's chat template drops text or pictures from {roles} messages. "
            "Mend the template."
        )
