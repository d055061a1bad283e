"""Drawing tokens. Nothing is taken from a checkpoint's own generation defaults."""

import torch
from pydantic import BaseModel, Field
from torch import Tensor

CANDIDATES = 512  # a trained model's nucleus nearly always lies among this many tokens


class Sampling(BaseModel, frozen=True, extra="forbid"):
    """How replies are drawn. A temperature of 0 is greedy. `stop` adds to the dialect's strings."""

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
        wider = ~(least > likeliest.amin(-1))
        if wider.any():
            tokens[wider] = _draw_from_nucleus(probs[wider], uniforms[wider], self.top_p)[0]
        return tokens


def _draw_from_nucleus(probs: Tensor, uniforms: Tensor, top_p: float) -> tuple[Tensor, Tensor]:
    """Return each row's drawn column, and the least probability within its nucleus."""
    probs, order = probs.sort(dim=-1, descending=True, stable=True)
    within = probs.cumsum(-1) - probs < top_p
    drawn = _invert(probs * within, uniforms)
    least = probs.where(within, torch.inf).amin(-1)
    return order.gather(1, drawn[:, None])[:, 0], least


def _invert(weights: Tensor, uniforms: Tensor) -> Tensor:
    """Return the column at which each row's running sum passes its uniform share of the whole."""
    cumulative = weights.cumsum(-1, dtype=torch.float64)
    drawn = torch.searchsorted(cumulative, uniforms[:, None] * cumulative[:, -1:], right=True)
    return drawn[:, 0].clamp_max(weights.shape[1] - 1)  # reached only by weights not finite
