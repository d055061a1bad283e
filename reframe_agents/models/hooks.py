"""Lets a `Mixer` take over the only parts of a transformers decoder in which tokens meet.

Everything else in a layer works token by token, so it runs unchanged on a packed tree. A layer
stays a pure function of its input, which is what keeps activation checkpointing exact. Without a
mixer the decoder behaves as it always did.
"""

from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn import functional
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask
from transformers.models.qwen3_5.modeling_qwen3_5 import Qwen3_5GatedDeltaNet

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


def install_hooks(network: Any) -> None:
    """Route the attention of a decoder, or of a tower, through this module."""
    AttentionInterface.register(_NAME, _attention)
    AttentionMaskInterface.register(_NAME, sdpa_mask)
    network.config._attn_implementation = _NAME
    for module in network.modules():
        if type(module) is Qwen3_5GatedDeltaNet:
            module.__class__ = _MixedDeltaNet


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


class _MixedDeltaNet(Qwen3_5GatedDeltaNet):  # type: ignore[misc]
    def forward(
        self, hidden_states: Tensor, *args: Any, mixer: Mixer | None = None, **kwargs: Any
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
