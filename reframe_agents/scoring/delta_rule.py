"""The gated delta rule, Qwen3.5's linear attention.

Each head keeps a state S [key size, value size]. A token decays it, corrects what it holds for
the token's key by a share beta, and reads it with the query:

    S <- decay * S;  S <- S + beta * k (v - k S)^T;  output = q S
"""

from collections.abc import Callable
from functools import cache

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

    The inputs are [rows, tokens, heads, size], and the gates [rows, tokens, heads].
    """
    kernel = fused_kernel() if query.is_cuda else None
    if kernel:
        return kernel(
            query,
            key,
            value,
            g=log_decay,
            beta=beta,
            initial_state=state,
            output_final_state=True,
            use_qk_l2norm_in_kernel=True,
        )
    with torch.autocast(query.device.type, enabled=False):
        query = _unit(query) * query.shape[-1] ** -0.5
        key = _unit(key)
        output, state = _in_chunks(
            query, key, value.float(), log_decay[..., None], beta[..., None].float(), state
        )
    return output.to(value.dtype), state


def delta_step(
    query: Tensor, key: Tensor, value: Tensor, log_decay: Tensor, beta: Tensor, state: Tensor
) -> Tensor:
    """Return the output of one token a row, [rows, heads, size], and update `state` in place."""
    with torch.autocast(query.device.type, enabled=False):
        query = _unit(query)[:, :, None]
        key = _unit(key)[:, :, None]
        state.mul_(log_decay.exp()[..., None, None])
        state.addcmul_(key.mT, (value[:, :, None] - key @ state) * beta[..., None, None])
        return ((query @ state)[:, :, 0] * key.shape[-1] ** -0.5).to(value.dtype)


def _unit(vectors: Tensor) -> Tensor:
    vectors = vectors.float()
    return vectors * (vectors.square().sum(-1, keepdim=True) + 1e-6).rsqrt()


def _in_chunks(
    query: Tensor, key: Tensor, value: Tensor, log_decay: Tensor, beta: Tensor, state: Tensor
) -> tuple[Tensor, Tensor]:
    """Run the rule a chunk of tokens at a time.

    Within a chunk, each token's correction depends linearly on those before it, which one
    triangular solve undoes. Only the state passes from chunk to chunk. transformers' own version
    indexes chunks inside that loop, which makes its backward pass quadratic in the length.
    """
    length = query.shape[1]
    count = -(-length // min(_MAX_CHUNK, max(16, key.shape[-1])))
    size = -(-length // count)
    query, key, value, log_decay, beta = (  # [chunks, rows, heads, size of a chunk, ...]
        functional.pad(x, (0, 0, 0, 0, 0, count * size - length))
        .unflatten(1, (count, size))
        .permute(1, 0, 3, 2, 4)
        .contiguous()
        for x in (query, key, value, log_decay, beta)
    )
    total = log_decay.cumsum(-2)
    between = (total - total.mT).clamp(_MIN_LOG, 0).exp().tril()
    since_start = total.clamp_min(_MIN_LOG).exp()
    until_end = (total[..., -1:, :] - total).clamp_min(_MIN_LOG).exp()
    identity = torch.eye(size, device=key.device)
    dependence = key @ key.mT * between * beta
    inverse = torch.linalg.solve_triangular(dependence, identity, upper=False, unitriangular=True)
    mixing = inverse * beta.mT
    chunks = zip(
        mixing @ value,
        (mixing * since_start.mT) @ key,
        key * until_end,
        since_start[..., -1:, :],
        strict=True,
    )

    states = []
    corrections = []
    for fresh, recalled, written, decay in chunks:
        states.append(state)
        corrections.append(fresh - recalled @ state)
        state = state * decay + written.mT @ corrections[-1]
    from_earlier_chunks = (query @ torch.stack(states)) * since_start
    from_own_chunk = (query @ key.mT * between) @ torch.stack(corrections)
    output = from_earlier_chunks + from_own_chunk
    return output.permute(1, 0, 3, 2, 4).flatten(1, 2)[:, :length], state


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
