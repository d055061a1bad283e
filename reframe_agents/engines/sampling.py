"""Drawing tokens. Nothing is taken from a checkpoint's own generation defaults."""

import torch
from pydantic import BaseModel, Field
from torch import Tensor


class Sampling(BaseModel, frozen=True, extra="forbid"):
    """How replies are drawn. A temperature of 0 is greedy. `stop` adds to the dialect's own stop strings."""

    temperature: float = Field(1.0, ge=0, allow_inf_nan=False)
    top_p: float = Field(1.0, gt=0, le=1)
    stop: tuple[str, ...] = ()

    def draw(self, logprobs: Tensor, uniforms: Tensor) -> Tensor:
        """Return a token for each row of [rows, vocabulary], using that row's own uniform number and nothing else."""
        if self.temperature == 0:
            return logprobs.argmax(-1)
        probs = logprobs.exp()
        order = None
        if self.top_p < 1:
            probs, order = probs.sort(dim=-1, descending=True, stable=True)
            probs = probs * (probs.cumsum(-1) - probs < self.top_p)
        cumulative = probs.cumsum(-1, dtype=torch.float64)
        drawn = torch.searchsorted(cumulative, uniforms[:, None] * cumulative[:, -1:], right=True)
        drawn = drawn.clamp_max(probs.shape[1] - 1)  # reached only by weights that are not finite
        return (drawn if order is None else order.gather(-1, drawn))[:, 0]
