"""Per-token loss terms. Every argument and result is [tokens]."""

import torch
from torch import Tensor

_MAX_LOG_RATIO = 20.0
_MAX_KL = 10.0


def clipped_policy_loss(
    logprobs: Tensor, old_logprobs: Tensor, advantages: Tensor, *, clip: float
) -> Tensor:
    """PPO's surrogate, negated, with the ratio held within `clip` of 1."""
    ratio = (logprobs - old_logprobs).exp()
    return -torch.minimum(ratio * advantages, ratio.clamp(1 - clip, 1 + clip) * advantages)


def kl_estimate(logprobs: Tensor, reference_logprobs: Tensor) -> Tensor:
    """The non-negative estimate of the divergence from the reference, known as k3."""
    log_ratio = (reference_logprobs - logprobs).clamp(-_MAX_LOG_RATIO, _MAX_LOG_RATIO)
    return (log_ratio.exp() - log_ratio - 1).clamp_max(_MAX_KL)


def sampler_weights(
    old_logprobs: Tensor, sampler_logprobs: Tensor, turns: Tensor, *, cap: float
) -> Tensor:
    """Correct for a sampler that differs from the trainer, by each turn's geometric mean ratio."""
    log_ratio = (old_logprobs - sampler_logprobs).clamp(-_MAX_LOG_RATIO, _MAX_LOG_RATIO)
    means = torch.zeros_like(log_ratio).scatter_reduce(
        0, turns, log_ratio, "mean", include_self=False
    )
    return means.exp().clamp_max(cap)[turns]
