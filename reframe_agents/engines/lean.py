"""A twin of a decoder that takes fewer operations for a token.

A decoding step is so small that its time goes in starting operations, on a CPU as on a GPU. The
twin does once what depends on the weights alone, and shares every weight that needs no change.
The model itself is left as it is. The twin's own parts are plain callables, which are quicker than
modules to make and to call. A module that is not known here, has hooks of its own or has been
given another `forward` runs as it always does.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from reframe_agents.engines import cpu_linear
from reframe_agents.engines.lean_blocks import (
    Attention,
    DeltaNet,
    FeedForward,
    Layer,
    Norm,
    Parts,
    Rotary,
)

# Classes are known by name, so that no family's code is imported for another's sake.
_QWEN3_5 = ("Qwen3_5", "Qwen3_5Moe")
_LLAMA_LIKE = ("Llama", "Qwen2_5_VL", "Qwen3VLText", "Qwen3VLMoeText")
_NORMS = {f"{family}RMSNorm" for family in _LLAMA_LIKE}
_ZERO_CENTRED_NORMS = {f"{family}RMSNorm" for family in _QWEN3_5}  # these scale by 1 + weight
_ROTARIES = {
    f"{family}RotaryEmbedding" for family in (*_LLAMA_LIKE, "Qwen3_5Text", "Qwen3_5MoeText")
}
_EXPERTS = {"Qwen3_5MoeExperts", "Qwen3VLMoeTextExperts"}
_BLOCKS: dict[str, Callable[[Any, Parts], Any]] = {
    **{f"{family}DecoderLayer": Layer for family in _QWEN3_5 + _LLAMA_LIKE},
    **{f"{family}Attention": Attention for family in _QWEN3_5 + _LLAMA_LIKE},
    **{f"{family}MLP": FeedForward for family in _QWEN3_5 + _LLAMA_LIKE},
    "Qwen2MLP": FeedForward,  # Qwen2.5-VL's decoder has these
    **{f"{family}GatedDeltaNet": DeltaNet for family in _QWEN3_5},
}


def compute_dtype(network: Any) -> torch.dtype:
    """Return the type in which a network multiplies matrices, inside `Model.running`."""
    device = network.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else network.dtype


def lean(module: Any, dtype: torch.dtype) -> Any:
    """Return a module's twin, for the weights and the LoRA adapter that are on now."""
    name = type(module).__name__
    is_hooked = bool(module._forward_hooks or module._forward_pre_hooks)
    if "forward" in vars(module) or (is_hooked and not module._modules):
        return module
    if name in _NORMS:
        return Norm(module.weight.float(), module.variance_epsilon, dtype)
    if name in _ZERO_CENTRED_NORMS:
        return Norm(1 + module.weight.float(), module.eps, dtype)
    if name in _ROTARIES and module.rope_type == "default":
        return Rotary(module)
    if name == "ParamWrapper" and type(module.get_base_layer()).__name__ in _EXPERTS:
        return _Experts(module)
    if hasattr(module, "base_layer"):
        return _lean_adapted(module, dtype)
    if isinstance(module, nn.Linear) and module.weight.dtype == torch.float32 != dtype:
        return _Linear(module, dtype)
    if dtype == torch.float32 and cpu_linear.suits(module):
        return cpu_linear.CpuLinear([module])
    if not module._modules:
        return module
    children = {
        key: lean(child, dtype) for key, child in module._modules.items() if child is not None
    }
    if isinstance(module, nn.ModuleList):
        return list(children.values())
    if name in _BLOCKS and not is_hooked:
        return _BLOCKS[name](module, children)
    return _with_children(module, children)


def _with_children(module: nn.Module, children: Parts) -> nn.Module:
    """Return a copy of a module that keeps its forward pass and hooks, but calls these."""
    twin = object.__new__(type(module))  # not copy.copy, which FSDP's classes do not allow
    # Plain attributes are found before a module's own table of children, which takes only modules.
    modules = {key: child for key, child in children.items() if isinstance(child, nn.Module)}
    vars(twin).update(vars(module), **children, _modules=module._modules | modules)
    return twin


def _lean_adapted(layer: Any, dtype: torch.dtype) -> Any:
    """Return the twin of one of PEFT's layers, which is itself unless it is plain LoRA."""
    base = layer.base_layer
    if not isinstance(base, nn.Linear) or not hasattr(layer, "lora_A"):
        return layer
    active = _adapters_on(layer)
    if not active:
        return lean(base, dtype)
    name, *others = active
    if others or name in layer.lora_variant or layer.lora_B[name].bias is not None:
        return layer
    up = layer.lora_B[name].weight * layer.scaling[name]
    return _LowRank(base, layer.lora_A[name].weight, up, dtype)


def _adapters_on(layer: Any) -> list[str]:
    """Return the LoRA adapters that one of PEFT's layers adds to its base."""
    if layer.disable_adapters or layer.merged:
        return []
    return [name for name in layer.active_adapters if name in layer.lora_A]


class _Linear:
    """A linear layer whose weights have been cast."""

    def __init__(self, layer: nn.Linear, dtype: torch.dtype) -> None:
        self.weight = layer.weight.detach().to(dtype)
        self.bias = None if layer.bias is None else layer.bias.detach().to(dtype)

    def __call__(self, inputs: Tensor) -> Tensor:
        return functional.linear(inputs, self.weight, self.bias)


class _LowRank:
    """A linear layer with LoRA beside it. Merged into bfloat16, a small update would round away."""

    def __init__(self, base: nn.Linear, down: Tensor, up: Tensor, dtype: torch.dtype) -> None:
        self.base = lean(base, dtype)
        self.weight = base.weight
        self.down = down.detach().to(dtype)
        self.up = up.detach().to(dtype).T

    def __call__(self, inputs: Tensor) -> Tensor:
        flat = inputs.flatten(0, -2)
        outputs = self.base(flat)
        outputs.addmm_(functional.linear(flat, self.down), self.up)
        return outputs.view(*inputs.shape[:-1], -1)


class _Experts:
    """Routed experts with LoRA beside them. PEFT would merge it into every expert at each call."""

    def __init__(self, wrapper: Any) -> None:
        self.experts = wrapper.get_base_layer()
        # For each stack of weights, its updates: [experts, out, rank] and [experts, rank, in].
        self.updates: dict[str, list[tuple[Tensor, Tensor]]] = {"gate_up_proj": [], "down_proj": []}
        while wrapper is not self.experts:  # there is a wrapper for each stack
            for name in _adapters_on(wrapper):
                up, down, scaling = wrapper.get_delta_factors(name)
                self.updates[wrapper.parameter_name].append((up.detach() * scaling, down.detach()))
            wrapper = wrapper.base_layer
        self.numbers = torch.arange(self.experts.num_experts, device=self.experts.down_proj.device)

    def __call__(self, hidden: Tensor, chosen: Tensor, shares: Tensor) -> Tensor:
        """Mix the outputs of each row's `chosen` experts [rows, choices] by their `shares`."""
        routes, order = chosen.flatten().sort()
        ends = torch.searchsorted(routes, self.numbers, right=True, out_int32=True)

        def project(name: str, inputs: Tensor) -> Tensor:
            weight = getattr(self.experts, name)
            inputs = inputs.to(weight.dtype)
            outputs = functional.grouped_mm(inputs, weight.mT, offs=ends)
            for up, down in self.updates[name]:
                outputs = outputs + (up[routes] @ (down[routes] @ inputs[..., None]))[..., 0]
            return outputs

        gate, value = project("gate_up_proj", hidden[order // chosen.shape[1]]).chunk(2, dim=-1)
        outputs = project("down_proj", self.experts.act_fn(gate) * value)
        by_row = outputs.index_copy(0, order, outputs).unflatten(0, chosen.shape)
        return (by_row * shares[..., None]).sum(1).to(hidden.dtype)
