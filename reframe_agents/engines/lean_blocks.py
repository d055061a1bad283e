"""Twins of a decoder's blocks, for one token a row. Each is called as its module is.

`parts` are the twins of a module's children, by name. Hidden states are [1, rows, hidden].
"""

from collections.abc import Mapping
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn import functional

from reframe_agents.engines.cpu_linear import together

_UNIT_EPS = 1e-6  # under the root, where the delta rule makes unit vectors

Parts = Mapping[str, Any]


class StepMixer(Protocol):
    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        """Softmax attention over [rows, heads, size]."""

    def window(self, layer: int, inputs: Tensor) -> Tensor:
        """Take in [rows, channels], and return each row's last inputs [rows, width, channels]."""

    def states(self, layer: int) -> Tensor:
        """Return a layer's states [rows, heads, key, value], which the caller updates in place."""


class Layer:
    """Attention of either kind and then a feed-forward block, each after a norm."""

    def __init__(self, layer: Any, parts: Parts) -> None:
        self.first_norm = parts["input_layernorm"]
        self.linear_attn: Any = parts.get("linear_attn")
        self.self_attn: Any = parts.get("self_attn")
        self.second_norm = parts["post_attention_layernorm"]
        self.mlp = parts["mlp"]

    def __call__(self, hidden: Tensor, **arguments: Any) -> Tensor:
        normed = self.first_norm(hidden)
        if self.self_attn:
            hidden = hidden + self.self_attn(hidden_states=normed, **arguments)[0]
        else:
            hidden = hidden + self.linear_attn(hidden_states=normed, **arguments)
        return hidden + self.mlp(self.second_norm(hidden))


class FeedForward:
    def __init__(self, mlp: Any, parts: Parts) -> None:
        self.project = together([parts["gate_proj"], parts["up_proj"]])
        self.activate = parts["act_fn"]
        self.to_output = parts["down_proj"]

    def __call__(self, hidden: Tensor) -> Tensor:
        gate, value = self.project(hidden)
        return self.to_output(self.activate(gate) * value)


class Rotary:
    """The cosines and sines of a text token, whose position is the same on every axis."""

    def __init__(self, rotary: Any) -> None:
        self.frequencies = rotary.inv_freq.float().repeat(2)

    def __call__(self, hidden: Tensor, axes: Tensor) -> tuple[Tensor, Tensor]:
        angles = axes[0].view(1, -1, 1) * self.frequencies
        return angles.cos().to(hidden.dtype), angles.sin().to(hidden.dtype)


class Attention:
    """Softmax attention. Some families norm its queries and keys, and some gate its output."""

    def __init__(self, attention: Any, parts: Parts) -> None:
        self.layer = attention.layer_idx
        self.scale = attention.scaling
        self.heads = attention.config.num_attention_heads
        self.key_heads = attention.config.num_key_value_heads
        self.is_gated = attention.q_proj.out_features == 2 * self.heads * attention.head_dim
        self.project = together([parts["q_proj"], parts["k_proj"], parts["v_proj"]])
        self.query_norm = parts.get("q_norm")
        self.key_norm = parts.get("k_norm")
        self.to_output = parts["o_proj"]

    def __call__(
        self,
        hidden_states: Tensor,
        *,
        position_embeddings: tuple[Tensor, Tensor],
        mixer: StepMixer,
        **_: Any,
    ) -> tuple[Tensor, None]:
        rows = hidden_states.shape[1]
        query, key, value = self.project(hidden_states)
        query = query.view(rows, self.heads, -1)
        key = key.view(rows, self.key_heads, -1)
        value = value.view(rows, self.key_heads, -1)
        if self.is_gated:
            query, gate = query.chunk(2, dim=-1)
        if self.query_norm and self.key_norm:
            query = self.query_norm(query)
            key = self.key_norm(key)
        both = torch.cat([query, key], dim=1).to(value.dtype)
        _rotate(both, *position_embeddings)
        query, key = both.split_with_sizes([self.heads, self.key_heads], dim=1)
        output = mixer.attend(self.layer, query, key, value, self.scale)
        if self.is_gated:
            output = output * gate.sigmoid()
        return self.to_output(output.reshape(1, rows, -1)), None


class DeltaNet:
    """Qwen3.5's linear attention. `scoring/delta_rule.py` has the rule."""

    def __init__(self, net: Any, parts: Parts) -> None:
        self.layer = net.layer_idx
        self.key_heads = net.num_k_heads
        self.heads = net.num_v_heads
        self.key_size = net.head_k_dim
        self.sizes = [2 * net.key_dim, net.value_dim]
        self.project = together([parts[f"in_proj_{name}"] for name in ("qkv", "z", "a", "b")])
        self.to_output = parts["out_proj"]
        self.taps = net.conv1d.weight.detach()[:, 0].T.float().contiguous()
        self.rate = -net.A_log.detach().float().exp()
        self.decay_bias = net.dt_bias.detach().float()
        self.unit_floor = self.rate.new_full((1,), _UNIT_EPS**0.5)
        # The rule divides its output by the root of the key size, which to a norm is a larger eps.
        eps = net.norm.variance_epsilon * self.key_size
        self.norm = Norm(net.norm.weight.float(), eps, torch.float32)

    def __call__(self, hidden_states: Tensor, *, mixer: StepMixer, **_: Any) -> Tensor:
        rows = hidden_states.shape[1]
        inputs, gate, decay, beta = self.project(hidden_states)
        window = mixer.window(self.layer, inputs[0])
        mixed = functional.silu((window * self.taps).sum(1), inplace=True)
        pairs, value = mixed.split_with_sizes(self.sizes, dim=1)
        pairs = _unit(pairs.view(rows, 2, self.key_heads, 1, -1), self.unit_floor)
        # Each key head's query and key, once for every value head that shares them.
        pairs = torch.cat([pairs.transpose(0, 1)] * (self.heads // self.key_heads), dim=3)
        decay = functional.softplus(decay + self.decay_bias).mul_(self.rate).exp_()

        # From here on, each head of each row is one of a batch. Autocast leaves products alone
        # that are in place, so the state stays in float32.
        batch = rows * self.heads
        query, key = pairs.view(2, batch, 1, -1).unbind()
        states = mixer.states(self.layer).view(batch, self.key_size, -1)
        states.mul_(decay.view(batch, 1, 1))
        correction = value.reshape(batch, 1, -1).baddbmm_(key, states, alpha=-1)
        correction.mul_(beta.sigmoid().view(batch, 1, 1))
        states.addcmul_(key.mT, correction)
        output = correction.baddbmm_(query, states, beta=0)
        return self.to_output(functional.silu(gate).mul_(self.norm(output).view(rows, -1)))


class Norm:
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


def _rotate(heads: Tensor, cos: Tensor, sin: Tensor) -> None:
    """Turn in place as many coordinates of [rows, heads, size] as there are angles [1, rows, n]."""
    turned = heads[..., : cos.shape[-1]]
    first, second = turned.chunk(2, dim=-1)
    across = torch.cat([-second, first], dim=-1)
    turned.mul_(cos.transpose(0, 1)).addcmul_(across, sin.transpose(0, 1))


def _unit(vectors: Tensor, floor: Tensor) -> Tensor:
    """Return x / sqrt(|x|^2 + floor^2), in float32."""
    lengths = torch.linalg.vector_norm(vectors, dim=-1, keepdim=True, dtype=torch.float32)
    return vectors / lengths.hypot_(floor)
