"""One packed pass of a decoder over a prefix tree."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from reframe_agents.models.hooks import Mixer, Narrowing
from reframe_agents.models.model import Model
from reframe_agents.models.segments import Segment
from reframe_agents.scoring.attention import TreeAttention
from reframe_agents.scoring.recurrence import TreeConvolution, TreeRecurrence
from reframe_agents.scoring.rows import Ints, Slots
from reframe_agents.scoring.tree import Tree


@dataclass
class Memory:
    """What a pass leaves, by layer, for decoding and for later passes that continue its rows.

    Attributes:
        next_positions: For each token, the position of text that would follow it.
        keys: [tokens, heads, size], and `values` likewise.
        tails: [rows, width - 1, channels]: the last inputs of each row's convolution.
        states: [rows, heads, key size, value size]: each row's recurrent state.
    """

    tree: Tree
    slots: Slots
    next_positions: Ints
    keys: dict[int, Tensor] = field(default_factory=dict)
    values: dict[int, Tensor] = field(default_factory=dict)
    tails: dict[int, Tensor] = field(default_factory=dict)
    states: dict[int, Tensor] = field(default_factory=dict)


class TreePass:
    """The `Mixer` for some rows. It can run any number of times, on any model with these tokens.

    Args:
        earlier: The memory of a pass over rows that these may continue.
        remember: Whether running fills `memory`.
    """

    def __init__(
        self,
        model: Model,
        rows: Sequence[Sequence[Segment]],
        *,
        earlier: Memory | None = None,
        remember: bool = False,
    ) -> None:
        self.device = model.device
        self.earlier = earlier
        self.remember = remember
        slots = earlier.slots if earlier else Slots(model.adapter.grid_positions)
        tree = Tree([slots.row(row) for row in rows], earlier.tree if earlier else None)
        self.tree = tree
        advance, offsets = slots.geometry(tree.tokens)
        earlier_sums = earlier.next_positions if earlier else np.zeros(0, np.int64)
        sums = tree.running_sum(advance, earlier_sums)
        self.positions = sums[tree.start :] - advance + offsets
        self.memory = Memory(tree, slots, sums)
        self._convolution: TreeConvolution | None = None

    def run(self, model: Model, outputs: Ints, *, checkpointing: bool = False) -> Tensor:
        """Return the final hidden states of the tokens with these numbers."""
        embeds, places, extras = embed(model, self.memory.slots, self.tree.tokens)
        positions = torch.from_numpy(self.positions).to(self.device)
        wanted, order = np.unique(outputs, return_inverse=True)
        narrowing = Narrowing(
            torch.from_numpy(wanted - self.tree.start).to(self.device),
            self._attention_at(wanted),
            self._keys_of,
        )
        hidden = run_layers(
            model,
            embeds,
            positions,
            self,
            places,
            extras,
            narrowing=narrowing,
            checkpointing=checkpointing,
        )
        hidden = model.adapter.decoder.norm(hidden)
        return hidden.index_select(0, torch.from_numpy(order).to(self.device))

    def _attention_at(self, wanted: Ints | None) -> TreeAttention:
        padded = self.device.type != "cuda"
        return TreeAttention(self.tree, self.device, padded=padded, wanted=wanted)

    @cached_property
    def _attention(self) -> TreeAttention:
        return self._attention_at(None)

    @cached_property
    def _recurrence(self) -> TreeRecurrence:
        return TreeRecurrence(self.tree, self.device, stop_at_row_ends=self.remember)

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        return self._attention(query, *self._keys_of(layer, key, value), scale)

    def _keys_of(self, layer: int, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """Return the earlier pass's keys and values, followed by this one's."""
        if self.earlier:
            key = torch.cat([self.earlier.keys[layer], key])
            value = torch.cat([self.earlier.values[layer], value])
        if self.remember:
            self.memory.keys[layer] = key
            self.memory.values[layer] = value
        return key, value

    def convolve(self, layer: int, inputs: Tensor, weight: Tensor) -> Tensor:
        if self._convolution is None:
            num_anchors = len(self.earlier.tree.paths) if self.earlier else 0
            self._convolution = TreeConvolution(
                self.tree, weight.shape[1], num_anchors, self.device
            )
        output, tails = self._convolution(
            inputs, weight, self.earlier.tails[layer] if self.earlier else None
        )
        if self.remember:
            self.memory.tails[layer] = tails
        return output

    def recur(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, log_decay: Tensor, beta: Tensor
    ) -> Tensor:
        earlier = self.earlier.states[layer] if self.earlier else None
        output, states = self._recurrence(query, key, value, log_decay, beta, earlier)
        if states is not None:
            self.memory.states[layer] = states
        return output


def embed(model: Model, slots: Slots, tokens: Ints) -> tuple[Tensor, Tensor, list[Tensor]]:
    """Return the decoder's inputs [tokens, hidden], and the visual tokens' places and extras.

    The extras are what the first layers add at those places.
    """
    embeds = model.adapter.decoder.embed_tokens(
        torch.from_numpy(np.maximum(tokens, 0)).to(model.device)
    )
    found, features = slots.features(tokens, model.vision)
    places = torch.from_numpy(found).to(model.device)
    if features is None:
        return embeds, places, []
    first, *extras = features.to(embeds.dtype).unbind(1)
    return embeds.index_copy(0, places, first), places, extras


def run_layers(
    model: Model,
    embeds: Tensor,
    positions: Tensor,
    mixer: Mixer,
    places: Tensor | None = None,
    extras: Sequence[Tensor] = (),
    *,
    narrowing: Narrowing | None = None,
    checkpointing: bool = False,
) -> Tensor:
    """Return [tokens, hidden] before the last norm, or only the tokens that `narrowing` wants.

    `positions` is [3, tokens].
    """
    decoder = model.adapter.decoder
    hidden = embeds[None]
    rotation = decoder.rotary_emb(
        hidden, positions[:, None] if model.adapter.grid_positions else positions[:1]
    )
    arguments: dict[str, Any] = {
        "position_embeddings": rotation,
        "attention_mask": None,
        "mixer": mixer,
    }
    for depth, layer in enumerate(decoder.layers):
        if narrowing and depth == len(decoder.layers) - 1:
            arguments = arguments | {"narrowing": narrowing}
        if checkpointing and torch.is_grad_enabled():
            hidden = checkpoint(layer, hidden, use_reentrant=False, **arguments)
        else:
            hidden = layer(hidden, **arguments)
        if places is not None and depth < len(extras):
            added = extras[depth].to(hidden.dtype)
            if narrowing and "narrowing" in arguments:
                added = torch.zeros_like(embeds, dtype=added.dtype).index_copy(0, places, added)
                hidden = hidden + added.index_select(0, narrowing.places)
            else:
                hidden = hidden.index_add(1, places, added[None])
    return hidden[0]
