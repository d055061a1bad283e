"""Lets a `Mixer` take over the only parts of a transformers decoder in which tokens meet.

Everything else in a layer works token by token, so it runs unchanged on a packed tree. A layer
stays a pure function of its input, which is what keeps activation checkpointing exact. Without a
mixer the decoder behaves as it always did.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask
from transformers.models.qwen3_5.modeling_qwen3_5 import Qwen3_5GatedDeltaNet
from transformers.models.qwen3_5_moe.modeling_qwen3_5_moe import Qwen3_5MoeGatedDeltaNet

from reframe_agents.models.plain_attention import plain_attention, suits

_NAME = "reframe_sdpa"


class Mixer(Protocol):
    """Knows which tokens come before which. All tensors have the packed tokens first."""

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        """Softmax attention over [tokens, heads, size]."""

    def convolve(self, layer: int, inputs: Tensor, weight: Tensor) -> Tensor:
        """A causal convolution of [tokens, channels] with [channels, width]."""

    def recur(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, log_decay: Tensor, beta: Tensor
    ) -> Tensor:
        """The gated delta rule over [tokens, heads, size], with gates of [tokens, heads]."""


@dataclass(frozen=True)
class Narrowing:
    """The tokens whose outputs are wanted from the last layer. The others give only their keys.

    Attributes:
        places: [wanted] among the packed tokens.
        attention: Takes the wanted tokens' queries, every key and value, and the scale.
        keys_of: Takes a layer's number and its own keys and values, and returns all that it sees.
    """

    places: Tensor
    attention: Callable[[Tensor, Tensor, Tensor, float], Tensor]
    keys_of: Callable[[int, Tensor, Tensor], tuple[Tensor, Tensor]]


def install_hooks(decoder: Any) -> None:
    """Let a decoder's layers take a `mixer`, and its last layer a `narrowing`."""
    route_attention(decoder)
    for module in decoder.modules():
        if isinstance(module, (Qwen3_5GatedDeltaNet, Qwen3_5MoeGatedDeltaNet)):
            _extend(module, _MixedDeltaNet)
    if hasattr(decoder, "layers"):  # or a user's adapter does not suit it, as `check_model` says
        _extend(decoder.layers[-1], _LastLayer)


def route_attention(network: Any) -> None:
    """Route the attention of a decoder, or of a tower, through this module."""
    AttentionInterface.register(_NAME, _attention)
    AttentionMaskInterface.register(_NAME, sdpa_mask)
    for module in network.modules():
        # A layer that a PEFT adapter holds whole has its own copy of the configuration.
        if type(getattr(module, "config", None)) is type(network.config):
            module.config._attn_implementation = _NAME


def _extend(module: nn.Module, mixin: type) -> None:
    if not isinstance(module, mixin):
        stock: type = type(module)
        module.__class__ = _subclass(mixin, stock)


@cache
def _subclass(mixin: type, stock: type) -> type[nn.Module]:
    return type(stock.__name__, (mixin, stock), {})  # transformers finds layers by this name


def _attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    mixer: Mixer | None = None,
    **kwargs: Any,
) -> tuple[Tensor, None]:
    if mixer is None:
        sees_all = attention_mask is None and not module.is_causal  # as in a tower
        if sees_all and suits(query, key, value):
            return plain_attention(query, key, value, None, kwargs["scaling"]).transpose(1, 2), None
        return sdpa_attention_forward(module, query, key, value, attention_mask, **kwargs)
    query, key, value = (x[0].transpose(0, 1).to(value.dtype) for x in (query, key, value))
    return mixer.attend(module.layer_idx, query, key, value, kwargs["scaling"])[None], None


class _KeysFound(Exception):
    """Ends a layer's forward pass at its attention, and holds its number, keys and values."""


class _FindKeys:
    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        raise _KeysFound(layer, key, value)


@dataclass(frozen=True)
class _AttendTo:
    narrowing: Narrowing
    keys: Tensor
    values: Tensor

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        return self.narrowing.attention(query, self.keys, self.values, scale)


class _LastLayer(nn.Module):
    """Runs the stock layer on every token as far as its keys, and then whole on the wanted ones.

    That needs no knowledge of a family's norms, gates or experts. Both runs lie in one call of
    the module, so FSDP gathers its weights once.
    """

    def forward(self, hidden: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        stock = super().forward
        narrowing: Narrowing | None = kwargs.pop("narrowing", None)
        if narrowing is None:
            return stock(hidden, *args, **kwargs)
        places = narrowing.places
        if hasattr(self, "linear_attn"):  # a recurrence must run through every token
            return stock(hidden, **kwargs).index_select(1, places)
        try:
            stock(hidden, **kwargs | {"mixer": _FindKeys()})
        except _KeysFound as found:
            mixer = _AttendTo(narrowing, *narrowing.keys_of(*found.args))
        rotation = tuple(part.index_select(-2, places) for part in kwargs["position_embeddings"])
        narrowed = kwargs | {"mixer": mixer, "position_embeddings": rotation}
        return stock(hidden.index_select(1, places), **narrowed)


class _MixedDeltaNet(nn.Module):
    def forward(
        self: Any, hidden_states: Tensor, *args: Any, mixer: Mixer | None = None, **kwargs: Any
    ) -> Tensor:
        if mixer is None:
            return super().forward(hidden_states, *args, **kwargs)
        hidden = hidden_states[0]
        key_shape = (self.num_k_heads, self.head_k_dim)
        mixed = functional.silu(
            mixer.convolve(self.layer_idx, self.in_proj_qkv(hidden), self.conv1d.weight[:, 0])
        )
        query, key, value = mixed.split([self.key_dim, self.key_dim, self.value_dim], dim=-1)
        log_decay = -self.A_log.float().exp() * functional.softplus(
            self.in_proj_a(hidden).float() + self.dt_bias
        )
        output = mixer.recur(
            self.layer_idx,
            query.unflatten(-1, key_shape),
            key.unflatten(-1, key_shape),
            value.unflatten(-1, (self.num_v_heads, self.head_v_dim)),
            log_decay,
            torch.sigmoid(self.in_proj_b(hidden)),
        )
        gated = self.norm(
            output.reshape(-1, self.head_v_dim), self.in_proj_z(hidden).view(-1, self.head_v_dim)
        )
        return self.out_proj(gated.view(1, len(hidden), -1))
