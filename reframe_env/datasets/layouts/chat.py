"""A conversation in a row: OpenAI's roles and typed parts, or LLaVA's `from` and `value`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from reframe_env.datasets import fields
from reframe_env.datasets.layouts.columns import structured
from reframe_env.errors import InputError
from reframe_env.files.backslashes import refuse_lost_backslash

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "bot", "model"), "assistant"),
}
_TOOL_ROLE = re.compile(r"tool|function|observation|ipython")
_INLINE_FILE = re.compile(r"<img>([^<>]+)</img>|<(image|video)>")  # the first is Qwen-VL's


@dataclass
class Exchange:
    """A user's turn, with `<image>` or `<video>` where its media go, and the reply if any."""

    asked: str
    reply: str | None = None


@dataclass
class Chat:
    """A conversation as text.

    Attributes:
        media: For each `<image>` and `<video>` in order, the part or path that holds the file, or
            None if that is in the row's own column.
    """

    system: str = ""
    exchanges: list[Exchange] = field(default_factory=list)
    media: dict[str, list[Any]] = field(default_factory=lambda: {"image": [], "video": []})


def as_turns(value: object) -> list[Mapping[str, Any]] | None:
    """Return a cell's turns, or None if it is no conversation."""
    value = structured(value)
    if isinstance(value, Mapping):
        columns = list(value.values())
        if not all(isinstance(column, list) for column in columns):
            value = [value]
        elif len(set(map(len, columns))) == 1:  # as older Hugging Face files hold a list of structs
            value = [dict(zip(value, cells, strict=True)) for cells in zip(*columns, strict=True)]
    if not isinstance(value, list) or not value:
        return None
    if not all(isinstance(turn, Mapping) for turn in value):
        return None
    turns = [{str(key).lower(): item for key, item in turn.items()} for turn in value]
    keys = turns[0].keys()
    is_turn = keys & {"role", "from"} and keys & {"content", "value"}
    is_pair = {_ROLES.get(key) for key in keys} >= {"user", "assistant"}
    if not is_turn and not is_pair:
        return None
    return [turn for given in turns for turn in _unpaired(given)]


def read_chat(turns: list[Mapping[str, Any]], name: str) -> Chat:
    """Return the exchanges. Turns of one speaker that follow each other count as one."""
    chat = Chat()
    for turn in turns:
        role = _role(turn, name)
        content = turn.get("value") if turn.get("content") is None else turn["content"]
        text = _text(content, name, chat.media if role == "user" else None)
        if _is_tool_text(role, text):
            raise _holds_calls(name)
        last = chat.exchanges[-1] if chat.exchanges else None
        if role == "system":
            chat.system = f"{chat.system}\n{text}".strip()
        elif role == "user" and last and last.reply is None:
            last.asked += f"\n{text}"
        elif role == "user":
            chat.exchanges.append(Exchange(text))
        elif last is None:
            raise InputError(f"{name} starts with the assistant. Put the user's question first.")
        else:
            last.reply = f"{last.reply or ''}\n{text}".strip()
    if not chat.exchanges:
        raise InputError(f"{name} has no turn of the user's. Add the question as one.")
    return chat


def reply_text(turns: list[Mapping[str, Any]], name: str) -> str:
    """Return the assistant's last words, from turns such as TRL's `completion`."""
    if _role(turns[0], name) == "assistant":
        turns = [{"role": "user", "content": ""}, *turns]
    return read_chat(turns, name).exchanges[-1].reply or ""


def _unpaired(turn: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """ShareGPT, in ms-swift's spelling, has an exchange in one object: {"human", "assistant"}."""
    if "role" in turn or "from" in turn:
        return [turn]
    speakers = [role for role in _ROLES if turn.get(role) is not None]
    return [{"role": role, "content": turn[role]} for role in speakers] or [turn]


def _role(turn: Mapping[str, Any], name: str) -> str:
    given = str(turn.get("role") or turn.get("from")).strip().lower()
    if turn.get("tool_calls") or _TOOL_ROLE.match(given):
        raise _holds_calls(name)
    if given not in _ROLES:
        raise InputError(f"{name} has a turn from {given!r:.40}. Give system, user or assistant.")
    return _ROLES[given]


def _is_tool_text(role: str, text: str) -> bool:
    if role == "user":  # a question may describe the tags, but a tool's result starts with one
        return text.startswith("<tool_response>")
    return role == "assistant" and "</tool_call>" in text


def _holds_calls(name: str) -> InputError:
    return InputError(
        f"{name} holds another agent's tool calls, which cannot be played here. "
        "Keep only the question and the final answer."
    )


def _text(content: object, name: str, media: dict[str, list[Any]] | None) -> str:
    """Return a turn's text, and add its media to `media`. Only the user's turns may have any."""

    def note(kind: str, file: Any) -> str:
        if media is None:
            raise InputError(f"{name} has {kind}s outside the user's turns. Move them there.")
        media[kind].append(file)
        return f"<{kind}>"

    def plain(value: object) -> str:
        text = "" if value is None else str(value)
        refuse_lost_backslash(text, name)
        text = fields.as_text(value, name) if text else ""
        if media is None:
            return text
        return _INLINE_FILE.sub(lambda found: note(found[2] or "image", found[1]), text)

    parsed = structured(content)
    parts = [parsed] if isinstance(parsed, Mapping) else parsed
    is_typed = isinstance(parts, list) and any(_kind(part) for part in parts)
    if not is_typed and not isinstance(content, list):
        return plain(content)
    texts = []
    for part in parts:
        kind = _kind(part)
        if isinstance(part, str) or kind == "text":
            texts.append(plain(part if isinstance(part, str) else part.get("text")))
        elif kind in ("image", "video"):
            texts.append(note(kind, part))
        else:
            raise InputError(
                f"{name} has the part {part!r:.60}, which cannot be shown. "
                "Give parts of the type text, image or video."
            )
    return "\n".join(filter(None, texts))


def _kind(part: object) -> str | None:
    if not isinstance(part, Mapping):
        return None
    if isinstance(part.get("type"), str):
        kind = re.sub(r"^(?:in|out)put_|_url$", "", part["type"])
        return kind if kind in ("text", "image", "video") else None
    return next((kind for kind in ("image", "video", "text") if part.get(kind)), None)
