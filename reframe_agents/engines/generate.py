"""Decoding without a fast path: a sequence at a time, through transformers' own `generate`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import transformers
from torch import Tensor

from reframe_agents.models.model import Model
from reframe_agents.models.segments import Segment


def generate(
    model: Model,
    context: Sequence[Segment],
    max_tokens: int,
    choose: Callable[[Tensor], tuple[int, bool]],
) -> None:
    """Decode a reply, whose every token `choose` picks.

    It is handed the head's output [1, vocabulary], and returns the token and whether it is the
    last.

    `generate` knows each family's positions and cache, and is used for those alone.
    """
    finished = False

    def force(_ids: Tensor, logits: Tensor) -> Tensor:
        nonlocal finished
        token, finished = choose(logits)
        forced = torch.full_like(logits, -torch.inf)
        forced[:, token] = 0
        return forced

    def stop(ids: Tensor, *_: Any, **__: Any) -> Tensor:
        return torch.full((1,), finished, device=ids.device)

    network = model.network
    own_defaults = model.network.generation_config
    network.generation_config = transformers.GenerationConfig(
        max_new_tokens=max_tokens, do_sample=False, use_cache=True
    )
    try:
        network.generate(
            **model.inputs(context), logits_processor=[force], stopping_criteria=[stop]
        )
    finally:
        network.generation_config = own_defaults
