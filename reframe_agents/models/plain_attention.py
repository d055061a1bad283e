"""Attention as two matrix products, for bfloat16 on a CPU.

There, torch's fused kernel takes two to three times as long on short sequences.
"""

import torch
from torch import Tensor

_MAX_PAIRS = 2**20  # of queries and keys in a head; past this, the scores cost too much memory
_CACHED_SCORES = 2**21  # past this, heads go one at a time, so that their scores stay in the cache


def suits(query: Tensor, key: Tensor, value: Tensor) -> bool:
    """Return whether `plain_attention` is the faster, for [batch, heads, tokens, size]."""
    is_short = query.shape[2] * key.shape[2] <= _MAX_PAIRS
    return value.is_cpu and value.dtype == torch.bfloat16 and is_short


def plain_attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float
) -> Tensor:
    """Return [batch, heads, queries, size].

    Args:
        key: [batch, key heads, keys, size], and `value` likewise. Query heads may share them.
        mask: [batch or 1, 1, queries, keys], added to the scores.
    """
    _, num_key_heads, num_keys, _ = key.shape
    grouped = (query * scale).unflatten(1, (num_key_heads, -1))  # the heads that share a key head
    is_large = query.shape[:3].numel() * num_keys > _CACHED_SCORES
    chunks = (x.split(1 if is_large else num_key_heads, dim=1) for x in (grouped, key, value))
    outputs = []
    for queries, keys, values in zip(*chunks, strict=True):
        shape = queries.shape[2:4]
        scores = (queries.flatten(2, 3) @ keys.mT).unflatten(2, shape)
        if mask is not None:
            scores = scores + mask[:, None].to(scores.dtype)
        outputs.append((scores.softmax(-1).flatten(2, 3) @ values).unflatten(2, shape))
    return torch.cat(outputs, dim=1).flatten(1, 2)
