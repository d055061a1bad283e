"""Muon, which teaches the tiny model to point in far fewer steps than AdamW does.

torch has its own, but that works in bfloat16, one matrix at a time, and on a CPU takes longer than
the backward pass.
"""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor

_MOMENTUM = 0.9
_WEIGHT_DECAY = 0.02
_QUINTIC = (3.4445, -4.775, 2.0315)


class Muon:
    def __init__(self, matrices: Iterable[Tensor]) -> None:
        self.by_shape = defaultdict(list)
        for matrix in matrices:
            self.by_shape[matrix.shape].append(matrix)
        self.momenta = {
            shape: torch.zeros(len(group), *shape) for shape, group in self.by_shape.items()
        }

    @torch.no_grad()
    def step(self, lr: float) -> None:
        for (rows, columns), group in self.by_shape.items():
            gradients = torch.stack([matrix.grad for matrix in group if matrix.grad is not None])
            momentum = self.momenta[group[0].shape].lerp_(gradients, 1 - _MOMENTUM)
            for matrix, direction in zip(
                group, _orthogonalise(gradients.lerp(momentum, _MOMENTUM)), strict=True
            ):
                matrix.mul_(1 - _WEIGHT_DECAY * lr).sub_(
                    direction, alpha=lr * max(1, rows / columns) ** 0.5
                )


def _orthogonalise(matrices: Tensor) -> Tensor:
    """Push every singular value towards 1, by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalise(matrices.mT).mT
    a, b, c = _QUINTIC
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
