"""The optimiser and its schedule."""

import math
from collections.abc import Iterable
from typing import Annotated, Literal

import torch
from pydantic import BaseModel, Field

from reframe_env import InputError

Beta = Annotated[float, Field(ge=0, lt=1)]


class Optimizer(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """A recipe's `optimizer` keys.

    Attributes:
        name: `adamw`, or `muon` for a LoRA adapter on one worker. Muon moves an adapter as far in
            its faint directions as in its strong ones, in steps as large as AdamW's at one `lr`.
        lr: The learning rate at its peak.
        betas: AdamW's decay of its two moments. Muon takes the first as its momentum.
        eps: Added to AdamW's denominator.
        weight_decay: On matrices. Norms and biases have none.
        max_grad_norm: The gradient is scaled down to this norm.
        warmup: The share of the steps over which the learning rate rises.
        schedule: How it then falls, towards zero.
    """

    name: Literal["adamw", "muon"] = "adamw"
    lr: float = Field(1e-6, ge=0)
    betas: tuple[Beta, Beta] = (0.9, 0.95)
    eps: float = Field(1e-8, gt=0)
    weight_decay: float = Field(0.1, ge=0)
    max_grad_norm: float = Field(1.0, gt=0)
    warmup: float = Field(0.1, ge=0, le=1)
    schedule: Literal["cosine", "linear", "constant"] = "cosine"

    def build(self, parameters: Iterable[torch.nn.Parameter]) -> torch.optim.Optimizer:
        """Return the optimiser of these weights. Norms and biases are not decayed."""
        weights = list(parameters)
        if self.name == "muon":
            if any(weight.ndim != 2 for weight in weights):
                raise InputError(
                    "optimizer.name is muon, which trains matrices alone, but this adapter has "
                    "other weights too, as DoRA does. Set optimizer.name=adamw."
                )
            return torch.optim.Muon(
                weights,
                self.lr,
                weight_decay=self.weight_decay,
                momentum=self.betas[0],
                adjust_lr_fn="match_rms_adamw",
            )
        groups = [
            {
                "params": [weight for weight in weights if weight.ndim > 1],
                "weight_decay": self.weight_decay,
            },
            {"params": [weight for weight in weights if weight.ndim <= 1], "weight_decay": 0.0},
        ]
        return torch.optim.AdamW(
            [group for group in groups if group["params"]],
            self.lr,
            self.betas,
            self.eps,
            fused=True,
        )

    def lr_at(self, done: int, steps: int, since: int = 0) -> float:
        """Return the learning rate of the step after `done` others. It is never zero.

        Args:
            since: The step at which the optimiser lost its state, and must warm up again.
        """
        rate = self._scheduled(done, steps)
        rising = math.ceil(self.warmup * (steps - since))
        if since and done - since < rising:
            return rate * (done - since + 1) / rising
        return rate

    def _scheduled(self, done: int, steps: int) -> float:
        rising = math.ceil(self.warmup * steps)
        if done < rising:
            return self.lr * (done + 1) / rising
        share = (done - rising) / (steps - rising)
        factors = {
            "cosine": (1 + math.cos(math.pi * share)) / 2,
            "linear": 1 - share,
            "constant": 1,
        }
        return self.lr * factors[self.schedule]
