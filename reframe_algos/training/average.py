"""A moving average of the weights being trained."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

_KEY = "average"


class MovingAverage:
    """Moves `rate` of the way to the weights after each of an optimiser's steps.

    It is kept in the optimiser's state, so a checkpoint holds it, sharded like the weights. Make it
    once that state has been restored.
    """

    def __init__(
        self, weights: Sequence[Tensor], optimizer: torch.optim.Optimizer, rate: float
    ) -> None:
        self.rate = rate
        self._averages: dict[Tensor, Tensor] = {}
        for weight in weights:
            stored = optimizer.state.get(weight, {}).get(_KEY)
            self._averages[weight] = weight.detach().clone() if stored is None else stored
        optimizer.register_step_post_hook(lambda optimizer, *_: self._follow(optimizer))

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Let the model be its average for a while. No graph over its weights may be waiting."""
        self._swap()
        try:
            yield
        finally:
            self._swap()

    @torch.no_grad()
    def _follow(self, optimizer: torch.optim.Optimizer) -> None:
        for weight, average in self._averages.items():
            # A weight that has had no gradient yet equals its average. Its state must stay empty,
            # since that is how the optimiser knows to start it.
            state = optimizer.state.get(weight)
            if state:
                state[_KEY] = average.lerp_(weight, self.rate)

    @torch.no_grad()
    def _swap(self) -> None:
        for weight, average in self._averages.items():
            held = weight.detach().clone()
            weight.copy_(average)
            average.copy_(held)
