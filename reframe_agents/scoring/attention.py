"""Softmax attention over a prefix tree: each branch's queries see the keys along its own path."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention.bias import causal_lower_right

from reframe_agents.models.plain_attention import plain_attention, suits
from reframe_agents.scoring.batching import group_by_size, pad_paths, pad_runs, unpadding
from reframe_agents.scoring.rows import Ints
from reframe_agents.scoring.tree import Branch, Tree

_CALL_COST = 16384  # query-key pairs that take as long as one more kernel call
_GATHER_COST = 8  # queries that take as long as gathering the keys that they look at


@dataclass(frozen=True, slots=True)
class _Batch:
    queries: Tensor  # [branches, longest branch]
    keys: Tensor  # [branches, longest path]
    mask: Tensor | None  # None is causal, for branches that start at the root


class TreeAttention:
    """Attention for one tree.

    With `padded`, branches of like size share a call and a mask. Without, each has its own fused
    call, with no mask.

    Args:
        wanted: The numbers of the tokens that have queries, ascending. By default, all the tree's.
    """

    def __init__(
        self, tree: Tree, device: torch.device, *, padded: bool, wanted: Ints | None = None
    ) -> None:
        if wanted is None:
            wanted = np.arange(tree.start, tree.end)
        spans = _spans(tree, wanted)
        sizes = [(len(span.path) - span.fork + _GATHER_COST, len(span.path)) for span in spans]
        self.batches = []
        runs = []
        alone = [[index] for index in range(len(sizes))]
        groups = group_by_size(sizes, _CALL_COST) if padded else alone
        for group in groups:
            branches = [spans[index] for index in group]
            forks = np.array([branch.fork for branch in branches])
            lengths = np.array([len(branch.path) - branch.fork for branch in branches])
            firsts = np.array([branch.path[branch.fork] for branch in branches])
            runs.append(pad_runs(np.searchsorted(wanted, firsts), lengths))
            queries = torch.from_numpy(runs[-1][0]).to(device)
            keys = torch.from_numpy(pad_paths([branch.path for branch in branches])).to(device)
            mask: Tensor | None = None
            if forks.any() and padded:
                distinct = forks[:1] if (forks == forks[0]).all() else forks  # siblings share one
                depths = torch.from_numpy(distinct[:, None] + np.arange(lengths.max())).to(device)
                hidden = torch.arange(keys.shape[1], device=device) > depths[:, None, :, None]
                mask = torch.where(hidden, -torch.inf, 0.0)
            elif forks.any():
                mask = causal_lower_right(queries.shape[1], keys.shape[1])
            self.batches.append(_Batch(queries, keys, mask))
        self.order = torch.from_numpy(unpadding(runs)).to(device)
        self._queries = torch.cat([batch.queries.flatten() for batch in self.batches])

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        """Attend with `query` [the wanted tokens, heads, size].

        `key` and `value` also hold an earlier tree's tokens.
        """
        outputs = []
        queries = query.index_select(0, self._queries).split(
            [batch.queries.numel() for batch in self.batches]
        )
        for batch, own in zip(self.batches, queries, strict=True):
            keys = key.index_select(0, batch.keys.flatten()).unflatten(0, batch.keys.shape)
            values = value.index_select(0, batch.keys.flatten()).unflatten(0, batch.keys.shape)
            own = own.unflatten(0, batch.queries.shape)
            output = _attend(
                own.transpose(1, 2), keys.transpose(1, 2), values.transpose(1, 2), batch.mask, scale
            )
            outputs.append(output.transpose(1, 2).flatten(0, 1))
        return torch.cat(outputs).index_select(0, self.order)


def _spans(tree: Tree, wanted: Ints) -> list[Branch]:
    """Return each unbroken run of wanted tokens as a branch whose path ends where the run does."""
    spans = []
    for branch in tree.branches:
        first = branch.path[branch.fork]
        low, high = np.searchsorted(wanted, [first, branch.path[-1] + 1])
        if low == high:
            continue
        depths = wanted[low:high] - first + branch.fork
        for run in np.split(depths, np.flatnonzero(np.diff(depths) > 1) + 1):
            spans.append(replace(branch, path=branch.path[: run[-1] + 1], fork=int(run[0])))
    return spans


def _attend(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float) -> Tensor:
    """Attend over [branches, heads, tokens, size]. With no mask, attention is causal."""
    if not suits(query, key, value):
        return functional.scaled_dot_product_attention(
            query, key, value, mask, is_causal=mask is None, scale=scale, enable_gqa=True
        )
    if mask is None:
        mask = torch.full((1, 1, query.shape[2], key.shape[2]), -torch.inf).triu(1)
    return plain_attention(query, key, value, mask, scale)
