"""Turns in lockstep, as the first release played them: the baseline of `rollout.py`.

A batch's turn is prefilled as one prefix tree, which continues that of the turn before. Finished
replies leave the batch, and the next turn begins when the last has ended.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from reframe_agents import Context, Reply
from reframe_agents.engines.drafts import Draft, Drafter
from reframe_agents.engines.sampling import Sampling
from reframe_agents.models.model import Model
from reframe_agents.policy import Request
from reframe_agents.scoring.batching import pad_paths
from reframe_agents.scoring.forward import Memory, TreePass, run_layers

# Room is made for this many more tokens at a time, or for as many again as have been decoded.
_GROWTH = 32


class ReleasedPolicy:
    """The first release's transformers engine. Tokens are drawn as they are today."""

    def __init__(self, model: Model, sampling: Sampling | None = None) -> None:
        self.model = model
        self.chat = model.chat
        self.drafter = Drafter(model, sampling or Sampling())
        self.memory: Memory | None = None

    @torch.no_grad()
    def act(self, contexts: Sequence[Context], *, seeds: Sequence[int]) -> list[Reply]:
        model = self.model
        drafts = [Draft(Request(*asked)) for asked in zip(contexts, seeds, strict=True)]
        is_first_turn = not contexts[0].episode.attempts
        with model.running():
            prefill = TreePass(
                model,
                [context.segments for context in contexts],
                earlier=None if is_first_turn else self.memory,
                remember=True,
            )
            hidden = prefill.run(model, np.array([path[-1] for path in prefill.tree.paths]))
            self.memory = prefill.memory
            self._decode(drafts, hidden, ReleasedDecoding(prefill.memory, model.device))
        return [self.drafter.reply(draft, None) for draft in drafts]

    def _decode(self, live: list[Draft], hidden: Tensor, decoding: "ReleasedDecoding") -> None:
        model = self.model
        decoder = model.adapter.decoder
        while True:
            self.drafter.extend(live, model.network.get_output_embeddings()(hidden))
            running = [row for row, draft in enumerate(live) if draft.finish is None]
            if not running:
                return
            if len(running) < len(live):
                live = [live[row] for row in running]
                decoding.keep(torch.tensor(running, device=model.device))
            tokens = torch.tensor([draft.ids[-1] for draft in live], device=model.device)
            embeds = decoder.embed_tokens(tokens)
            hidden = decoder.norm(run_layers(model, embeds, decoding.advance(), decoding))


class ReleasedDecoding:
    """Decodes from a prefill's memory, and leaves that as it was for the next turn.

    Each sequence's keys are its prompt's, padded to the longest, followed by those that it has
    decoded.
    """

    def __init__(self, memory: Memory, device: torch.device) -> None:
        paths = memory.tree.paths
        numbers = torch.from_numpy(pad_paths(paths)).to(device)
        lengths = torch.tensor([len(path) for path in paths], device=device)
        self.prompt_length = numbers.shape[1]
        self.length = self.prompt_length
        self.visible = torch.arange(self.length, device=device) < lengths[:, None]
        next_positions = memory.next_positions[[path[-1] for path in paths]]
        self.positions = torch.from_numpy(next_positions).to(device) - 1  # `advance` adds it back
        self.keys = {layer: keys[numbers].transpose(1, 2) for layer, keys in memory.keys.items()}
        self.values = {
            layer: values[numbers].transpose(1, 2) for layer, values in memory.values.items()
        }
        self.tails = dict(memory.tails)
        self.states = {layer: states.clone() for layer, states in memory.states.items()}

    def keep(self, rows: Tensor) -> None:
        """Retire every sequence but these."""
        self.visible = self.visible[rows]
        self.positions = self.positions[rows]
        for by_layer in (self.keys, self.values, self.tails, self.states):
            for layer, held in by_layer.items():
                by_layer[layer] = held.index_select(0, rows)

    def advance(self) -> Tensor:
        """Make room for one more token each, and return its positions [3, sequences]."""
        if self.length == self.visible.shape[1]:
            more = max(_GROWTH, self.length - self.prompt_length)
            self.visible = functional.pad(self.visible, (0, more), value=True)
            for by_layer in (self.keys, self.values):
                for layer, held in by_layer.items():
                    by_layer[layer] = functional.pad(held, (0, 0, 0, more)).contiguous()
        self.length += 1
        self.positions = self.positions + 1
        return self.positions.expand(3, -1)

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        keys = self.keys[layer][:, :, : self.length]
        values = self.values[layer][:, :, : self.length]
        keys[:, :, -1] = key
        values[:, :, -1] = value
        # The heads that share a key head become its queries, so that the keys are not copied.
        grouped = query.unflatten(1, (key.shape[1], -1))
        mask = self.visible[:, None, None, : self.length]
        return functional.scaled_dot_product_attention(
            grouped, keys, values, attn_mask=mask, scale=scale
        ).flatten(1, 2)

    def convolve(self, layer: int, inputs: Tensor, weight: Tensor) -> Tensor:
        window = torch.cat([self.tails[layer], inputs[:, None]], dim=1)
        self.tails[layer] = window[:, 1:]
        return (window * weight.T).sum(1).to(inputs.dtype)

    def recur(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, log_decay: Tensor, beta: Tensor
    ) -> Tensor:
        values_per_key = value.shape[1] // key.shape[1]
        query = query.repeat_interleave(values_per_key, dim=1)
        key = key.repeat_interleave(values_per_key, dim=1)
        state = self.states[layer]
        with torch.autocast(query.device.type, enabled=False):
            query = _unit(query)[:, :, None]
            key = _unit(key)[:, :, None]
            state.mul_(log_decay.exp()[..., None, None])
            state.addcmul_(key.mT, (value[:, :, None] - key @ state) * beta[..., None, None])
            return ((query @ state)[:, :, 0] * key.shape[-1] ** -0.5).to(value.dtype)


def _unit(vectors: Tensor) -> Tensor:
    vectors = vectors.float()
    return vectors * (vectors.square().sum(-1, keepdim=True) + 1e-6).rsqrt()
