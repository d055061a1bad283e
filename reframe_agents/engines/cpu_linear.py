"""The float32 linear layers of a decoding step on a CPU, by the quickest product for few rows."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from reframe_agents.models.onednn import OneDnnLinear, has_onednn, onednn_linear

# A weight that is laid out for few rows saves a third of each product. It is a copy, which takes a
# dozen products' time to make, so neither a short reply nor a large model gets one.
_CALLS_BEFORE_PACKING = 32
_MAX_PACKED_WEIGHTS = 2**20
_PACKED_FOR_ROWS = 16
# With AVX2, oneDNN's quicker product makes up for its slower call from this many weights on.
_MIN_AVX2_WEIGHTS = 2**19
_CACHE_LINE = 16  # floats


def suits(layer: Any) -> bool:
    is_plain = type(layer) in (nn.Linear, OneDnnLinear)
    return is_plain and layer.weight.is_cpu and layer.weight.dtype == torch.float32


def together(twins: Sequence[Any]) -> Callable[[Tensor], Sequence[Tensor]]:
    """Return what applies linear layers' twins to the same inputs, in one product if it can."""
    layers = [twin.layers[0] for twin in twins if isinstance(twin, CpuLinear)]
    if len(layers) < len(twins) or len({layer.bias is None for layer in layers}) > 1:
        return lambda inputs: [twin(inputs) for twin in twins]
    joined = CpuLinear(layers)
    sizes = [layer.out_features for layer in layers]
    return lambda inputs: joined(inputs).split_with_sizes(sizes, -1)


class CpuLinear:
    """One layer, or several whose outputs lie side by side.

    Attributes:
        weight: The first layer's. Some models look at its type.
        packed: The product with their joined weights, once they have been called often enough.
    """

    def __init__(self, layers: Sequence[nn.Linear]) -> None:
        self.layers = layers
        self.weight = layers[0].weight
        self.calls = 0
        self.packed: Callable[[Tensor], Tensor] | None = None

    def __call__(self, inputs: Tensor) -> Tensor:
        if self.packed:
            return self.packed(inputs)
        if not torch.compiler.is_compiling():  # a count would make each step another graph
            self.calls += 1
            if self.calls == _CALLS_BEFORE_PACKING:
                self._pack()
        outputs = [_product(inputs, layer) for layer in self.layers]
        return torch.cat(outputs, dim=-1) if len(outputs) > 1 else outputs[0]

    def _pack(self) -> None:
        if any(layer.weight.numel() > _MAX_PACKED_WEIGHTS for layer in self.layers):
            return
        weight = torch.cat([layer.weight for layer in self.layers])
        biases: list[Tensor] = [layer.bias for layer in self.layers if layer.bias is not None]
        bias = torch.cat(biases) if biases else None
        is_avx2 = torch.backends.cpu.get_cpu_capability() == "AVX2"
        gains_on_avx2 = is_avx2 and weight.numel() >= _MIN_AVX2_WEIGHTS
        if has_onednn() and (gains_on_avx2 or isinstance(self.layers[0], OneDnnLinear)):
            weight = torch.ops.mkldnn._reorder_linear_weight(weight, _PACKED_FOR_ROWS)
            self.packed = partial(onednn_linear, weight=weight, bias=bias)
        else:
            self.packed = partial(functional.linear, weight=_by_input(weight), bias=bias)


def _product(inputs: Tensor, layer: nn.Linear) -> Tensor:
    rows = inputs.shape[:-1].numel()
    # oneDNN keeps a kernel for each shape, so it gets only the larger buckets.
    if rows >= 8 and rows % 2 == 0 and isinstance(layer, OneDnnLinear) and has_onednn():
        return onednn_linear(inputs, layer.weight, layer.bias)
    if 1 < rows <= 8 and layer.bias is None:  # MKL is quicker with the weight first
        product = layer.weight @ inputs.reshape(rows, -1).T
        return product.T.contiguous().view(*inputs.shape[:-1], -1)
    return functional.linear(inputs, layer.weight, layer.bias)


def _by_input(weight: Tensor) -> Tensor:
    """Return a copy of [outputs, inputs] in which each input's weights lie together.

    They take an odd number of cache lines, or the inputs would compete for the same few.
    """
    lines = -(-len(weight) // _CACHE_LINE) | 1
    return weight.new_empty_strided(weight.shape, (1, lines * _CACHE_LINE)).copy_(weight)
