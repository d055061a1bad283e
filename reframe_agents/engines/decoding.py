"""The `Mixer` for decoding: one new token for each sequence that is still running."""

import torch
from torch import Tensor
from torch.nn import functional

from reframe_agents.scoring.batching import pad_paths
from reframe_agents.scoring.delta_rule import delta_step
from reframe_agents.scoring.forward import Memory

# Room is made for this many more tokens at a time, or for as many again as have been decoded.
_GROWTH = 32


class Decoding:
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
        return delta_step(query, key, value, log_decay, beta, self.states[layer])
