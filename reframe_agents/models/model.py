"""A loaded model: its weights, and all that is needed to prompt and run them."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from reframe_agents.models.adapter import Adapter
from reframe_agents.models.bases import write_base
from reframe_agents.models.chat import Chat
from reframe_agents.models.families import GENERIC, Family, family_of
from reframe_agents.models.location import Location
from reframe_agents.models.lora import OWN_LORA
from reframe_agents.models.notes import write_notes
from reframe_agents.models.precision import uses_bfloat16
from reframe_agents.models.segments import Segment, visuals_in
from reframe_agents.models.vision import Vision
from reframe_env import Settings


@contextmanager
def kept_trainable(network: torch.nn.Module) -> Iterator[None]:
    """Leave the same weights trainable as before. PEFT unfreezes any adapter that it turns to."""
    before = {weight: weight.requires_grad for weight in network.parameters()}
    try:
        yield
    finally:
        for weight in network.parameters():
            weight.requires_grad_(before.get(weight, False))


@dataclass
class Model:
    """A model. Several may share one network, and differ only in the LoRA adapter that is on.

    Attributes:
        name: The hub id or folder that it was loaded from.
        base: The whole model that it is, or that it adapts.
        peft: PEFT's wrapper around the network, if LoRA is being trained.
        lora: The adapter that makes the network this model. None is the bare network.
        base_weights: The fingerprint of the base's weights, if LoRA is being trained.
        unused_weights: The checkpoint's tensors that the network lacks. They are saved unchanged.
    """

    name: str
    base: Location
    adapter: Adapter
    chat: Chat
    vision: Vision
    settings: Settings
    peft: Any = None
    lora: str | None = None
    base_weights: str | None = None
    unused_weights: dict[str, Tensor] = field(default_factory=dict)

    @property
    def network(self) -> Any:
        """The transformers model."""
        return self.adapter.network

    @property
    def family(self) -> Family:
        return family_of(self.network.config.model_type)

    @cached_property
    def device(self) -> torch.device:
        return self.network.device

    @property
    def hardware(self) -> str:
        """The device and the precision that it computes in, for a person to read."""
        where = "the CPU" if self.device.type == "cpu" else str(self.device)
        if self.device.type == "cuda":
            card = torch.cuda.get_device_properties(self.device)
            where += f" ({card.name}, {card.total_memory / 1e9:.0f} GB)"
        half = uses_bfloat16(self.device, self.settings)
        return f"{where}, in {'bfloat16' if half else 'float32'}"

    @cached_property
    def _ban(self) -> Tensor:
        ban = torch.zeros(self.network.get_output_embeddings().out_features, device=self.device)
        ban[self.chat.text.size :] = -torch.inf
        ban[list(self.adapter.placeholder_ids)] = -torch.inf
        return ban

    def logits(self, hidden: Tensor, temperature: float) -> Tensor:
        return self.restrict(self.network.get_output_embeddings()(hidden), temperature)

    def restrict(self, logits: Tensor, temperature: float) -> Tensor:
        """Return float32 logits, with placeholders and ids beyond the tokenizer ruled out."""
        return torch.add(self._ban, logits, alpha=1 / temperature)

    def inputs(self, row: Sequence[Segment]) -> dict[str, Tensor]:
        """Return the arguments of the network's own forward pass, from its own processor."""
        pixels = self.vision.renderer.render([visual.views[0] for visual in visuals_in(row)])
        return self.adapter.inputs(
            row,
            [Image.fromarray(p.numpy(force=True) if isinstance(p, Tensor) else p) for p in pixels],
        )

    @contextmanager
    def running(self) -> Iterator[None]:
        """Switch the network to this model, in bfloat16 where the device is fast at that."""
        half = uses_bfloat16(self.device, self.settings)
        with ExitStack() as stack:
            stack.enter_context(torch.autocast(self.device.type, torch.bfloat16, enabled=half))
            if self.peft is not None and self.lora != OWN_LORA:
                stack.enter_context(kept_trainable(self.network))
            if self.peft is not None and self.lora is None:
                stack.enter_context(self.peft.disable_adapter())
            elif self.peft is not None and self.lora != OWN_LORA:
                self.peft.set_adapter(self.lora)
                stack.callback(self.peft.set_adapter, OWN_LORA)
            yield

    def trained_parameters(self) -> dict[str, torch.nn.Parameter]:
        return {
            name: weight for name, weight in self.network.named_parameters() if weight.requires_grad
        }

    def save(self, folder: Path, weights: dict[str, Tensor] | None = None) -> None:
        """Write an ordinary Hugging Face folder or a PEFT adapter, with its processor and settings.

        Args:
            weights: In place of the model's own, if those are sharded.
        """
        if self.peft is None:
            weights = (weights or self.network.state_dict()) | self.unused_weights
            self.network.save_pretrained(folder, state_dict=weights)
        else:
            self.peft.save_pretrained(
                folder,
                selected_adapters=[OWN_LORA],
                save_embedding_layers=False,
                state_dict=weights,
            )
            (folder / "README.md").unlink(missing_ok=True)  # an empty model card
            assert self.base_weights is not None
            write_base(folder, self.base, self.base_weights)
        self.adapter.processor.save_pretrained(folder)
        generic = type(self.adapter) is Adapter and self.family.adapter != GENERIC
        write_notes(folder, self.settings, generic=generic)
        for path in folder.glob("*.safetensors"):  # which safetensors lets only their owner read
            shutil.copymode(folder / "tokenizer_config.json", path)
