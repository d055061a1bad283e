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
from reframe_agents.scoring.rows import Ints

BLOCK = 128  # tokens that are read from one row


class FusedAttention:
    """torch's own kernel, with a mask.

    Args:
        places: [rows]: the place of each row's last key.
        length: How many places are read, which is past every row's last.
    """

    def __init__(self, places: Tensor, length: int, dtype: torch.dtype) -> None:
        self.rows = len(places)
        self.length = length
        self.mask = _mask(places, length, dtype)[:, None, None]

    def __call__(self, query: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
        keys = keys[: self.rows, :, : self.length]
        values = values[: self.rows, :, : self.length]
        return functional.scaled_dot_product_attention(
            query, keys, values, attn_mask=self.mask, scale=scale
        )


class Reads:
    """Which blocks each row reads, and from where.

    What rows share, such as a group's question, is read from the first row that has it. This must
    be made anew when a row is added or removed, or begins a block.

    Args:
        places: The place of each running row's last key.
        rows: How many are computed. Those that do not run read only the common start.
        shape: The buffers'. Their capacity is a multiple of `BLOCK`.
        group: How many query heads share a key head.

    Attributes:
        length: The end of the last block that any row reads.
        common: The end of the blocks that all read from the first row.
        blocks: Those read past it, by their numbers among [key heads, rows, group, blocks].
        queries: The query that reads each of those, by its number among [key heads, rows, group].
        key_sums: Takes those queries, and gives each block's scores.
        value_sums: Takes each block's weights, and gives each query's output.
    """

    def __init__(
        self,
        prefixes: Sequence[Prefix],
        places: Sequence[int],
        rows: int,
        shape: Sequence[int],
        group: int,
    ) -> None:
        key_heads, capacity, size = shape[-3:]
        ends = np.array(places) // BLOCK + 1
        sources = _sources(prefixes, ends.max())
        common = int((sources == 0).all(0).sum())
        self.length = BLOCK * sources.shape[1]
        self.common = BLOCK * common

        is_read = np.zeros((key_heads, rows, group, sources.shape[1]), bool)
        for running, end in enumerate(ends):
            is_read[:, running, :, common:end] = True
        self.blocks = torch.from_numpy(np.flatnonzero(is_read))
        self.queries = self.blocks // sources.shape[1]

        # The vectors of the keys are numbered as [rows, key heads, size, blocks], and those of the
        # values as [rows, key heads, capacity].
        head, row, _, block = is_read.nonzero()
        source = key_heads * sources[row, block] + head
        stride = capacity // BLOCK
        first_keys = source * size * stride + block
        first_values = source * capacity + block * BLOCK
        self.key_sums = _Bags(first_keys, np.arange(size) * stride, np.ones_like(block))
        self.value_sums = _Bags(first_values, np.arange(BLOCK), is_read.sum(-1).ravel())


class BagAttention:
    """Attention in float32 on a CPU, where the time goes in reading memory.

    The start that all rows have in common takes one matrix product. Past it, both products are
    weighted sums of vectors, which an embedding bag can be pointed at one by one. So no padding is
    read, and what some rows share stays in the CPU's cache. The keys must lie transposed in
    memory, so that one coordinate of a block's keys is a vector.
    """

    def __init__(self, places: Tensor, reads: Reads) -> None:
        self.reads = reads
        self.mask = _mask(places, reads.length, torch.float32)[:, None]

    def __call__(self, query: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
        reads = self.reads
        rows, key_heads, group, size = query.shape
        query = query.transpose(0, 1).reshape(key_heads, -1, size) * scale
        scores = self.mask.repeat(key_heads, 1, group, 1).view(key_heads, -1, reads.length)
        scores[..., : reads.common].baddbmm_(query, keys[0, :, : reads.common].mT)
        readers = query.reshape(-1, size).index_select(0, reads.queries)
        block_scores = reads.key_sums(keys.mT.view(-1, BLOCK), readers)
        scores.view(-1, BLOCK).index_add_(0, reads.blocks, block_scores)

        weights = scores.softmax(-1)
        block_weights = weights.view(-1, BLOCK).index_select(0, reads.blocks)
        output = reads.value_sums(values.view(-1, size), block_weights).view(key_heads, -1, size)
        output.baddbmm_(weights[..., : reads.common], values[0, :, : reads.common])
        return output.view(key_heads, rows, group, size).transpose(0, 1)


class _Bags:
    """Weighted sums of runs of vectors.

    Args:
        firsts: [runs]: the number of each run's first vector.
        steps: [vectors of a run]: how far each lies from the first.
        counts: How many runs each sum takes, in order.
    """

    def __init__(self, firsts: Ints, steps: Ints, counts: Ints) -> None:
        self.numbers = torch.from_numpy(firsts[:, None] + steps).flatten()
        self.offsets = torch.from_numpy((counts.cumsum() - counts) * len(steps))

    def __call__(self, vectors: Tensor, weights: Tensor) -> Tensor:
        """Return [sums, size], from `weights` [runs, vectors of a run]."""
        return torch.embedding_bag(
            vectors, self.numbers, self.offsets, per_sample_weights=weights.flatten()
        )[0]


def _sources(prefixes: Sequence[Prefix], blocks: int) -> Ints:
    """Return [rows, blocks]: the first row that holds the same tokens up to each block's end."""
    sources = np.arange(len(prefixes))[:, None].repeat(blocks, axis=1)
    holders: dict[Tensor, int] = {}
    for row, prefix in enumerate(prefixes):
        start = 0
        for chunk in prefix.chunks:
            end = start + chunk.shape[1]
            sources[row, start // BLOCK : end // BLOCK] = holders.setdefault(chunk, row)
            start = end
    return sources


def _mask(places: Tensor, length: int, dtype: torch.dtype) -> Tensor:
    """Return [rows, length], to add to scores. It hides what lies past each row's last key."""
    unseen = torch.arange(length, device=places.device) > places[:, None]
    return torch.zeros_like(unseen, dtype=dtype).masked_fill_(unseen, -torch.inf)
