"""Large float32 linear layers on a CPU, through oneDNN.

torch gives these products to MKL, which on AMD's CPUs with AVX-512 takes twice as long. The
precision is the same. `torch.backends.mkldnn.enabled = False` leaves them with MKL.
"""

from typing import Any

import torch
from torch import Tensor, nn

_IS_BUILT_IN = torch.backends.mkldnn.is_available()  # which `torch.compile` cannot call
_MIN_WEIGHTS = 2**15  # a smaller layer gains nothing
# oneDNN compiles a kernel for each shape, and keeps about a megabyte for each. So it is given
# blocks of these many tokens, and the rest padded to a multiple of `_PADDING`.
_BLOCKS = (1024, 256)
_PADDING = 64
_MIN_TOKENS = 48  # fewer are left to MKL


def has_onednn() -> bool:
    """Return whether torch has oneDNN, and the user has not turned it off."""
    return _IS_BUILT_IN and bool(torch.backends.mkldnn.enabled)


def use_onednn(network: nn.Module) -> None:
    """Have a network's large linear layers use oneDNN, where it is likely to be the faster."""
    if torch.backends.cpu.get_cpu_capability() != "AVX512":
        return
    for layer in network.modules():
        if type(layer) is nn.Linear and _is_large_on_cpu(layer.weight):
            layer.__class__ = OneDnnLinear


def _is_large_on_cpu(weight: Tensor) -> bool:
    return weight.numel() >= _MIN_WEIGHTS and weight.is_cpu and weight.dtype == torch.float32


class OneDnnLinear(nn.Linear):
    """Computes what `nn.Linear` does."""

    def forward(self, input: Tensor) -> Tensor:
        tokens = input.shape[:-1].numel()
        if tokens < _MIN_TOKENS or not input.is_cpu or input.dtype != torch.float32:
            return super().forward(input)
        if torch.is_autocast_enabled("cpu") or not has_onednn():
            return super().forward(input)
        output = _Product.apply(input.reshape(tokens, -1), self.weight, self.bias)
        return output.unflatten(0, input.shape[:-1])


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(inputs if ctx.needs_input_grad[1] else None, weight)
        return _linear(inputs, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = ctx.saved_tensors
        of_inputs, of_weight, of_bias = ctx.needs_input_grad
        return (
            _linear(gradient, weight.T) if of_inputs else None,
            _weight_gradient(gradient, inputs) if of_weight else None,
            gradient.sum(0) if of_bias else None,
        )


def _linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return inputs @ weight.T + bias."""
    output = inputs.new_empty(inputs.shape[0], weight.shape[0])
    *blocks, rest = _blocks(inputs.shape[0])
    for block in blocks:
        output[block] = onednn_linear(inputs[block], weight, bias)
    output[rest] = _linear_of_rest(inputs[rest], weight, bias)
    return output


def _linear_of_rest(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    tokens = len(inputs)
    if tokens < _MIN_TOKENS:
        return nn.functional.linear(inputs, weight, bias)
    padded = nn.functional.pad(inputs, (0, 0, 0, -tokens % _PADDING))
    return onednn_linear(padded, weight, bias)[:tokens]


def _weight_gradient(gradient: Tensor, inputs: Tensor) -> Tensor:
    """Return gradient.T @ inputs."""
    if gradient.shape[1] > inputs.shape[1]:  # the first is copied, so let that be the narrower
        return _weight_gradient(inputs, gradient).T
    # A block of a transposed tensor has gaps, for which oneDNN takes a kernel 100 times as slow.
    inputs = inputs.contiguous()
    *blocks, rest = _blocks(inputs.shape[0])
    total = gradient[rest].T @ inputs[rest]
    for block in blocks:
        total += onednn_linear(gradient[block].T, inputs[block].T)
    return total


def _blocks(tokens: int) -> list[slice]:
    """Return slices of the sizes in `_BLOCKS`, and last what is left, which may be nothing."""
    blocks = []
    start = 0
    for size in _BLOCKS:
        while start + size <= tokens:
            blocks.append(slice(start, start + size))
            start += size
    return [*blocks, slice(start, tokens)]


def onednn_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Run the operator into which `torch.compile` turns a linear layer on a CPU."""
    return torch.ops.mkldnn._linear_pointwise.default(inputs, weight, bias, "none", [], "")
