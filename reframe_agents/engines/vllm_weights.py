"""A model's weights as a checkpoint would name them, for an engine that keeps its own copy."""

import copy
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from reframe_agents.models.model import Model
from reframe_agents.models.pretrained import is_tied, load_shapes
from reframe_env import InputError


def merged_weights(model: Model, dtype: torch.dtype) -> Iterator[tuple[str, Tensor]]:
    """Yield every weight in turn, with the model's adapter merged into a copy of each layer.

    The network is never changed: merging in place and undoing it would move the base by a
    rounding error at every step.
    """
    network = model.network
    # A checkpoint has a tied weight once.
    skipped = network.get_output_embeddings() if is_tied(network) else None
    for name, weight in _weights(network, "", model.lora, skipped):
        value = weight.detach()
        if model.family.vllm_transposes_experts and ".experts." in name:
            value = value.mT
        # vLLM keeps some vectors in float32, such as Qwen3.5's decay rates, and rounds the rest.
        yield name, value.to(dtype) if value.ndim > 1 else value


@torch.no_grad()
def share_kept(model: Model, dtype: torch.dtype) -> float:
    """Return how much of an adapter's update survives being merged and rounded to `dtype`.

    That is the projection of the rounded update on the exact one, over all adapted weights.
    """
    from peft.tuners.tuners_utils import BaseTunerLayer

    assert model.lora is not None
    kept = 0.0
    whole = 0.0
    for name, layer in model.network.named_modules():
        if not isinstance(layer, BaseTunerLayer) or name.endswith(".base_layer"):
            continue
        merged = _merged(layer, model.lora)
        for key, before in layer.get_base_layer().named_parameters(recurse=False):
            after = merged.get_parameter(key)
            exact = after - before.float()
            rounded = after.to(dtype).float() - before.to(dtype).float()
            kept += (rounded * exact).sum().item()
            whole += exact.square().sum().item()
    return kept / whole if whole else 1.0


def check_fits_base(model: Model) -> None:
    """Refuse weights that have no place in the base's checkpoint, from which vLLM starts."""
    ours = model.network
    theirs = load_shapes(model.base)
    if ours.get_input_embeddings().weight.shape != theirs.get_input_embeddings().weight.shape:
        change = "another vocabulary than"
    elif is_tied(theirs) and not is_tied(ours):
        change = "a head of its own, which is tied to the embedding in"
    else:
        return
    raise InputError(
        f"{model.name} has {change} {model.base.name}. For vLLM, write it out with "
        "`reframe export`, and give that folder."
    )


def _weights(
    module: Any, prefix: str, lora: str | None, skipped: Any
) -> Iterator[tuple[str, Tensor]]:
    if lora is not None:
        module = _merged(module, lora)
    yield from module.named_parameters(prefix=prefix, recurse=False)
    for name, child in module.named_children():
        if child is not skipped:
            yield from _weights(child, f"{prefix}.{name}" if prefix else name, lora, skipped)


@torch.no_grad()
def _merged(module: Any, lora: str) -> Any:
    """Return the plain layer that one of PEFT's stands for, or any other module as it is.

    PEFT does the merging, since only it knows each kind: DoRA, for one, also rescales every row.
    """
    from peft.tuners.tuners_utils import BaseTunerLayer  # loaded already, if there is an adapter
    from peft.utils import AuxiliaryTrainingWrapper

    if isinstance(module, AuxiliaryTrainingWrapper):
        layer = copy.deepcopy(module)
        return layer.unload_and_optionally_merge_module(True, False, [lora])
    if not isinstance(module, BaseTunerLayer):
        return module
    layer = copy.deepcopy(module).float()
    layer.merge(adapter_names=[lora])
    return _merged(layer.base_layer, lora)  # PEFT nests one layer for each tensor of experts
