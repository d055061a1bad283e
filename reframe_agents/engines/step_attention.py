"""Attention in a decoding step: each row's one token reads the keys and values before it.

Either kind is made once a step, for all its layers. It takes queries [rows, key heads, the heads
that share one, size], and a layer's whole buffers [rows or more, key heads, capacity, size].
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from reframe_agents.engines.prefixes import Prefix

BLOCK = 128  # tokens that `BagAttention` reads from one row


class FusedAttention:
    """torch's own kernel, with a mask.

    Args:
        places: [rows]: the place of each row's last key.
        length: How many places are read, which is past every row's last.
    """

    def __init__(self, places: Tensor, length: int, dtype: torch.dtype) -> None:
        self.rows = len(places)
        self.length = length
        self.mask = _as_mask(_unseen(places, length), dtype)

    def __call__(self, query: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
        keys = keys[: self.rows, :, : self.length]
        values = values[: self.rows, :, : self.length]
        return functional.scaled_dot_product_attention(
            query, keys, values, attn_mask=self.mask, scale=scale
        )


class BagAttention:
    """The same in float32 on a CPU, where the time goes in reading memory.

    Both products are weighted sums of vectors, which an embedding bag can be pointed at one by
    one. So no padding is read, and what rows share, such as a group's question, is read from the
    same row each time and stays in the CPU's cache. The keys must lie transposed in memory, so
    that one coordinate of a block's keys is a vector.

    Args:
        sources: [rows, blocks]: the row from which each block is read.
        shape: The buffers'. Their capacity is a multiple of `BLOCK`, and so is `length`.
    """

    def __init__(self, places: Tensor, length: int, sources: Tensor, shape: Sequence[int]) -> None:
        heads, capacity, size = shape[-3:]
        unseen = _unseen(places, length)
        self.mask = _as_mask(unseen, torch.float32)

        # From here on, all are [rows, key heads, 1, blocks, the vectors of a block].
        starts = torch.arange(0, length, BLOCK)[:, None]
        source_heads = heads * sources[:, None, None, :, None]
        source_heads = source_heads + torch.arange(heads).view(-1, 1, 1, 1)
        is_unread = unseen[..., ::BLOCK, None]

        def numbers(first: Tensor, steps: Tensor) -> Tensor:
            first = first.masked_fill(is_unread, 0)  # any will do for a masked block
            return first.int() + steps.int()

        key_stride = capacity // BLOCK
        first_keys = source_heads * size * key_stride + starts // BLOCK
        self.key_numbers = numbers(first_keys, torch.arange(size) * key_stride)
        self.value_numbers = numbers(source_heads * capacity + starts, torch.arange(BLOCK))

    def __call__(self, query: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
        scores = _weighted_sums(
            keys.mT.view(-1, BLOCK), self.key_numbers, (query * scale)[..., None, :]
        )
        weights = scores.flatten(-2).add_(self.mask).softmax(-1)
        return _weighted_sums(values.flatten(0, 2), self.value_numbers.flatten(-2), weights)


def block_sources(prefixes: Sequence[Prefix], rows: int, length: int) -> Tensor:
    """Return [rows, blocks]: the first row that holds the same tokens up to each block's end."""
    sources = np.arange(rows)[:, None].repeat(length // BLOCK, axis=1)
    holders: dict[Tensor, int] = {}
    for row, prefix in enumerate(prefixes):
        start = 0
        for chunk in prefix.chunks:
            end = start + chunk.shape[1]
            sources[row, start // BLOCK : end // BLOCK] = holders.setdefault(chunk, row)
            start = end
    return torch.from_numpy(sources)


def _weighted_sums(vectors: Tensor, numbers: Tensor, weights: Tensor) -> Tensor:
    """Return the sums over the last axis of `vectors[numbers] * weights`, which are broadcast."""
    numbers, weights = torch.broadcast_tensors(numbers, weights)
    sums = functional.embedding_bag(
        numbers.flatten(0, -2), vectors, per_sample_weights=weights.flatten(0, -2), mode="sum"
    )
    return sums.unflatten(0, numbers.shape[:-1])


def _unseen(places: Tensor, length: int) -> Tensor:
    """Return [rows, 1, 1, length]: whether a place lies past its row's last key."""
    return torch.arange(length, device=places.device) > places.view(-1, 1, 1, 1)


def _as_mask(unseen: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.zeros_like(unseen, dtype=dtype).masked_fill_(unseen, -torch.inf)
