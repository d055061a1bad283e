"""The gated delta rule, Qwen3.5's linear attention.

Each head keeps a state S [key size, value size]. A token decays it, corrects what it holds for
the token's key by a share beta, and reads it with the query:

    S <- decay * S;  S <- S + beta * k (v - k S)^T;  output = q S
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from reframe_agents.runtime.progress import stderr
from reframe_env.plugins import how_to_install

_MAX_CHUNK = 64
# A decay past this is as good as zero, and exp and its products are slow near the float's limit.
_MIN_LOG = -60.0


def delta_rule(
    query: Tensor, key: Tensor, value: Tensor, log_decay: Tensor, beta: Tensor, state: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the outputs and the last state.

    The inputs are [rows, tokens, heads, size], and the gates [rows, tokens, heads]. Several
    neighbouring heads of `value` may share one of `query` and `key`.
    """
    kernel = fused_kernel() if query.is_cuda else None
    if kernel:
        values_per_key = value.shape[2] // key.shape[2]
        return kernel(
            query.repeat_interleave(values_per_key, dim=2),
            key.repeat_interleave(values_per_key, dim=2),
            value,
            g=log_decay,
            beta=beta,
            initial_state=state,
            output_final_state=True,
            use_qk_l2norm_in_kernel=True,
        )
    with torch.autocast(query.device.type, enabled=False):
        query = _unit(query, length=query.shape[-1] ** -0.5)
        key = _unit(key)
        output, state = _in_chunks(
            query, key, value.float(), log_decay[..., None], beta[..., None].float(), state
        )
    return output.to(value.dtype), state


def _unit(vectors: Tensor, length: float = 1.0) -> Tensor:
    vectors = vectors.float()
    return vectors * ((vectors.square().sum(-1, keepdim=True) + 1e-6).rsqrt() * length)


def _in_chunks(
    query: Tensor, key: Tensor, value: Tensor, log_decay: Tensor, beta: Tensor, state: Tensor
) -> tuple[Tensor, Tensor]:
    """Run the rule a chunk of tokens at a time.

    Within a chunk, each token's correction depends linearly on those before it, which one
    triangular solve undoes. Only the state passes from chunk to chunk. transformers' own version
    indexes chunks inside that loop, which makes its backward pass quadratic in the length.
    """
    rows, length, key_heads, key_size = key.shape
    count = -(-length // min(_MAX_CHUNK, max(16, key_size)))
    size = -(-length // count)
    # Each becomes [rows, key heads, the heads that share one, chunks, tokens of a chunk, ...].
    query, key, value, log_decay, beta = (
        functional.pad(x.transpose(1, 2), (0, 0, 0, count * size - length)).reshape(
            rows, key_heads, -1, count, size, x.shape[-1]
        )
        for x in (query, key, value, log_decay, beta)
    )
    total = log_decay.cumsum(-2)
    since_start = total.clamp_min(_MIN_LOG).exp()
    until_end = (total[..., -1:, :] - total).clamp_min(_MIN_LOG).exp()
    between = _Between.apply(total)
    identity = torch.eye(size, device=key.device)
    dependence = key @ key.mT * between * beta
    inverse = torch.linalg.solve_triangular(dependence, identity, upper=False, unitriangular=True)
    parts = (value, key * since_start, inverse * beta.mT, key * until_end, since_start[..., -1:, :])

    state = state.flatten(0, 1)
    states = []
    corrections = []
    for fresh, reading, mixing, writing, decay in zip(
        *(part.flatten(0, 2).unbind(1) for part in parts), strict=True
    ):
        states.append(state)
        corrections.append(torch.bmm(mixing, torch.baddbmm(fresh, reading, state, alpha=-1)))
        state = torch.baddbmm(state * decay, writing.mT, corrections[-1])
    from_earlier_chunks = torch.bmm(
        (query * since_start).flatten(0, 3), torch.stack(states, 1).flatten(0, 1)
    )
    output = from_earlier_chunks.baddbmm_(
        (query @ key.mT * between).flatten(0, 3), torch.stack(corrections, 1).flatten(0, 1)
    )
    output = output.view(rows, -1, count * size, output.shape[-1])
    return output.transpose(1, 2)[:, :length], state.unflatten(0, (rows, -1))


class _Between(torch.autograd.Function):
    """From running sums of log decays [..., tokens, 1], the decay from each token to each later.

    Autograd would keep three such squares where one is enough.
    """

    @staticmethod
    def forward(ctx: Any, total: Tensor) -> Tensor:
        between = (total - total.mT).clamp_(_MIN_LOG, 0).exp_().tril_()
        ctx.save_for_backward(between)
        return between

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        (between,) = ctx.saved_tensors
        of_logs = gradient * between
        return (of_logs.sum(-1) - of_logs.sum(-2))[..., None]


@cache
def fused_kernel() -> Callable[..., tuple[Tensor, Tensor]] | None:
    """Return flash-linear-attention's kernel for GPUs, or else say once why it cannot be used."""
    try:
        from fla.ops.gated_delta_rule import chunk_gated_delta_rule
        from fla.utils import IS_NVIDIA_HOPPER, TRITON_ABOVE_3_7_1
    except Exception as error:  # importing it runs Triton, which can fail in any way
        reason = f"flash-linear-attention cannot be imported ({error!s:.200})"
    else:
        if TRITON_ABOVE_3_7_1 or not IS_NVIDIA_HOPPER:
            return chunk_gated_delta_rule
        reason = "flash-linear-attention's backward pass needs Triton 3.7.1 on this GPU"
    stderr.print(
        f"Linear attention runs in plain torch, which is slower: {reason}. {how_to_install('cuda')}"
    )
    return None
