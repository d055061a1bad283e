"""An adapter in the form that vLLM's own LoRA takes, and the versions of it that vLLM holds.

vLLM adds B(Ax) to a layer's output, as the trainer does. Adding BA to a bfloat16 weight instead
would round most of an early update away.
"""

import json
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from safetensors.torch import save_file
from torch import Tensor

from reframe_agents.models.location import ADAPTER_CONFIG, locate
from reframe_agents.models.lora import leaves_base_alone
from reframe_agents.models.model import Model

_SLOT_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)  # the values that max_lora_rank may take


@dataclass(frozen=True)
class LoraShape:
    """What vLLM must know of an adapter before it starts.

    Attributes:
        rank: The largest of any layer.
        modules: The last parts of the adapted layers' names.
    """

    rank: int
    modules: tuple[str, ...]

    @classmethod
    def of(cls, model: Model) -> "LoraShape":
        layers = _adapted_layers(model)
        rank = max(layer.r[model.lora] for _, layer in layers)
        return cls(rank, tuple(sorted({name.rpartition(".")[2] for name, _ in layers})))

    @property
    def options(self) -> dict[str, Any]:
        """The arguments of `vllm.LLM` that make room for it."""
        return {
            "enable_lora": True,
            "max_lora_rank": min(rank for rank in _SLOT_RANKS if rank >= self.rank),
            "lora_target_modules": list(self.modules),
        }


def lora_obstacle(model: Model) -> str | None:
    """Return what keeps vLLM's LoRA from taking a model's adapter, or None if nothing does."""
    from peft.tuners import lora

    # An adapter that is being trained passed this test when it was loaded.
    if model.peft is None and not leaves_base_alone(locate(model.name)):
        return "changes more than LoRA's own matrices"
    decoder = set(model.adapter.decoder.modules())
    for name, layer in _adapted_layers(model):
        if model.lora in layer.lora_variant or layer.lora_bias[model.lora]:
            return "is DoRA or another variant of LoRA"
        if layer.r[model.lora] > _SLOT_RANKS[-1]:
            return f"has a rank above {_SLOT_RANKS[-1]}"
        if layer not in decoder or not isinstance(layer, lora.Linear):
            return f"adapts {name}, which is not a linear layer of the decoder"
    return None


def lora_weights(model: Model) -> Iterator[tuple[str, Tensor]]:
    """Yield the adapter's matrices under PEFT's names, with each layer's scaling folded into B."""
    for name, layer in _adapted_layers(model):
        prefix = f"base_model.model.{name}"
        down = layer.lora_A[model.lora].weight.detach()
        up = layer.lora_B[model.lora].weight.detach()
        yield f"{prefix}.lora_A.weight", down
        yield f"{prefix}.lora_B.weight", up.float() * layer.scaling[model.lora]


class LoraSlot:
    """The one version of an adapter that an engine holds.

    Attributes:
        request: The `LoRARequest` by which a prompt asks for it.
    """

    def __init__(self, engine: Any, shape: LoraShape) -> None:
        self.request: Any = None
        self._engine = engine
        self._shape = shape
        self._numbers = count(1)
        self._scratch = tempfile.TemporaryDirectory(prefix="reframe-lora-")

    def load(self, weights: Iterable[tuple[str, Tensor]]) -> None:
        """Replace the adapter. No name is used twice, since the prefix cache is keyed by name."""
        from vllm.lora.request import LoRARequest

        number = next(self._numbers)
        folder = Path(self._scratch.name, str(number))
        self._write(folder, weights)
        if self.request is not None:
            self._engine.remove_lora(self.request.lora_int_id)
            shutil.rmtree(self.request.lora_path)
        self.request = LoRARequest(f"adapter-{number}", number, str(folder))
        self._engine.add_lora(self.request)

    def close(self) -> None:
        self._scratch.cleanup()

    def _write(self, folder: Path, weights: Iterable[tuple[str, Tensor]]) -> None:
        """vLLM's public interface reads an adapter only from a folder."""
        folder.mkdir()
        config = {
            "r": self._shape.rank,
            "lora_alpha": self._shape.rank,  # a scaling of 1
            "target_modules": self._shape.modules,
        }
        (folder / ADAPTER_CONFIG).write_text(json.dumps(config), encoding="utf-8")
        dtype = self._engine.model_config.dtype
        tensors = {name: weight.to("cpu", dtype, copy=True) for name, weight in weights}
        save_file(tensors, folder / "adapter_model.safetensors")


def _adapted_layers(model: Model) -> list[tuple[str, Any]]:
    """Return PEFT's layers by name, without those that only a teacher uses."""
    from peft.tuners.lora import LoraLayer

    return [
        (name, module)
        for name, module in model.network.named_modules()
        if isinstance(module, LoraLayer) and model.lora in module.r
    ]
