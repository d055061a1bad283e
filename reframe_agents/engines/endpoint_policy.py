"""A model behind an OpenAI-compatible endpoint, as a policy. It sees messages with pictures, and gives text alone."""

import base64
import io
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from PIL import Image

from reframe_agents.engines.endpoint_client import Completion, Endpoint, RequestError
from reframe_agents.policy import Context
from reframe_env import Call, Clip, InputError, Message, Reply, Settings, View
from reframe_env.dialects import qwen_calls
from reframe_env.dialects.messages import Markup, Part, ToolGuide, join_turns
from reframe_env.dialects.qwen import QwenDialect

# The server tokenizes, so all that we can do is to break up what looks like a control token, with a zero-width space.
_TAG = re.compile(r"<(?=[^\s<>]{1,40}>)")
_CONTROL_TAG = re.compile(r"<(?=\|[^\s<>]{1,40}>|image>)")  # a reply's other tags are its calls
_BROKEN = "<\u200b"

Json = dict[str, Any]


class EndpointPolicy:
    """A native call is written into the reply as the dialect would write it, so that records replay either way."""

    def __init__(self, endpoint: Endpoint, settings: Settings, temperature: float = 0.0) -> None:
        self.endpoint = endpoint
        self.settings = settings
        self.temperature = temperature
        self._native = endpoint.options.tool_calls == "native"
        if self._native and settings.dialect != "qwen":
            raise InputError(
                f"The {settings.dialect} dialect writes its calls as text. Leave tool_calls=native out."
            )

    def act(self, contexts: Sequence[Context], *, seeds: Sequence[int]) -> list[Reply]:
        urls = self._encode(contexts)
        return self.endpoint.map(
            lambda job: self._ask(*job, urls), list(zip(contexts, seeds, strict=True))
        )

    def attempt(
        self, contexts: Sequence[Context], seeds: Sequence[int]
    ) -> Iterator[tuple[int, Reply | RequestError]]:
        """Yield each context's place with its reply as that comes. A failed request does not stop the others."""
        urls = self._encode(contexts)

        def ask(job: tuple[Context, int]) -> Reply | RequestError:
            try:
                return self._ask(*job, urls)
            except RequestError as error:
                return error

        return self.endpoint.as_completed(ask, list(zip(contexts, seeds, strict=True)))

    def _encode(self, contexts: Sequence[Context]) -> dict[View, str]:
        pixels: dict[View, Any] = {}
        for context in contexts:  # here, because a renderer is not for threads
            views = [view for message in context.messages for view in message.views]
            pixels.update(zip(views, context.render(views), strict=True))
        return dict(zip(pixels, self.endpoint.map(_data_url, list(pixels.values())), strict=True))

    def _ask(self, context: Context, seed: int, urls: Mapping[View, str]) -> Reply:
        fields: Json = {"max_completion_tokens": context.max_tokens, "seed": seed % 2**31}
        fields |= {"temperature": self.temperature, "top_p": 1.0}
        start = [Message("assistant", (context.answer_start,))] if context.answer_start else []
        conversation = join_turns([*context.messages, *start])
        if self._native:
            messages = _native_messages(conversation, urls)
            fields["tools"] = (
                list(map(json.loads, QwenDialect(self.settings).schemas[context.episode.mode]))
                or None
            )
        else:
            messages = [_message(message.role, message.parts, urls) for message in conversation]
            fields["stop"] = list(context.stop) or None
        if conversation[-1].role == "assistant":
            fields |= {"continue_final_message": True, "add_generation_prompt": False}
        completion = self.endpoint.complete(messages, **fields)
        text = context.answer_start + completion.text.removeprefix(context.answer_start)
        if completion.calls:
            return Reply(
                text + qwen_calls.write_block(_call(*completion.calls[0])), completion.finish
            )
        return Reply(text + _removed_stop(completion, context.stop), completion.finish)


def _removed_stop(completion: Completion, stops: Sequence[str]) -> str:
    """Return the stop string that the API cut off. Few servers name it, but an open tag implies its closing."""
    text = completion.text
    for stop in stops if completion.finish == "stop" else ():
        unclosed = stop.startswith("</") and text.rfind(stop.replace("/", "", 1)) > text.rfind(stop)
        if not text.endswith(stop) and (stop == completion.stop or unclosed):
            return stop
    return ""


def _call(name: str, arguments: str) -> Call:
    """Arguments that are no JSON object count as none, which the tool then reports to the model."""
    try:
        parsed = json.loads(arguments)
    except (ValueError, RecursionError):
        parsed = None
    return Call(name, parsed if isinstance(parsed, dict) else {})


def _native_messages(conversation: Sequence[Message], urls: Mapping[View, str]) -> list[Json]:
    messages: list[Json] = []
    for number, message in enumerate(conversation):
        block = qwen_calls.find_block(message.text) if message.role == "assistant" else None
        if block and (call := qwen_calls.parse_block(message.text[slice(*block)])):
            function = {"name": call.name, "arguments": json.dumps(dict(call.arguments))}
            calls = [{"id": f"call{number:05d}", "type": "function", "function": function}]
            messages.append(
                _message("assistant", [message.text[: block[0]]], urls) | {"tool_calls": calls}
            )
        elif messages and "tool_calls" in messages[-1]:
            lines = [
                part
                for part in message.parts
                if isinstance(part, str) and not isinstance(part, Markup)
            ]
            messages.append(
                _message("tool", lines, urls)
                | {"tool_call_id": messages[-1]["tool_calls"][0]["id"]}
            )
            if message.views:  # the API has no place for a picture in a tool's message
                messages.append(_message("user", message.views, urls))
        else:
            messages.append(
                _message(
                    message.role, [p for p in message.parts if not isinstance(p, ToolGuide)], urls
                )
            )
    return messages


def _message(role: str, parts: Sequence[Part], urls: Mapping[View, str]) -> Json:
    items: list[str | View] = []
    for part in parts:
        if isinstance(part, Clip):  # the API has no video
            items += [
                item for n, frame in enumerate(part.frames, 1) for item in (f"Frame {n}:", frame)
            ]
        elif isinstance(part, View):
            items.append(part)
        else:
            text = part.encode(errors="replace").decode()
            if not isinstance(part, Markup):
                text = (_CONTROL_TAG if role == "assistant" else _TAG).sub(_BROKEN, text)
            # Servers put a line break between two texts.
            items.append(f"{items.pop()}{text}" if items and isinstance(items[-1], str) else text)
    if all(isinstance(item, str) for item in items):
        return {"role": role, "content": items[0] if items else ""}
    content = [
        {"type": "text", "text": item}
        if isinstance(item, str)
        else {"type": "image_url", "image_url": {"url": urls[item]}}
        for item in items
    ]
    return {"role": role, "content": content}


def _data_url(pixels: Any) -> str:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG", compress_level=1)
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
