"""Loading models from a hub id or a folder. Only safetensors are read, and no code of a model's own is run."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import torch
import transformers
from pydantic import BaseModel, Field, PositiveInt
from safetensors import SafetensorError

from reframe_agents.models.adapter import Adapter
from reframe_agents.models.chat import Chat
from reframe_agents.models.hooks import install_hooks
from reframe_agents.models.model import OWN_LORA, Model, kept_trainable
from reframe_agents.models.names import resolve_model
from reframe_agents.models.precision import uses_bfloat16
from reframe_agents.models.qwen import Qwen25Adapter, QwenAdapter
from reframe_agents.models.smolvlm import SmolVLMAdapter
from reframe_agents.models.vision import Vision
from reframe_env import InputError, Settings
from reframe_env.errors import error_context
from reframe_env.media.registry import make_renderer
from reframe_env.media.torch_renderer import find_device
from reframe_env.plugins import load_object

ADAPTERS: dict[str, type[Adapter]] = {
    "qwen3_5": QwenAdapter,
    "qwen3_vl": QwenAdapter,
    "qwen2_5_vl": Qwen25Adapter,
    "idefics3": SmolVLMAdapter,
}
Resize = Literal["auto", "pillow", "torch"]


class Lora(BaseModel, frozen=True, extra="forbid"):
    """Low-rank adapters on every linear layer of the language model. `alpha` defaults to twice the rank."""

    rank: PositiveInt = 16
    alpha: float | None = Field(None, gt=0)


def load_model(
    name: str,
    settings: Settings,
    *,
    adapter: str | type[Adapter] | None = None,
    device: str = "auto",
    resize: Resize = "auto",
    train: bool = False,
    lora: Lora | None = None,
    train_vision: bool = False,
) -> Model:
    """Load a whole model or a PEFT adapter. With `lora`, an adapter is trained further; without, it is merged in.

    Weights that are trained are float32, since a learning rate of 1e-6 vanishes in bfloat16.
    """
    where = find_device(device)
    trains_every_weight = train and lora is None
    half = uses_bfloat16(where, settings) and not trains_every_weight
    dtype = torch.bfloat16 if half else torch.float32
    name = resolve_model(name)
    chosen = _find_adapter(adapter) if isinstance(adapter, str) else adapter
    with _explained(name):
        base = _base_of(name)
        network = _load_network(base or name, dtype, where)
        processor = transformers.AutoProcessor.from_pretrained(
            base or name, trust_remote_code=False
        )
    family = (chosen or ADAPTERS.get(network.config.model_type, Adapter))(
        network, processor, settings
    )
    with _explained(name):
        peft = _add_lora(family, name if base else None, lora, train_vision) if lora else None
        active = OWN_LORA if base or lora else None
        if base and not lora:
            wrapped = _peft().PeftModel.from_pretrained(network, name)
            if (
                network.dtype == torch.float32
            ):  # merging into bfloat16 would round most of a small update away
                wrapped.merge_and_unload()
                active = None
    if not lora:
        network.requires_grad_(train and train_vision)
        for module in (family.decoder, network.get_output_embeddings()):
            module.requires_grad_(train)
    network.eval()  # no dropout, so that the sampler and the scorer agree
    if family.fast:
        install_hooks(family.decoder)
    on_torch = resize == "torch" or (resize == "auto" and where.type == "cuda")
    trained = any(weight.requires_grad for module in family.tower for weight in module.parameters())
    vision = Vision(
        family, make_renderer(settings, str(where) if on_torch else None), trained=trained
    )
    return Model(name, family, Chat(family), vision, settings, peft, active)


def load_frozen(name: str, student: Model) -> Model:
    """Load a model that scores the student's tokens, sharing with the student whatever the two have in common."""
    name = resolve_model(name)
    with _explained(name):
        base = _base_of(name)
        if student.peft is not None and (base or name) == student.network.name_or_path:
            frozen = replace(
                student, name=name, lora=base and f"frozen_{len(student.peft.peft_config)}"
            )
            if base:
                with kept_trainable(student.network):
                    student.peft.load_adapter(name, adapter_name=frozen.lora)
            same_tower = not any("lora_" in key for key in _tower_weights(student))
        else:
            custom = type(student.adapter) is not ADAPTERS.get(
                student.network.config.model_type, Adapter
            )
            frozen = load_model(
                name,
                student.settings,
                adapter=type(student.adapter) if custom else None,
                device=str(student.device),
            )
            check_same_tokens(frozen, student)
            same_tower = not student.vision.trained and _same_tower(frozen, student)
    frozen.vision = (
        student.vision if same_tower else Vision(frozen.adapter, student.vision.renderer)
    )
    return frozen


def load_skeleton(name: str, settings: Settings, *, adapter: str | None = None) -> Model:
    """Return a model that has shapes but no weights. Only its small files are read."""
    with _explained(base := base_model(name)):
        with torch.device("meta"):
            network = transformers.AutoModelForImageTextToText.from_config(_load_config(base))
        processor = transformers.AutoProcessor.from_pretrained(base, trust_remote_code=False)
    kind = _find_adapter(adapter) if adapter else ADAPTERS.get(network.config.model_type, Adapter)
    family = kind(network, processor, settings)
    return Model(
        name, family, Chat(family), Vision(family, make_renderer(settings, None)), settings
    )


def base_model(name: str) -> str:
    """Return the whole model that `name` is, or that it adapts."""
    with _explained(name := resolve_model(name)):
        return _base_of(name) or name


def _base_of(name: str) -> str | None:
    """Return the model that a PEFT adapter was trained on, or None if `name` is a whole model."""
    config = transformers.utils.find_adapter_config_file(name)
    if config is None:
        return None
    transformers.utils.cached_file(
        name, "adapter_model.safetensors"
    )  # or PEFT would fall back on a pickle
    if Path(name).is_dir() and not (Path(name) / "adapter_model.safetensors").is_file():
        raise InputError(
            f"The adapter {name} has no adapter_model.safetensors. Save it in that format."
        )
    base = json.loads(Path(config).read_text(encoding="utf-8")).get("base_model_name_or_path")
    with error_context(f"base_model_name_or_path in {config}"):
        if not base or not isinstance(base, str):
            raise InputError(
                "it names no model. Give it the hub id or the folder that the adapter was trained on."
            )
        return resolve_model(base)


def _find_adapter(name: str) -> type[Adapter]:
    kind = Adapter if name == "generic" else load_object(name, "adapter")
    if not isinstance(kind, type) or not issubclass(kind, Adapter):
        raise InputError(
            f"{name!r} is not an adapter. Subclass reframe_agents.Adapter, or give 'generic'."
        )
    return kind


def _load_config(name: str) -> Any:
    config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    if (
        type(config) not in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
        or config.is_encoder_decoder
    ):
        raise InputError(
            f"{name} is a {config.model_type} model. Use a vision-language model that can chat."
        )
    return config


def _load_network(name: str, dtype: torch.dtype, device: torch.device) -> Any:
    _load_config(name)
    network = transformers.AutoModelForImageTextToText.from_pretrained(
        name, dtype=dtype, use_safetensors=True, trust_remote_code=False
    )
    return network.to(device)


def _add_lora(adapter: Adapter, start: str | None, lora: Lora, train_vision: bool) -> Any:
    peft = _peft()
    if start is not None:
        wrapped = peft.PeftModel.from_pretrained(adapter.network, start, is_trainable=True)
        config = wrapped.peft_config[OWN_LORA]
        if config.r != lora.rank or lora.alpha not in (None, config.lora_alpha):
            raise InputError(
                f"{start} is an adapter of rank {config.r} and alpha {config.lora_alpha}, which training continues. "
                "Give lora those values, or set lora=null to merge it and train every weight."
            )
        tower = torch.nn.ModuleList(adapter.tower)
        if train_vision and not any(weight.requires_grad for weight in tower.parameters()):
            raise InputError(
                f"The adapter {start} leaves the tower alone. Set train_vision=false, or lora=null."
            )
        for weight in () if train_vision else tower.parameters():
            weight.requires_grad_(False)
        return wrapped
    roots = (adapter.decoder, *(adapter.tower if train_vision else ()))
    layers = {
        module for root in roots for module in root.modules() if isinstance(module, torch.nn.Linear)
    }
    names = {
        re.sub(r"\\\.\d+", r"\\.\\d+", re.escape(n))
        for n, m in adapter.network.named_modules()
        if m in layers
    }
    config = peft.LoraConfig(
        r=lora.rank, lora_alpha=lora.alpha or 2 * lora.rank, target_modules="|".join(sorted(names))
    )
    return peft.get_peft_model(adapter.network, config)


def _peft() -> Any:
    import peft  # takes seconds, and only LoRA needs it

    return peft


def check_same_tokens(frozen: Model, student: Model) -> None:
    """Refuse a model that would read the student's ids differently. Spare rows in its output head do no harm."""
    if frozen.chat.end_of_turn != student.chat.end_of_turn:
        ends = [
            f"{m.chat.text.decode([m.chat.end_of_turn])} (id {m.chat.end_of_turn})"
            for m in (frozen, student)
        ]
        difference = f"ends a turn with {ends[0]}, not {ends[1]}"
    elif frozen.chat.text.backend.get_vocab() != student.chat.text.backend.get_vocab():
        difference = "has another vocabulary"
    elif type(frozen.adapter) is not type(student.adapter):
        difference = "lays pictures out differently"
    else:
        return
    raise InputError(
        f"{frozen.name} cannot score the tokens of {student.name}: it {difference}. Use one of its family."
    )


def _tower_weights(model: Model) -> dict[str, torch.Tensor]:
    return dict(torch.nn.ModuleList(model.adapter.tower).state_dict())


def _same_tower(frozen: Model, student: Model) -> bool:
    ours = _tower_weights(student)
    theirs = _tower_weights(frozen)
    same_pixels = (
        frozen.adapter.processor.image_processor.to_dict()
        == student.adapter.processor.image_processor.to_dict()
    )
    return (
        same_pixels
        and ours.keys() == theirs.keys()
        and all(torch.equal(ours[key].to(weight.dtype), weight) for key, weight in theirs.items())
    )


@contextmanager
def _explained(name: str) -> Iterator[None]:
    transformers.utils.logging.disable_progress_bar()
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, KeyError, SafetensorError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"The model {name} cannot be loaded: {cause:.300} Check the name and the connection, and that its files "
            "are whole and in safetensors format."
        ) from None
