"""Qwen3.5's linear attention over a prefix tree.

No mask can do this. A short convolution must read each token's true ancestors, and every stretch
between two forks must start from the recurrent state in which its parent ended.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from reframe_agents.scoring.batching import group_by_size, pad_runs, unpadding
from reframe_agents.scoring.delta_rule import delta_rule
from reframe_agents.scoring.tree import Tree

_CALL_COST = 128  # padded tokens that take as long as one more call


class TreeConvolution:
    """A causal convolution along each token's ancestors.

    A token's ancestors are its neighbours in the packed sequence, except at the start of a branch.
    Those few tokens read from a table of rows: zeros, then the last inputs of each earlier row,
    then the tree's own inputs.
    """

    def __init__(self, tree: Tree, width: int, num_anchors: int, device: torch.device) -> None:
        reach = width - 1
        first_own = 1 + num_anchors * reach
        parents = np.arange(first_own + len(tree.tokens)) - 1
        parents[[0, *range(1, first_own, reach)]] = 0
        for branch in tree.branches:
            if branch.fork == branch.anchor_length:
                parent = (branch.anchor + 1) * reach  # an earlier row's last input, or the zeros
            else:
                parent = branch.path[branch.fork - 1] - tree.start + first_own
            parents[branch.path[branch.fork] - tree.start + first_own] = parent
        lineage = [np.arange(first_own, len(parents))]
        for _ in range(reach):
            lineage.insert(0, parents[lineage[0]])
        ancestors = np.stack(lineage)  # [width, tokens], oldest first
        neighbours = ancestors[-1] - np.arange(width)[::-1, None]
        starts = np.flatnonzero((ancestors != neighbours).any(0) | (ancestors[0] < first_own))
        row_ends = [path[-1] - tree.start for path in tree.paths]
        reads = np.concatenate([ancestors[:, starts].ravel(), ancestors[1:, row_ends].T.ravel()])
        # The table holds only those of the tree's inputs that are read from it.
        own = np.unique(reads[reads >= first_own])
        reads = np.where(reads < first_own, reads, first_own + np.searchsorted(own, reads))
        self.own = torch.from_numpy(own - first_own).to(device)
        self.starts = torch.from_numpy(starts).to(device)
        self.windows = torch.from_numpy(reads[: width * len(starts)]).to(device)
        self.tails = torch.from_numpy(reads[width * len(starts) :]).to(device)

    def __call__(
        self, inputs: Tensor, weight: Tensor, earlier: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Return the outputs, and each row's last inputs.

        Those are [rows, width - 1, channels], as `earlier` is.
        """
        zeros = inputs.new_zeros(1, inputs.shape[1])
        own = inputs.index_select(0, self.own)
        table = torch.cat([zeros, own] if earlier is None else [zeros, earlier.flatten(0, 1), own])
        taps = weight.T.contiguous().to(inputs.dtype)
        windows = table.index_select(0, self.windows).unflatten(0, (len(taps), -1))
        at_starts = (windows * taps[:, None]).sum(0).to(inputs.dtype)
        output = _Convolution.apply(inputs, taps).index_copy_(0, self.starts, at_starts)
        return output, table.detach().index_select(0, self.tails).unflatten(0, (-1, len(taps) - 1))


class _Convolution(torch.autograd.Function):
    """A causal convolution of [tokens, channels] with [width, channels], summed in place."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, taps: Tensor) -> Tensor:
        ctx.save_for_backward(inputs if ctx.needs_input_grad[1] else None, taps)
        output = inputs * taps[-1]
        for lag in range(1, taps.shape[0]):
            output[lag:].addcmul_(inputs[:-lag], taps[-1 - lag])
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None]:
        inputs, taps = ctx.saved_tensors
        lags = range(1, taps.shape[0])
        of_inputs = gradient * taps[-1]
        for lag in lags:
            of_inputs[:-lag].addcmul_(gradient[lag:], taps[-1 - lag])
        if inputs is None:
            return of_inputs, None
        of_taps = [(gradient[lag:] * inputs[:-lag]).sum(0) for lag in reversed(lags)]
        return of_inputs, torch.stack([*of_taps, (gradient * inputs).sum(0)])


@dataclass(frozen=True, slots=True)
class _Batch:
    stretches: list[int]
    real: Tensor  # [stretches, longest, 1]


class TreeRecurrence:
    """Runs the stretches level by level, those of like length together."""

    def __init__(self, tree: Tree, device: torch.device, *, stop_at_row_ends: bool) -> None:
        count = len(tree.tokens)
        heads = {int(branch.path[branch.fork]) - tree.start: branch for branch in tree.branches}
        cuts = {*heads, count}
        cuts |= {
            int(b.path[b.fork - 1]) - tree.start + 1
            for b in tree.branches
            if b.fork > b.anchor_length
        }
        row_ends = [int(path[-1]) - tree.start + 1 for path in tree.paths]
        bounds = sorted(cuts | set(row_ends) if stop_at_row_ends else cuts)
        ending_at = {end: stretch for stretch, end in enumerate(bounds[1:])}
        self.row_stretches = [ending_at[end] for end in row_ends] if stop_at_row_ends else []

        # A stretch, or ~(anchor + 1) for an earlier row's state, ~0 being the root's.
        self.parents: list[int] = []
        depths: list[int] = []
        levels = defaultdict(list)
        for stretch, start in enumerate(bounds[:-1]):
            branch = heads.get(start)
            if branch is None:
                parent = stretch - 1
            elif branch.fork == branch.anchor_length:
                parent = ~(branch.anchor + 1)
            else:
                parent = ending_at[int(branch.path[branch.fork - 1]) - tree.start + 1]
            self.parents.append(parent)
            depths.append(depths[parent] + 1 if parent >= 0 else 0)
            levels[depths[-1]].append(stretch)

        starts = np.array(bounds[:-1])
        lengths = np.diff(bounds)
        self.batches = []
        runs = []
        for _, level in sorted(levels.items()):
            sizes = [(int(lengths[stretch]), 1) for stretch in level]
            for group in group_by_size(sizes, _CALL_COST):
                stretches = [level[index] for index in group]
                runs.append(pad_runs(starts[stretches], lengths[stretches]))
                real = torch.from_numpy(runs[-1][1][..., None]).bool().to(device)
                self.batches.append(_Batch(stretches, real))
        padded = np.concatenate([numbers.ravel() for numbers, _ in runs])
        self.padded = torch.from_numpy(padded).to(device)
        self.order = torch.from_numpy(unpadding(runs)).to(device)

    def __call__(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        log_decay: Tensor,
        beta: Tensor,
        earlier: Tensor | None,
    ) -> tuple[Tensor, Tensor | None]:
        """Return the outputs, and each row's last state.

        That is [rows, heads, key size, value size], as `earlier` is.
        """
        heads = value.shape[1]
        sizes = [batch.real.numel() for batch in self.batches]
        states = {~0: value.new_zeros(heads, key.shape[2], value.shape[2], dtype=torch.float32)}
        if earlier is not None:
            states |= {~(anchor + 1): state for anchor, state in enumerate(earlier)}
        inputs = [
            x.index_select(0, self.padded).split(sizes)
            for x in (query, key, value, log_decay, beta)
        ]
        outputs = []
        for batch, *own in zip(self.batches, *inputs, strict=True):
            q, k, v, g, b = (x.unflatten(0, batch.real.shape[:2]) for x in own)
            first = torch.stack([states[self.parents[stretch]] for stretch in batch.stretches])
            # With both gates at zero, padding leaves the state alone.
            output, last = delta_rule(q, k, v, g * batch.real, b * batch.real, first)
            states.update(zip(batch.stretches, last.unbind(), strict=True))
            outputs.append(output.flatten(0, 1))
        ends = None
        if self.row_stretches:
            ends = torch.stack([states[stretch] for stretch in self.row_stretches])
        return torch.cat(outputs).index_select(0, self.order), ends
