"""A twin of a decoder that takes fewer operations for a token.

A decoding step is so small that its time goes in starting operations, on a CPU as on a GPU. The
twin does once what depends on the weights alone, and shares every weight that needs no change.
The model itself is left as it is. A module that is not known here runs as it always does. The
twin's own parts are plain callables, which are quicker than modules to make and to call.
"""

from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional

from reframe_agents.engines import cpu_linear

# Classes are known by name, so that no family's code is imported for another's sake.
_NORMS = {
    "LlamaRMSNorm",
    "Qwen2_5_VLRMSNorm",
    "Qwen3VLTextRMSNorm",
    "Qwen3VLMoeTextRMSNorm",
}
_ZERO_CENTRED_NORMS = {"Qwen3_5RMSNorm", "Qwen3_5MoeRMSNorm"}  # these scale by 1 + weight
_EXPERTS = {"Qwen3_5MoeExperts", "Qwen3VLMoeTextExperts"}
_UNIT_EPS = 1e-6  # under the root, where the delta rule makes unit vectors


class Recurrent(Protocol):
    def recurrent(self, layer: int) -> tuple[Tensor, Tensor]:
        """Return a layer's tails [rows, width - 1, channels] and states [rows, heads, key, value].

        The caller updates both in place.
        """


def compute_dtype(network: Any) -> torch.dtype:
    """Return the type in which a network multiplies matrices, inside `Model.running`."""
    device = network.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else network.dtype


def lean(module: Any, dtype: torch.dtype) -> Any:
    """Return a module's twin, for the weights and the LoRA adapter that are on now."""
    name = type(module).__name__
    if _is_hooked(module):
        return module
    if name in _NORMS:
        return _Norm(module.weight.float(), module.variance_epsilon, dtype)
    if name in _ZERO_CENTRED_NORMS:
        return _Norm(1 + module.weight.float(), module.eps, dtype)
    if name == "ParamWrapper" and type(module.get_base_layer()).__name__ in _EXPERTS:
        return _Experts(module)
    if hasattr(module, "base_layer"):
        return _lean_adapted(module, dtype)
    if isinstance(module, nn.Linear) and module.weight.dtype == torch.float32 != dtype:
        return _Linear(module, dtype)
    if dtype == torch.float32 and cpu_linear.suits(module):
        return cpu_linear.cpu_twin(module)
    if not module._modules:
        return module
    children = _lean_children(module, dtype)
    twin = object.__new__(type(module))  # not copy.copy, which FSDP's classes do not allow
    # Plain attributes are found before a module's own table of children, which takes only modules.
    modules = {key: child for key, child in children.items() if isinstance(child, nn.Module)}
    vars(twin).update(vars(module), **children, _modules=module._modules | modules)
    return twin


def _is_hooked(module: Any) -> bool:
    """Return whether a module is a leaf with hooks, which a twin would not call."""
    return not module._modules and bool(module._forward_hooks or module._forward_pre_hooks)


def _lean_children(module: Any, dtype: torch.dtype) -> dict[str, Any]:
    twins = {}
    plain = {}
    for name, child in module._modules.items():
        twins[name] = _DeltaNet(child, dtype) if name == "linear_attn" else lean(child, dtype)
        if isinstance(child, nn.Linear) and not _is_hooked(child):
            plain[name] = child
    if dtype == torch.float32:
        twins |= cpu_linear.joined_twins(plain)
    return twins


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


class _Norm:
    """RMS norm, in float32: x / sqrt(mean(x^2) + eps) is sqrt(n) x / hypot(|x|, sqrt(n eps))."""

    def __init__(self, scale: Tensor, eps: float, dtype: torch.dtype) -> None:
        size = len(scale)
        self.scale = scale.detach() * size**0.5
        self.floor = scale.new_full((1,), (size * eps) ** 0.5)
        self.dtype = dtype

    def __call__(self, inputs: Tensor) -> Tensor:
        unit = _unit(inputs, self.floor)
        if self.dtype == torch.float32:
            return unit.mul_(self.scale)
        outputs = torch.empty_like(inputs, dtype=self.dtype)  # the product rounds, with no cast
        return torch.mul(unit, self.scale, out=outputs)


class _DeltaNet:
    """Qwen3.5's linear attention, for one token a row. `scoring/delta_rule.py` has the rule."""

    def __init__(self, net: Any, dtype: torch.dtype) -> None:
        self.layer = net.layer_idx
        self.key_heads = net.num_k_heads
        self.heads = net.num_v_heads
        self.key_size = net.head_k_dim
        twins = _lean_children(net, dtype)
        self.to_qkv = twins["in_proj_qkv"]
        self.to_gate = twins["in_proj_z"]
        self.to_decay = twins["in_proj_a"]
        self.to_beta = twins["in_proj_b"]
        self.to_output = twins["out_proj"]
        self.taps = net.conv1d.weight.detach()[:, 0].T.float().contiguous()
        self.rate = -net.A_log.detach().float().exp()
        self.decay_bias = net.dt_bias.detach().float()
        self.unit_floor = self.rate.new_full((1,), _UNIT_EPS**0.5)
        # The rule divides its output by the root of the key size, which to a norm is a larger eps.
        eps = net.norm.variance_epsilon * self.key_size
        self.norm = _Norm(net.norm.weight.float(), eps, torch.float32)

    def __call__(self, hidden_states: Tensor, *, mixer: Recurrent, **_: Any) -> Tensor:
        hidden = hidden_states[0]
        rows = len(hidden)
        tails, states = mixer.recurrent(self.layer)
        window = torch.cat([tails, self.to_qkv(hidden)[:, None]], dim=1)
        tails.copy_(window[:, 1:])
        mixed = functional.silu((window * self.taps).sum(1))
        split = 2 * self.key_heads * self.key_size
        pairs = _unit(mixed[:, :split].view(rows, 2, self.key_heads, -1), self.unit_floor)
        pairs = pairs.transpose(0, 1).repeat_interleave(self.heads // self.key_heads, dim=2)
        decay = functional.softplus(self.to_decay(hidden) + self.decay_bias).mul_(self.rate).exp_()
        beta = self.to_beta(hidden).sigmoid()

        # From here on, each head of each row is one of a batch. Autocast leaves products alone
        # that are in place, so the state stays in float32.
        batch = rows * self.heads
        query, key = pairs.view(2, batch, 1, -1).unbind()
        value = mixed[:, split:].reshape(batch, 1, -1)
        states = states.view(batch, self.key_size, -1).mul_(decay.view(batch, 1, 1))
        correction = value.baddbmm_(key, states, alpha=-1).mul_(beta.view(batch, 1, 1))
        states.addcmul_(key.mT, correction)
        output = correction.baddbmm_(query, states, beta=0)
        gated = functional.silu(self.to_gate(hidden)).mul_(self.norm(output).view(rows, -1))
        return self.to_output(gated)[None]


def _unit(vectors: Tensor, floor: Tensor) -> Tensor:
    """Return x / sqrt(|x|^2 + floor^2), in float32."""
    lengths = torch.linalg.vector_norm(vectors, dim=-1, keepdim=True, dtype=torch.float32)
    return vectors / lengths.hypot_(floor)
