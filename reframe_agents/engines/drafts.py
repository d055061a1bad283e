"""Replies while they are being sampled."""

import random
from collections.abc import Sequence

import torch
from torch import Tensor

from reframe_agents.engines.sampling import Sampling
from reframe_agents.models.model import Model
from reframe_agents.policy import Request
from reframe_env import Reply
from reframe_env.rules.actions import Finish


class Draft:
    """The tokens drawn so far for a request. Its own seed gives one number for each."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.rng = random.Random(request.seed)
        self.ids: list[int] = []
        self.logprobs: list[float] = []
        self.finish: Finish | None = None

    @property
    def over(self) -> bool:
        return self.finish is not None or self.request.cancelled


class Drafter:
    """Draws drafts' tokens, and says when each has ended."""

    def __init__(self, model: Model, sampling: Sampling) -> None:
        self.model = model
        self.sampling = sampling

    def extend(self, drafts: Sequence[Draft], logits: Tensor) -> None:
        """Draw each draft's next token from the head's output [drafts, vocabulary]."""
        logprobs = self.model.restrict(logits, self.sampling.temperature or 1.0).log_softmax(-1)
        uniforms = torch.tensor(
            [draft.rng.random() for draft in drafts], dtype=torch.float64, device=logits.device
        )
        tokens = self.sampling.draw(logprobs, uniforms)
        chosen = logprobs.gather(1, tokens[:, None])[:, 0]
        for draft, token, logprob in zip(drafts, tokens.tolist(), chosen.tolist(), strict=True):
            draft.ids.append(token)
            draft.logprobs.append(logprob)
            draft.finish = self._finish(draft)

    def reply(self, draft: Draft, version: int | None) -> Reply:
        assert draft.finish is not None
        text = draft.request.context.answer_start + self.model.chat.decode_reply(draft.ids)
        return Reply(text, draft.finish, tuple(draft.ids), tuple(draft.logprobs), version)

    def _finish(self, draft: Draft) -> Finish | None:
        ids = draft.ids
        context = draft.request.context
        chat = self.model.chat
        if ids[-1] in chat.stop_ids:
            return "stop"
        newest = chat.text.decode(ids[-1:])
        for stop in filter(None, (*context.stop, *self.sampling.stop)):
            # A token has a byte or more, and alone may be only a part of a wider character.
            may_have_ended = stop[-1] in newest or not stop.isascii()
            if may_have_ended and stop in chat.text.decode(ids[-len(stop.encode()) :]):
                return "stop"
        return "length" if len(ids) >= context.max_tokens else None
