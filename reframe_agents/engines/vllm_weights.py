"""A model's weights as a checkpoint would name them, for an engine that keeps its own copy."""

from collections.abc import Iterator

import torch
from torch import Tensor

from reframe_agents.models.model import Model


def merged_weights(model: Model, dtype: torch.dtype) -> Iterator[tuple[str, Tensor]]:
    """Yield every weight in turn, with the model's LoRA adapter added to a copy. The network is never changed.

    Merging in place and undoing it would move the base by a rounding error at every step.
    """
    network = model.network
    for name, weight in network.named_parameters():
        if ".lora_" in name:
            continue
        value = weight.detach()
        if name.endswith(".base_layer.weight"):
            layer = network.get_submodule(name.removesuffix(".base_layer.weight"))
            if model.lora in layer.lora_A:
                with torch.no_grad():
                    value = value.float() + layer.get_delta_weight(model.lora)
        # vLLM keeps some vectors in float32, such as Qwen3.5's decay rates, so those are left for it to round.
        yield name.replace(".base_layer.", "."), value.to(dtype) if value.ndim > 1 else value
