"""Drawing tokens. Nothing is taken from a checkpoint's own generation defaults."""

import torch
from pydantic import BaseModel, Field
from torch import Tensor

CANDIDATES = 512  # a trained model's nucleus nearly always lies among this many tokens
# A float32 probability's first 17 bits are its bin: there are 256 for each power of two, up to 1.
_BIN_SHIFT = 15
_BINS = 2**15


class Sampling(BaseModel, frozen=True, extra="forbid"):
    """How replies are drawn.

    Attributes:
        temperature: What the logits are divided by. 0 always takes the likeliest token.
        top_p: Draw among the fewest of the likeliest tokens that together have this probability.
        stop: Strings that end a reply and stay in it, besides the dialect's own.
    """

    temperature: float = Field(1.0, ge=0, allow_inf_nan=False)
    top_p: float = Field(1.0, gt=0, le=1)
    stop: tuple[str, ...] = ()

    def draw(self, logprobs: Tensor, uniforms: Tensor) -> Tensor:
        """Return a token for each row of [rows, vocabulary], by that row's uniform number alone."""
        if self.temperature == 0:
            return logprobs.argmax(-1)
        probs = logprobs.exp()
        if self.top_p == 1:
            return _invert(probs, uniforms)
        # Sorting a whole vocabulary costs far more than the draw, so the likeliest are tried first.
        candidates = probs.topk(min(CANDIDATES, probs.shape[1]), sorted=False).indices
        candidates = candidates.sort().values  # so that ties fall as in the whole vocabulary
        likeliest = probs.gather(1, candidates)
        places, least = _draw_from_nucleus(likeliest, uniforms, self.top_p)
        tokens = candidates.gather(1, places[:, None])[:, 0]
        # A nucleus that reaches down to the last candidate may go on among the other tokens.
        if probs.shape[1] > CANDIDATES:
            for row in (least <= likeliest.amin(-1)).nonzero().flatten().tolist():
                tokens[row] = _draw_from_wide_nucleus(probs[row], uniforms[row], self.top_p)
        return tokens


def _draw_from_nucleus(probs: Tensor, uniforms: Tensor, top_p: float) -> tuple[Tensor, Tensor]:
    """Return each row's drawn column, and the least probability within its nucleus."""
    probs, order = probs.sort(dim=-1, descending=True, stable=True)
    within = probs.cumsum(-1) - probs < top_p
    drawn = _invert(probs * within, uniforms)
    least = probs.where(within, torch.inf).amin(-1)
    return order.gather(1, drawn[:, None])[:, 0], least


def _draw_from_wide_nucleus(probs: Tensor, uniform: Tensor, top_p: float) -> Tensor:
    """Return the token that sorting `probs` [vocabulary] would give, but sort only two bins of it.

    Positive floats are ordered as their bits are. So a histogram over the first bits tells in
    which bin the running sum, from the likeliest token down, reaches any given mass.
    """
    bins = (probs.view(torch.int32) >> _BIN_SHIFT).long()
    masses = probs.new_zeros(_BINS, dtype=torch.float64).scatter_add_(0, bins, probs.double())
    sums = masses.flip(0).cumsum(0)

    def reaching(mass: Tensor) -> tuple[Tensor, Tensor]:
        """Return the first token at which the running sum reaches `mass`, and the sum there."""
        place = torch.searchsorted(sums, mass.clamp(torch.finfo(mass.dtype).tiny, sums[-1].item()))
        own_bin = _BINS - 1 - place
        members = (bins == own_bin).nonzero().flatten()
        own, order = probs[members].sort(descending=True, stable=True)
        own_sums = sums[place] - masses[own_bin] + own.cumsum(0, dtype=torch.float64)
        within = torch.searchsorted(own_sums, mass).clamp_max(len(members) - 1)
        return members[order[within]], own_sums[within]

    _, nucleus = reaching(sums.new_tensor(top_p))
    return reaching(uniform * nucleus)[0]


def _invert(weights: Tensor, uniforms: Tensor) -> Tensor:
    """Return the column at which each row's running sum passes its uniform share of the whole."""
    cumulative = weights.cumsum(-1, dtype=torch.float64)
    drawn = torch.searchsorted(cumulative, uniforms[:, None] * cumulative[:, -1:], right=True)
    return drawn[:, 0].clamp_max(weights.shape[1] - 1)  # reached only by weights not finite
