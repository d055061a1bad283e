"""Large float32 linear layers on a CPU, through oneDNN.

torch gives these products to MKL, which on AMD's CPUs with AVX-512 takes twice as long. The
precision is the same. `torch.backends.mkldnn.enabled = False` leaves them with MKL.
"""

from typing import Any

import torch
from torch import Tensor, nn

# oneDNN compiles a kernel for each shape, which a smaller product does not repay.
_MIN_WEIGHTS = 2**15
_MIN_TOKENS = 64
_MIN_MULTIPLICATIONS = 2**25


def use_onednn(network: nn.Module) -> None:
    """Have a network's large linear layers use oneDNN, where it is likely to be the faster."""
    has_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
    if not has_avx512 or not torch.backends.mkldnn.is_available():
        return
    for layer in network.modules():
        if type(layer) is nn.Linear and _is_large_float32(layer.weight):
            layer.__class__ = _Linear


def _is_large_float32(weight: Tensor) -> bool:
    return weight.is_cpu and weight.dtype == torch.float32 and weight.numel() >= _MIN_WEIGHTS


class _Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        tokens = input.shape[:-1].numel()
        if tokens < _MIN_TOKENS or tokens * self.weight.numel() < _MIN_MULTIPLICATIONS:
            return super().forward(input)
        is_plain = input.is_cpu and input.dtype == torch.float32
        if not is_plain or torch.is_autocast_enabled("cpu") or not torch.backends.mkldnn.enabled:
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


def _weight_gradient(gradient: Tensor, inputs: Tensor) -> Tensor:
    # The first operand is copied into its transpose, so that is the narrower one.
    if gradient.shape[1] <= inputs.shape[1]:
        return _linear(gradient.T, inputs.T)
    return _linear(inputs.T, gradient.T).T


def _linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return inputs @ weight.T + bias, by the operator that `torch.compile` uses on a CPU."""
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
