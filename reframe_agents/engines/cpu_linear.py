"""The float32 linear layers of a decoding step on a CPU, by the quickest product for few rows."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from reframe_agents.models.onednn import OneDnnLinear, can_use_onednn, onednn_linear

# A weight in oneDNN's own layout saves a third of each product. It is a copy, which takes a dozen
# products' time to make, so neither a short reply nor a large model gets one.
_CALLS_BEFORE_PACKING = 32
_MAX_PACKED_WEIGHTS = 2**20
_PACKED_FOR_ROWS = 16
# Layers that a block calls on the same inputs, first the first.
_SIBLINGS = (
    ("q_proj", "k_proj", "v_proj"),
    ("gate_proj", "up_proj"),
    ("in_proj_qkv", "in_proj_z", "in_proj_a", "in_proj_b"),
)

Twin = Callable[[Tensor], Tensor]


def suits(layer: nn.Module) -> bool:
    return can_use_onednn(layer) and bool(torch.backends.mkldnn.enabled)


def cpu_twin(layer: nn.Linear) -> Twin:
    return partial(_Layers([layer]), 0)


def joined_twins(layers: Mapping[str, Any]) -> dict[str, Twin]:
    """Return twins that share one product, for the siblings among a block's plain layers."""
    twins: dict[str, Twin] = {}
    for names in _SIBLINGS:
        siblings = [layers[name] for name in names if name in layers]
        if len(siblings) < len(names) or not suits(siblings[0]):
            continue
        if len({layer.bias is None for layer in siblings}) == 1:
            joined = _Layers(siblings)
            twins |= {name: partial(joined, place) for place, name in enumerate(names)}
    return twins


class _Layers:
    """Layers on the same inputs. Once packed they take one call, which costs as much as a product.

    Attributes:
        outputs: Each layer's, for `inputs`.
    """

    def __init__(self, layers: Sequence[nn.Linear]) -> None:
        self.layers = layers
        self.sizes = [layer.out_features for layer in layers]
        self.calls = 0
        self.packed: tuple[Tensor, Tensor | None] | None = None
        self.inputs: Tensor | None = None
        self.outputs: Sequence[Tensor] = ()

    def __call__(self, place: int, inputs: Tensor) -> Tensor:
        """Return the output of the layer at `place`."""
        # A count would make each step another graph.
        if place == 0 and not torch.compiler.is_compiling():
            self.calls += 1
            if self.calls == _CALLS_BEFORE_PACKING:
                self._pack()
        if self.packed is None:
            return _product(inputs, self.layers[place])
        if place == 0 or inputs is not self.inputs:
            self.inputs = inputs
            self.outputs = onednn_linear(inputs, *self.packed).split_with_sizes(self.sizes, -1)
        return self.outputs[place]

    def _pack(self) -> None:
        if any(layer.weight.numel() > _MAX_PACKED_WEIGHTS for layer in self.layers):
            return
        weight = torch.cat([layer.weight for layer in self.layers])
        biases: list[Tensor] = [layer.bias for layer in self.layers if layer.bias is not None]
        packed = torch.ops.mkldnn._reorder_linear_weight(weight, _PACKED_FOR_ROWS)
        self.packed = packed, torch.cat(biases) if biases else None


def _product(inputs: Tensor, layer: nn.Linear) -> Tensor:
    rows = inputs.shape[:-1].numel()
    # oneDNN keeps a kernel for each shape, so it gets only the larger buckets.
    if rows >= 8 and rows % 2 == 0 and isinstance(layer, OneDnnLinear):
        return onednn_linear(inputs, layer.weight, layer.bias)
    if 1 < rows <= 8 and layer.bias is None:  # MKL is quicker with the weight first
        product = layer.weight @ inputs.reshape(rows, -1).T
        return product.T.contiguous().view(*inputs.shape[:-1], -1)
    return nn.functional.linear(inputs, layer.weight, layer.bias)
