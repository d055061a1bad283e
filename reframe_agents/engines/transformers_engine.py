"""The transformers engine: a model in this process, as a policy."""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from reframe_agents.engines.decoding import Decoding
from reframe_agents.engines.generate import generate
from reframe_agents.engines.sampling import Sampling
from reframe_agents.models.model import Model
from reframe_agents.policy import Context
from reframe_agents.scoring.forward import Memory, TreePass, run_layers
from reframe_env import Reply
from reframe_env.rules.actions import Finish


@dataclass
class _Sequence:
    context: Context
    rng: random.Random
    ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    finish: Finish | None = None


class TransformersPolicy:
    """Prefills a batch as a prefix tree, so that a group pays for its question once.

    A batch's memory is carried to its next turn, which then computes only what is new, or what
    dropout has changed. First turns always start afresh, so the weights may change between
    episodes, but not within one.
    """

    def __init__(self, model: Model, sampling: Sampling | None = None) -> None:
        self.model = model
        self.chat = model.chat
        self.settings = model.settings
        self.sampling = sampling or Sampling()
        self._memory: Memory | None = None
        self._memory_turn = -1
        self._version: int | None = None

    @contextmanager
    def playing(self, version: int, sampling: Sampling) -> Iterator[None]:
        # the weights are the model's own, so there is no copying
        self._version = version
        self.sampling = sampling
        yield
        self.forget()

    def close(self) -> None:
        self.forget()

    def forget(self) -> None:
        """Free what is being carried to the next turn."""
        self._memory = None

    @torch.no_grad()
    def act(self, contexts: Sequence[Context], *, seeds: Sequence[int]) -> list[Reply]:
        sequences = [
            _Sequence(context, random.Random(seed))
            for context, seed in zip(contexts, seeds, strict=True)
        ]
        with self.model.running():
            if self.model.adapter.fast:
                self._decode(sequences, *self._prefill(contexts))
            else:
                for sequence in sequences:
                    self._decode_alone(sequence)
        return [
            Reply(
                s.context.answer_start + self.chat.decode_reply(s.ids),
                s.finish or "stop",
                tuple(s.ids),
                tuple(s.logprobs),
                self._version,
            )
            for s in sequences
        ]

    def _prefill(self, contexts: Sequence[Context]) -> tuple[Tensor, Decoding]:
        turn = min(len(context.episode.attempts) for context in contexts)
        if turn != self._memory_turn + 1:
            self.forget()
        prefill = TreePass(
            self.model,
            [context.segments for context in contexts],
            earlier=self._memory,
            remember=True,
        )
        hidden = prefill.run(self.model, np.array([path[-1] for path in prefill.tree.paths]))
        self._memory = prefill.memory
        self._memory_turn = turn
        return hidden, Decoding(prefill.memory, self.model.device)

    def _decode_alone(self, sequence: _Sequence) -> None:
        def choose(logits: Tensor) -> tuple[int, bool]:
            self._extend([sequence], logits)
            return sequence.ids[-1], sequence.finish is not None

        generate(self.model, sequence.context.segments, sequence.context.max_tokens, choose)

    def _extend(self, live: list[_Sequence], logits: Tensor) -> Tensor:
        """Draw each sequence's next token from the head's output, and return the tokens."""
        logprobs = self.model.restrict(logits, self.sampling.temperature or 1.0).log_softmax(-1)
        uniforms = torch.tensor(
            [sequence.rng.random() for sequence in live], dtype=torch.float64, device=logits.device
        )
        tokens = self.sampling.draw(logprobs, uniforms)
        chosen = logprobs.gather(1, tokens[:, None])[:, 0]
        for sequence, token, logprob in zip(live, tokens.tolist(), chosen.tolist(), strict=True):
            sequence.ids.append(token)
            sequence.logprobs.append(logprob)
            sequence.finish = self._finish(sequence)
        return tokens

    def _decode(self, live: list[_Sequence], hidden: Tensor, decoding: Decoding) -> None:
        model = self.model
        decoder = self.model.adapter.decoder
        while True:
            tokens = self._extend(live, model.network.get_output_embeddings()(hidden))
            running = [row for row, sequence in enumerate(live) if sequence.finish is None]
            if not running:
                return
            if len(running) < len(live):
                rows = torch.tensor(running, device=model.device)
                live = [live[row] for row in running]
                tokens = tokens[rows]
                decoding.keep(rows)
            hidden = decoder.norm(
                run_layers(model, decoder.embed_tokens(tokens), decoding.advance(), decoding)
            )

    def _finish(self, sequence: _Sequence) -> Finish | None:
        ids = sequence.ids
        text = self.chat.text
        if ids[-1] in self.chat.stop_ids:
            return "stop"
        newest = text.decode(ids[-1:])
        for stop in filter(None, (*sequence.context.stop, *self.sampling.stop)):
            # A token has a byte or more, and alone may be only a part of a wider character.
            may_have_ended = stop[-1] in newest or not stop.isascii()
            if may_have_ended and stop in text.decode(ids[-len(stop.encode()) :]):
                return "stop"
        return "length" if len(ids) >= sequence.context.max_tokens else None
