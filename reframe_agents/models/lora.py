"""PEFT adapters: starting one, loading one whole, and merging one.

`peft` is imported where it is used, since that takes seconds and only adapters need it.
"""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel, Field, PositiveInt
from safetensors import safe_open

from reframe_agents.models.adapter import Adapter
from reframe_agents.models.location import ADAPTER_CONFIG, Location
from reframe_agents.models.pretrained import adopt_generation_config, record_tying
from reframe_env import InputError

OWN_LORA = "default"
_WEIGHTS = "adapter_model.safetensors"
# These act on the input or choose among adapters, which only PEFT's own forward pass does.
_NOT_WEIGHTS = {"ADAPTION_PROMPT", "POLY", "XLORA"}
_REFUSED_KEYS = {
    "num_virtual_tokens": "learns a prompt",
    "alora_invocation_tokens": "is switched on by certain tokens",
    "megatron_config": "names a module to import",
}
# Any other way to start, such as PiSSA's, takes a part of the base's weights away.
_PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal")


class Lora(BaseModel, frozen=True, extra="forbid"):
    """Low-rank adapters on the language model's linear layers and experts.

    Attributes:
        rank: Of each adapter.
        alpha: The adapter's output is scaled by `alpha / rank`. By default, twice the rank.
    """

    rank: PositiveInt = 16
    alpha: float | None = Field(None, gt=0)


def start_lora(adapter: Adapter, lora: Lora, train_vision: bool) -> Any:
    """Put a new adapter on a network, and return PEFT's wrapper."""
    import peft

    roots = (adapter.decoder, *adapter.tower) if train_vision else (adapter.decoder,)
    modules = {module for root in roots for module in root.modules()}
    layers = []
    experts = []
    for name, module in adapter.network.named_modules():
        if module in modules and isinstance(module, torch.nn.Linear):
            layers.append(name)
        elif module in modules and name.endswith(".experts"):
            # A layer's routed experts are stacked in bare tensors, which no linear layer holds.
            own = module.named_parameters(prefix=name, recurse=False)
            experts += [key for key, weight in own if weight.ndim == 3]
    config = peft.LoraConfig(
        r=lora.rank,
        lora_alpha=lora.alpha or 2 * lora.rank,
        target_modules=_pattern(layers),
        target_parameters=experts or None,
    )
    return peft.get_peft_model(adapter.network, config)


def continue_lora(adapter: Adapter, saved: Location, lora: Lora, train_vision: bool) -> Any:
    """Put a saved adapter on a network to be trained further, and return PEFT's wrapper."""
    if not leaves_base_alone(saved):
        raise InputError(
            f"The adapter {saved.name} is more than LoRA's own matrices, so training cannot "
            "continue it. Set lora=null, or merge it with `reframe export` and train on that."
        )
    wrapped = load_adapter(adapter.network, saved, trainable=True)
    config = wrapped.peft_config[OWN_LORA]
    if config.r != lora.rank or lora.alpha not in (None, config.lora_alpha):
        raise InputError(
            f"{saved.name} is an adapter of rank {config.r} and alpha {config.lora_alpha}, which "
            "training continues. Give lora those values, or set lora=null to merge it and train "
            "every weight."
        )
    tower = torch.nn.ModuleList(adapter.tower)
    if not train_vision:
        tower.requires_grad_(False)
    elif not any(weight.requires_grad for weight in tower.parameters()):
        raise InputError(
            f"The adapter {saved.name} leaves the tower alone. "
            "Set train_vision=false, or lora=null."
        )
    return wrapped


def load_adapter(network: Any, saved: Location, *, trainable: bool = False) -> Any:
    """Put a saved adapter on its base, with every weight of it in use. Return PEFT's wrapper."""
    import peft

    folder = _checked_folder(saved)
    shapes = _shapes(saved)
    _fit_vocabulary(network, saved, shapes)
    head = network.get_output_embeddings()
    embedding = network.get_input_embeddings()
    ends = [_leaf_name(network, module) for module in (head, embedding)]
    try:
        wrapped = peft.PeftModel.from_pretrained(
            network, folder, is_trainable=trainable, strict_adapter_check="error"
        )
    except RuntimeError as error:
        raise _misfit(saved, error) from None
    changes_an_end = any(f".{end}." in key for end in ends for key in shapes)
    if changes_an_end and head.weight is embedding.weight:
        # A merge into a tied weight would change the head and the embedding alike.
        head.weight = torch.nn.Parameter(head.weight.detach().clone(), requires_grad=False)
        record_tying(network)
    adopt_generation_config(network, saved)
    return wrapped


def add_adapter(wrapped: Any, saved: Location, name: str) -> None:
    """Load a further adapter into PEFT's wrapper, switched off."""
    try:
        wrapped.load_adapter(_checked_folder(saved), name, strict_adapter_check="error")
    except RuntimeError as error:
        raise _misfit(saved, error) from None


def leaves_base_alone(saved: Location) -> bool:
    """Whether an adapter is LoRA or DoRA alone, so that switching it off gives its base back."""
    config = saved.json(ADAPTER_CONFIG)
    return (
        config.get("peft_type") == "LORA"
        and config.get("init_lora_weights", True) in _PLAIN_STARTS
        and not config.get("layer_replication")
        and all(".lora_" in key for key in _shapes(saved))
    )


def _checked_folder(saved: Location) -> str:
    config = saved.json(ADAPTER_CONFIG)
    reasons = [reason for key, reason in _REFUSED_KEYS.items() if config.get(key)]
    if config.get("peft_type") in _NOT_WEIGHTS:
        reasons.append(f"is of the type {config['peft_type']}")
    if reasons:
        raise InputError(
            f"The adapter {saved.name} {reasons[0]}. Use one that can be merged into its base, "
            "such as LoRA."
        )
    return str(_weights_file(saved).parent)


def _weights_file(saved: Location) -> Path:
    path = saved.file(_WEIGHTS)
    if path is None:  # PEFT would fall back on a pickle
        raise InputError(f"The adapter {saved.name} has no {_WEIGHTS}. Save it in that format.")
    return path


def _shapes(saved: Location) -> dict[str, list[int]]:
    with safe_open(_weights_file(saved), "pt") as file:
        keys = file.keys()
        return {key: file.get_slice(key).get_shape() for key in keys}


def _fit_vocabulary(network: Any, saved: Location, shapes: dict[str, list[int]]) -> None:
    """Resize the embedding and the head for an adapter that was trained with other tokens."""
    embedding = network.get_input_embeddings()
    rows = []
    for module in (embedding, network.get_output_embeddings()):
        leaf = _leaf_name(network, module)
        endings = (f".{leaf}.weight", f".{leaf}.base_layer.weight")
        saved_rows = [shape[0] for key, shape in shapes.items() if key.endswith(endings)]
        rows.append(saved_rows[0] if saved_rows else module.weight.shape[0])
    if rows[0] == embedding.weight.shape[0]:
        return
    if rows[1] != rows[0]:
        raise InputError(
            f"The adapter {saved.name} has an embedding for {rows[0]} tokens, but no head for "
            "them. Save it again with save_embedding_layers=True."
        )
    network.resize_token_embeddings(rows[0], mean_resizing=False)  # the adapter fills every row


def _leaf_name(network: Any, wanted: torch.nn.Module) -> str:
    name = next(name for name, module in network.named_modules() if module is wanted)
    return name.rpartition(".")[2]


def _misfit(saved: Location, error: RuntimeError) -> InputError:
    cause = " ".join(str(error).split())
    return InputError(
        f"The adapter {saved.name} does not fit its base: {cause:.300}... Merge it into the "
        "model and class that it was trained on, and give the merged model."
    )


def _pattern(names: Iterable[str]) -> str:
    """Return a regular expression for these modules, in which any layer's number will do."""
    patterns = {re.sub(r"\\\.\d+", r"\\.\\d+", re.escape(name)) for name in names}
    return "|".join(sorted(patterns))
