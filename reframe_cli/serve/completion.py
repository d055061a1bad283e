"""Finished episodes as OpenAI's chat completion, whole or in chunks."""

import time
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from reframe_agents.agent import AgentResult
from reframe_agents.models.segments import num_tokens
from reframe_agents.trajectory import Trajectory
from reframe_cli.serve.chat_request import ChatRequest

if TYPE_CHECKING:
    from reframe_agents.models.chat import Chat

Json = dict[str, Any]


@dataclass(frozen=True, slots=True)
class _Answer:
    text: str
    finish_reason: str


class Completion:
    """The reply to one request, which has a choice for each of its episodes.

    A message's `content` is the answer alone. Beside it are `looks`, and the model's turns as
    `reasoning_content`.

    Args:
        chat: Counts tokens. A policy without a tokenizer gives no usage.
    """

    def __init__(self, request: ChatRequest, model: str, chat: "Chat | None") -> None:
        # Not the request itself, whose media would then stay in memory.
        self.num_choices = request.n
        self.streams = request.stream
        self._streams_usage = request.stream_options.include_usage
        self._stops = [stop for stop in request.stop if stop]
        self._max_tokens = request.answer_tokens
        self._chat = chat
        self._header = {
            "id": f"chatcmpl-{uuid.uuid4().hex}",
            "created": int(time.time()),
            "model": model,
        }

    def whole(self, trajectories: Sequence[Trajectory]) -> Json:
        choices = []
        for index, trajectory in enumerate(trajectories):
            answer = self._answer(trajectory)
            message = {
                "role": "assistant",
                "content": answer.text,
                "looks": _looks(trajectory),
                "reasoning_content": "\n".join(turn.text for turn in trajectory.turns),
            }
            choices.append(_choice(index, answer.finish_reason, message=message))
        usage = self._usage(trajectories)
        return {**self._header, "object": "chat.completion", "choices": choices, "usage": usage}

    def first_chunks(self) -> Iterator[Json]:
        for index in range(self.num_choices):
            yield self._chunk(_choice(index, delta={"role": "assistant", "content": ""}))

    def turn_chunk(self, index: int, turn: int, text: str) -> Json:
        """Return the chunk for a choice's turn. Turns count from 0."""
        reasoning = f"\n{text}" if turn else text
        return self._chunk(_choice(index, delta={"reasoning_content": reasoning}))

    def last_chunks(self, trajectories: Sequence[Trajectory]) -> Iterator[Json]:
        for index, trajectory in enumerate(trajectories):
            answer = self._answer(trajectory)
            # All the looks at once, since clients differ in how they join a list's pieces.
            delta = {"content": answer.text, "looks": _looks(trajectory)}
            yield self._chunk(_choice(index, delta=delta))
            yield self._chunk(_choice(index, answer.finish_reason, delta={}))
        if self._streams_usage:
            yield self._chunk() | {"usage": self._usage(trajectories)}

    def _chunk(self, *choices: Json) -> Json:
        return {**self._header, "object": "chat.completion.chunk", "choices": choices}

    def _answer(self, trajectory: Trajectory) -> _Answer:
        """Return the answer within the client's `stop` and `max_tokens`, which bind it alone."""
        text = AgentResult(trajectory).answer
        ends = [text.index(stop) for stop in self._stops if stop in text]
        text = text[: min(ends, default=None)]
        allowed = self._first_tokens(text, self._max_tokens) if self._max_tokens else text
        is_cut = allowed != text or trajectory.stop_reason != "final_turn"
        return _Answer(allowed, "length" if is_cut else "stop")

    def _first_tokens(self, text: str, count: int) -> str:
        if self._chat is None:
            # A word is a token or more, so this cuts nothing that would have fitted.
            words = text.split()
            return text if len(words) <= count else " ".join(words[:count])
        ids = self._chat.text.spell(text)
        if len(ids) <= count:
            return text
        return self._chat.text.decode(ids[:count]).rstrip("\ufffd")  # a part of a character

    def _usage(self, trajectories: Sequence[Trajectory]) -> Json | None:
        """Count every turn's tokens. All but the answer's are reasoning, in OpenAI's terms."""
        if self._chat is None:
            return None
        turns = [turn for trajectory in trajectories for turn in trajectory.turns]
        prompt_tokens = sum(num_tokens(turn.context) for turn in turns)
        completion_tokens = sum(len(turn.ids) for turn in turns)
        answers = [self._answer(trajectory).text for trajectory in trajectories]
        answer_tokens = num_tokens(map(self._chat.text.spell, answers))
        return {
            "prompt_tokens": prompt_tokens,
            "completion_tokens": completion_tokens,
            "total_tokens": prompt_tokens + completion_tokens,
            "completion_tokens_details": {
                "reasoning_tokens": max(0, completion_tokens - answer_tokens)
            },
        }


def _choice(index: int, finish_reason: str | None = None, **content: Json) -> Json:
    return {"index": index, **content, "logprobs": None, "finish_reason": finish_reason}


def _looks(trajectory: Trajectory) -> list[Json]:
    return [look.as_json() for look in AgentResult(trajectory).looks]
