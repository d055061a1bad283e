"""The named objectives, and the pure functions that they choose between.

Every tensor is [tokens]. `PRESETS` holds an objective's three choices: how the advantage is scaled,
what each token weighs, and the surrogate with its bounds.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from reframe_algos.algorithms.base import Tokens

Objective = Literal["ppo", "dapo", "dr-grpo", "gspo", "cispo"]
Reduction = Literal["turn-sum", "episode-sum", "episode-mean", "token-mean"]
Surrogate = Literal["token-ratio", "episode-ratio", "clipped-weight"]

_PPO = {
    "scale_advantages": True,
    "reduction": "turn-sum",
    "surrogate": "token-ratio",
    "clip": 0.2,
    "clip_high": None,
}
PRESETS: Mapping[str, Mapping[str, Any]] = {
    "ppo": _PPO,
    # arXiv 2503.14476
    "dapo": _PPO | {"reduction": "token-mean", "clip_high": 0.28},
    # arXiv 2503.20783
    "dr-grpo": _PPO | {"scale_advantages": False, "reduction": "episode-sum"},
    # arXiv 2507.18071
    "gspo": _PPO
    | {"reduction": "episode-mean", "surrogate": "episode-ratio", "clip": 3e-4, "clip_high": 4e-4},
    # arXiv 2506.13585, with a weight from 0 to 5 as in TRL
    "cispo": _PPO
    | {"reduction": "token-mean", "surrogate": "clipped-weight", "clip": 1.0, "clip_high": 4.0},
}

_MAX_LOG_RATIO = 20.0
_MAX_KL = 10.0


def token_weights(
    reduction: Reduction, lengths: Sequence[Sequence[int]], token_divisor: int
) -> list[float]:
    """Return what one token of each episode weighs in the batch's loss.

    Args:
        lengths: For each episode, the number of tokens in each turn that is trained on.
    """
    num_episodes = len(lengths)
    num_tokens = sum(map(sum, lengths))

    def divisor(turns: Sequence[int]) -> int:
        return {
            "turn-sum": num_episodes * len(turns) * token_divisor,
            "episode-sum": num_episodes * token_divisor,
            "episode-mean": num_episodes * sum(turns),
            "token-mean": num_tokens,
        }[reduction]

    return [1 / divisor(turns) if turns else 0.0 for turns in lengths]


def policy_loss(
    surrogate: Surrogate, tokens: Tokens, advantages: Tensor, *, low: float, high: float
) -> tuple[Tensor, Tensor]:
    """Return each token's loss, and whether a bound on the ratio changed its gradient.

    Args:
        low: How far below 1 the ratio is bounded. `high` is how far above.
    """
    logprobs = tokens.logprobs
    log_ratio = logprobs - tokens.old_logprobs
    if surrogate == "episode-ratio":
        # The episode's value, with this token's gradient. Over an episode these add up to the
        # gradient of its own ratio, so its turns need not share a micro-batch.
        assert tokens.sequence_log_ratios is not None
        log_ratio = tokens.sequence_log_ratios + (logprobs - logprobs.detach())
    ratio = log_ratio.exp()
    bounded = ratio.clamp(1 - low, 1 + high)
    if surrogate == "clipped-weight":
        return -bounded.detach() * advantages * logprobs, (bounded != ratio) & (advantages != 0)
    gain = ratio * advantages
    bounded_gain = bounded * advantages
    return -torch.minimum(gain, bounded_gain), bounded_gain < gain


def kl_estimate(logprobs: Tensor, reference_logprobs: Tensor) -> Tensor:
    """The non-negative estimate of the divergence from the reference, known as k3."""
    log_ratio = (reference_logprobs - logprobs).clamp(-_MAX_LOG_RATIO, _MAX_LOG_RATIO)
    return (log_ratio.exp() - log_ratio - 1).clamp_max(_MAX_KL)


def sampler_weights(tokens: Tokens, *, cap: float) -> Tensor:
    """Return importance weights, of at most `cap`, for a sampler that differs from the trainer.

    With the same weights the two differ only by rounding, and a turn's tokens share their geometric
    mean ratio. A stale batch came from another policy, so each token needs its own ratio.
    """
    log_ratio = tokens.old_logprobs - tokens.sampler_logprobs
    log_ratio = log_ratio.clamp(-_MAX_LOG_RATIO, _MAX_LOG_RATIO)
    if tokens.stale:
        return log_ratio.exp().clamp_max(cap)
    means = torch.zeros_like(log_ratio).scatter_reduce(
        0, tokens.turns, log_ratio, "mean", include_self=False
    )
    return means.exp().clamp_max(cap)[tokens.turns]
