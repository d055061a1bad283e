"""How a model's weights reach vLLM, which starts from the checkpoint of the model's base."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from reframe_agents.engines.vllm_lora import LoraShape, lora_obstacle, lora_weights
from reframe_agents.engines.vllm_prompts import check_family
from reframe_agents.engines.vllm_weights import check_fits_base, merged_weights, share_kept
from reframe_agents.models.model import Model
from reframe_env import InputError

MIN_SHARE_KEPT = 0.9  # of a saved adapter's update, for it to be merged into 16-bit weights
_DTYPES = {
    "auto": torch.bfloat16,
    "bfloat16": torch.bfloat16,
    "float16": torch.float16,
    "half": torch.float16,
    "float32": torch.float32,
    "float": torch.float32,
}


@dataclass(frozen=True)
class Route:
    """What vLLM is sent: an adapter, every weight, or nothing.

    Attributes:
        dtype: What vLLM computes in.
        lora: The adapter's shape, if it goes through vLLM's own LoRA.
        reloads: Whether every weight is sent, with any adapter merged in.
    """

    dtype: torch.dtype
    lora: LoraShape | None = None
    reloads: bool = False

    def weights(self, model: Model) -> Iterator[tuple[str, Tensor]]:
        if self.lora:
            yield from lora_weights(model)
        elif self.reloads:
            yield from merged_weights(model, self.dtype)


def choose_route(model: Model, options: Mapping[str, Any], *, train: bool) -> Route:
    """Return the cheapest route by which vLLM plays this very model, or refuse the model."""
    check_family(model)
    check_fits_base(model)
    dtype = _dtype(model, options)
    if model.lora is None:
        reads_checkpoint = (
            model.name == model.base.name and not model.family.vllm_transposes_experts
        )
        return Route(dtype, reloads=train or not reads_checkpoint)
    obstacle = lora_obstacle(model)
    if obstacle is None:
        return Route(dtype, lora=LoraShape.of(model))
    if dtype != torch.float32:
        _require_merge_to_keep_adapter(model, dtype, obstacle, train=train)
    return Route(dtype, reloads=True)


def _dtype(model: Model, options: Mapping[str, Any]) -> torch.dtype:
    default = "bfloat16" if torch.cuda.is_available() else model.family.vllm_cpu_dtype
    name = str(options.get("dtype", default)).removeprefix("torch.")
    if name not in _DTYPES:
        raise InputError(f"The engine option dtype is {name!r}. Give one of {', '.join(_DTYPES)}.")
    return _DTYPES[name]


def _require_merge_to_keep_adapter(
    model: Model, dtype: torch.dtype, obstacle: str, *, train: bool
) -> None:
    cause = (
        f"The adapter of {model.name} {obstacle}, so vLLM's LoRA cannot take it, and merging it "
        f"into {str(dtype).removeprefix('torch.')}"
    )
    if train:
        other_fix = "train_vision=false" if model.vision.trained else "lora=null"
        raise InputError(
            f"{cause} would round its updates away. Set engine=transformers, or {other_fix}."
        )
    kept = share_kept(model, dtype)
    if kept < MIN_SHARE_KEPT:
        raise InputError(
            f"{cause} would keep only {kept:.0%} of what it learnt. Use the transformers engine."
        )
