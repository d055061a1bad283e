"""Loading a model from a hub id or a folder, ready to play or to train."""

from typing import Any, Literal

import torch

from reframe_agents.models.adapter import Adapter
from reframe_agents.models.bases import base_of, weights_fingerprint
from reframe_agents.models.chat import Chat
from reframe_agents.models.families import family_of
from reframe_agents.models.hooks import install_hooks
from reframe_agents.models.location import Location, locate
from reframe_agents.models.lora import OWN_LORA, Lora, continue_lora, load_adapter, start_lora
from reframe_agents.models.model import Model
from reframe_agents.models.notes import require_notes_read, was_trained_generic
from reframe_agents.models.onednn import use_onednn
from reframe_agents.models.precision import uses_bfloat16
from reframe_agents.models.pretrained import (
    explained,
    load_network,
    load_processor,
    load_shapes,
    record_tying,
)
from reframe_agents.models.stored import unused_weights
from reframe_agents.models.vision import Vision
from reframe_env import InputError, Settings
from reframe_env.media.registry import make_renderer
from reframe_env.media.torch_renderer import find_device
from reframe_env.plugins import load_object

__all__ = ["Lora", "Resize", "base_model", "family_adapter", "load_model", "load_skeleton"]

Resize = Literal["auto", "pillow", "torch"]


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
    merge: bool = True,
) -> Model:
    """Load a whole model or a PEFT adapter.

    With `lora`, an adapter is trained further. Without, it is merged into a float32 base, unless
    `merge` is false. Weights that are trained are float32, since a learning rate of 1e-6 vanishes
    in bfloat16.
    """
    where = find_device(device)
    if where.type == "cuda":
        # On Hopper torch prefers cuDNN's attention, which plans anew for each shape. The switch is
        # global because a checkpointed layer must choose the same kernel in the backward pass.
        torch.backends.cuda.enable_cudnn_sdp(False)
    trains_every_weight = train and lora is None
    half = uses_bfloat16(where, settings) and not trains_every_weight
    location, base = _locate_with_base(name)
    is_adapter = location != base
    chosen = _chosen_adapter(adapter, location)
    with explained(location.name):
        network = load_network(base, torch.bfloat16 if half else torch.float32).to(where)
        processor = load_processor(location, base)
        unmerged = is_adapter and lora is None and _apply_adapter(network, location, merge)
        unused = {} if lora else unused_weights(base)
    family = (chosen or family_adapter(network.config))(network, processor, settings)
    peft = None
    if lora is None:
        network.requires_grad_(train and train_vision)
        family.decoder.requires_grad_(train)
        network.get_output_embeddings().requires_grad_(train)
    elif is_adapter:
        with explained(location.name):
            peft = continue_lora(family, location, lora, train_vision)
    else:
        peft = start_lora(family, lora, train_vision)
    network.eval()  # no dropout, so that the sampler and the scorer agree
    use_onednn(network)
    if family.fast:
        install_hooks(family.decoder)
    on_torch = resize == "torch" or (resize == "auto" and where.type == "cuda")
    renderer = make_renderer(settings, str(where) if on_torch else None)
    tower = torch.nn.ModuleList(family.tower)
    trains_tower = any(weight.requires_grad for weight in tower.parameters())
    return Model(
        name=location.name,
        base=base,
        adapter=family,
        chat=Chat(family),
        vision=Vision(family, renderer, trained=trains_tower),
        settings=settings,
        peft=peft,
        lora=OWN_LORA if lora or unmerged else None,
        # Taken now, since the base's files may be replaced while the adapter trains.
        base_weights=weights_fingerprint(base) if lora else None,
        unused_weights=unused,
    )


def load_skeleton(name: str, settings: Settings, *, adapter: str | None = None) -> Model:
    """Return a model that has shapes but no weights."""
    location, base = _locate_with_base(name)
    with explained(location.name):
        network = load_shapes(base)
        processor = load_processor(location, base)
    kind = _chosen_adapter(adapter, location) or family_adapter(network.config)
    family = kind(network, processor, settings)
    vision = Vision(family, make_renderer(settings, None))
    return Model(name, base, family, Chat(family), vision, settings)


def base_model(name: str) -> str:
    """Return the whole model that `name` is, or that it adapts."""
    return base_of(locate(name)).name


def family_adapter(config: Any) -> type[Adapter]:
    """Return the adapter of the family that a transformers configuration belongs to."""
    return _find_adapter(family_of(config.model_type).adapter)


def _locate_with_base(name: str) -> tuple[Location, Location]:
    location = locate(name)
    require_notes_read(location)
    return location, base_of(location)


def _apply_adapter(network: Any, saved: Location, merge: bool) -> bool:
    """Make a network the adapted model, and return whether the adapter had to stay unmerged."""
    wrapped = load_adapter(network, saved)
    if not merge or network.dtype != torch.float32:
        return True  # merging into bfloat16 would round most of a small update away
    wrapped.merge_and_unload()
    record_tying(network)
    return False


def _chosen_adapter(adapter: str | type[Adapter] | None, model: Location) -> type[Adapter] | None:
    if isinstance(adapter, str):
        return _find_adapter(adapter)
    if adapter is None and was_trained_generic(model):
        return Adapter
    return adapter


def _find_adapter(name: str) -> type[Adapter]:
    kind = Adapter if name == "generic" else load_object(name, "adapter")
    if not isinstance(kind, type) or not issubclass(kind, Adapter):
        raise InputError(
            f"{name!r} is not an adapter. Subclass reframe_agents.Adapter, or give 'generic'."
        )
    return kind
