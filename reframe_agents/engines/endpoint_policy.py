"""A model behind an OpenAI-compatible endpoint, as a policy. It gives text, and no tokens."""

import base64
import io
import json
import re
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from queue import Empty, SimpleQueue
from typing import Any

from cachetools import LRUCache, cached
from PIL import Image

from reframe_agents.engines.endpoint_client import Completion, Endpoint
from reframe_agents.policy import Context, ReplyOrError, Request, replies_in_order
from reframe_agents.runtime.failures import RequestError
from reframe_env import Call, Clip, InputError, MediaError, Message, Reply, Settings, View
from reframe_env.dialects.messages import Markup, Part, ToolGuide, join_turns
from reframe_env.dialects.registry import load_dialect
from reframe_env.dialects.syntax import CallSyntax

# The server tokenizes, so all that we can do is to break up what looks like a control token,
# with a zero-width space.
_BRACKETED = r"\[(?=/?[A-Z][A-Z_]{2,40}\])"  # Mistral's, such as [INST] and [IMG]
_TAG = re.compile(rf"<(?=[^\s<>]{{1,40}}>)|{_BRACKETED}")
# A reply's other tags are its calls. DeepSeek's bar is the full-width one.
_CONTROL_TAG = re.compile(rf"<(?=[|\uff5c][^\s<>]{{1,40}}>|image>)|{_BRACKETED}")
_BROKEN = "\\g<0>\u200b"

_POLL_S = 0.02  # how soon a request that another thread has added is noticed
_ENCODED_BYTES = 2**28

Json = dict[str, Any]
_Encoder = Callable[[View, Any], str]


class EndpointPolicy:
    """A native call is put into the reply as the dialect writes it, so that records replay."""

    def __init__(self, endpoint: Endpoint, settings: Settings, temperature: float = 0.0) -> None:
        self.endpoint = endpoint
        self.settings = settings
        self.temperature = temperature
        self._dialect = load_dialect(settings)
        self._native = endpoint.options.tool_calls == "native"
        if self._native and self._dialect.syntax is None:
            raise InputError(
                f"The {settings.dialect} dialect writes its calls as text. "
                "Leave tool_calls=native out."
            )

    def act(self, contexts: Sequence[Context], *, seeds: Sequence[int]) -> list[Reply]:
        return replies_in_order(self, contexts, seeds)

    def as_completed(
        self, waiting: deque[Request], *, slots: int
    ) -> Iterator[tuple[Request, ReplyOrError]]:
        """Keep `concurrency` requests under way.

        After an error that concerns them all, such as a bad key, nothing more is started. It is
        raised once those under way, which have been paid for, have given their results.
        """
        slots = min(slots, self.endpoint.options.concurrency)
        finished: SimpleQueue[tuple[Request, ReplyOrError]] = SimpleQueue()
        encode = _picture_encoder()
        running = 0
        fatal: Exception | None = None
        while running or (waiting and not fatal):
            if waiting and not fatal and running < slots:
                request = waiting.popleft()
                if not request.cancelled:
                    self._start(request, encode, finished)
                    running += 1
                continue
            try:
                request, result = finished.get(timeout=_POLL_S)
            except Empty:
                continue
            running -= 1
            if not isinstance(result, Reply | RequestError | MediaError):
                fatal = fatal or result
            elif not request.cancelled:
                yield request, result
        if fatal:
            raise fatal

    def _start(
        self,
        request: Request,
        encode: _Encoder,
        finished: SimpleQueue[tuple[Request, ReplyOrError]],
    ) -> None:
        context = request.context
        views = [view for message in context.messages for view in message.views]
        try:
            pictures = context.render(views)  # here, because a renderer is not for threads
        except MediaError as error:  # raising it would drop the replies under way
            finished.put((request, error))
            return

        def send() -> None:
            try:
                urls = dict(zip(views, map(encode, views, pictures), strict=True))
                finished.put((request, self._ask(context, request.seed, urls)))
            except Exception as error:
                finished.put((request, error))

        # The threads of concurrent.futures would keep an interrupted program alive.
        threading.Thread(target=send, daemon=True).start()

    def _ask(self, context: Context, seed: int, urls: Mapping[View, str]) -> Reply:
        fields: Json = {"max_completion_tokens": context.max_tokens, "seed": seed % 2**31}
        fields["temperature"] = self.temperature  # and no top_p: Claude refuses the pair
        start = [Message("assistant", (context.answer_start,))] if context.answer_start else []
        conversation = join_turns([*context.messages, *start])
        syntax = self._dialect.syntax
        if self._native and syntax:
            messages = _native_messages(conversation, urls, syntax)
            schemas = self._dialect.tool_schemas(context.episode)
            fields["tools"] = [json.loads(schema) for schema in schemas] or None
        else:
            messages = [_message(message.role, message.parts, urls) for message in conversation]
            fields["stop"] = list(context.stop) or None
        if conversation[-1].role == "assistant":
            fields |= {"continue_final_message": True, "add_generation_prompt": False}
        completion = self.endpoint.complete(messages, **fields)
        text = context.answer_start + completion.text.removeprefix(context.answer_start)
        if completion.calls and syntax:
            call = syntax.write(_call(*completion.calls[0]))
            return Reply(text + call, completion.finish, server_message=_to_send_back(completion))
        return Reply(text + _removed_stop(completion, context.stop), completion.finish)


def _to_send_back(completion: Completion) -> str:
    """Return the server's message with its first call, which is the one that is run.

    Gemini refuses the next turn unless the signature that came with the call returns with it.
    """
    message = {name: value for name, value in completion.message.items() if value is not None}
    first = message["tool_calls"][0]
    # Servers parse the arguments in the history, and refuse a request with broken ones.
    call = _call(*completion.calls[0])
    function = first["function"]
    if not call.arguments or not isinstance(function.get("arguments"), str):
        function = function | {"arguments": json.dumps(dict(call.arguments))}
    calls = [first | {"function": function}]
    return json.dumps({"content": "", **message, "role": "assistant", "tool_calls": calls})


def _removed_stop(completion: Completion, stops: Sequence[str]) -> str:
    """Return the stop string that the API cut off. Few servers name it; an open tag shows it."""
    if completion.finish != "stop":
        return ""
    text = completion.text
    for stop in stops:
        unclosed = stop.startswith("</") and text.rfind(stop.replace("/", "", 1)) > text.rfind(stop)
        if not text.endswith(stop) and (stop == completion.stop or unclosed):
            return stop
    return ""


def _call(name: str, arguments: str) -> Call:
    """Arguments that are no JSON object count as none, which the tool reports to the model."""
    try:
        parsed = json.loads(arguments)
    except (ValueError, RecursionError):
        parsed = None
    return Call(name, parsed if isinstance(parsed, dict) else {})


def _native_messages(
    conversation: Sequence[Message], urls: Mapping[View, str], syntax: CallSyntax
) -> list[Json]:
    messages: list[Json] = []
    for number, message in enumerate(conversation):
        calling = _calling_message(message, syntax) if message.role == "assistant" else None
        if calling:
            call = calling["tool_calls"][0]
            call["id"] = call.get("id") or f"call{number:05d}"
            messages.append(calling)
        elif messages and "tool_calls" in messages[-1]:
            lines = [p for p in message.parts if isinstance(p, str) and not isinstance(p, Markup)]
            call_id = messages[-1]["tool_calls"][0]["id"]
            messages.append(_message("tool", lines, urls) | {"tool_call_id": call_id})
            if message.views:  # the API has no place for a picture in a tool's message
                messages.append(_message("user", message.views, urls))
        else:
            parts = [part for part in message.parts if not isinstance(part, ToolGuide)]
            messages.append(_message(message.role, parts, urls))
    return messages


def _calling_message(message: Message, syntax: CallSyntax) -> Json | None:
    """Return an assistant's turn with its call in the API's form, if it has a call."""
    if message.server_message:
        return json.loads(message.server_message)
    # The call was written as text, or for the model, as in the dependence study.
    block = syntax.find(message.text)
    call = syntax.parse(message.text[slice(*block)]) if block else None
    if block is None or call is None:
        return None
    function = {"name": call.name, "arguments": json.dumps(dict(call.arguments))}
    before = _message("assistant", [message.text[: block[0]]], {})
    return before | {"tool_calls": [{"type": "function", "function": function}]}


def _message(role: str, parts: Sequence[Part], urls: Mapping[View, str]) -> Json:
    items: list[str | View] = []
    for part in parts:
        if isinstance(part, Clip):  # the API has no video
            for number, frame in enumerate(part.frames, 1):
                items += [f"Frame {number}:", frame]
        elif isinstance(part, View):
            items.append(part)
        else:
            text = part.encode(errors="replace").decode()
            if not isinstance(part, Markup):
                text = (_CONTROL_TAG if role == "assistant" else _TAG).sub(_BROKEN, text)
            if items and isinstance(items[-1], str):  # servers put a line break between two texts
                text = f"{items.pop()}{text}"
            items.append(text)
    if all(isinstance(item, str) for item in items):
        return {"role": role, "content": items[0] if items else ""}
    return {"role": role, "content": [_content_part(item, urls) for item in items]}


def _content_part(item: str | View, urls: Mapping[View, str]) -> Json:
    if isinstance(item, str):
        return {"type": "text", "text": item}
    return {"type": "image_url", "image_url": {"url": urls[item]}}


def _picture_encoder() -> _Encoder:
    """Return a function from pixels to a data URL, which remembers those of recent views."""
    recent: LRUCache[View, str] = LRUCache(_ENCODED_BYTES, getsizeof=len)

    @cached(recent, key=lambda view, pixels: view, condition=threading.Condition())
    def encode(view: View, pixels: Any) -> str:
        file = io.BytesIO()
        Image.fromarray(pixels).save(file, "PNG", compress_level=1)
        return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()

    return encode
