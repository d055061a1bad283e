"""Teachers and references: frozen models that score a student's tokens."""

from dataclasses import replace

import torch

from reframe_agents.models.bases import base_of
from reframe_agents.models.loading import family_adapter, load_model
from reframe_agents.models.location import ADAPTER_CONFIG, Location, locate
from reframe_agents.models.lora import add_adapter, leaves_base_alone
from reframe_agents.models.model import Model, kept_trainable
from reframe_agents.models.pretrained import explained
from reframe_agents.models.vision import Vision
from reframe_env import InputError


def load_frozen(name: str, student: Model) -> Model:
    """Load a model that scores the student's tokens, sharing whatever the two have in common."""
    location = locate(name)
    with explained(location.name):
        if _fits_on(student, location):
            frozen = _share_network(location, student)
            same_tower = not any("lora_" in key for key in _tower_weights(student))
        else:
            kind = type(student.adapter)
            is_custom = kind is not family_adapter(student.network.config)
            frozen = load_model(
                name,
                student.settings,
                adapter=kind if is_custom else None,
                device=str(student.device),
            )
            check_same_tokens(frozen, student)
            same_tower = not student.vision.trained and _same_tower(frozen, student)
    if same_tower:
        frozen.vision = student.vision
    else:
        frozen.vision = Vision(frozen.adapter, student.vision.renderer)
    return frozen


def check_same_tokens(frozen: Model, student: Model) -> None:
    """Refuse a model that would read the student's ids differently.

    Spare rows in its output head do no harm.
    """
    if frozen.chat.end_of_turn != student.chat.end_of_turn:
        difference = f"ends a turn with {_describe_end(frozen)}, not {_describe_end(student)}"
    elif frozen.chat.text.backend.get_vocab() != student.chat.text.backend.get_vocab():
        difference = "has another vocabulary"
    elif type(frozen.adapter) is not type(student.adapter):
        difference = "lays pictures out differently"
    else:
        return
    raise InputError(
        f"{frozen.name} cannot score the tokens of {student.name}: it {difference}. "
        "Use one of its family."
    )


def _fits_on(student: Model, frozen: Location) -> bool:
    """Whether the student's network becomes this model when its adapter is switched."""
    if student.peft is None or base_of(frozen) != student.base:
        return False
    if frozen == student.base:
        return True
    # PEFT holds only one adapter on stacked experts.
    adapts_experts = frozen.json(ADAPTER_CONFIG).get("target_parameters")
    return leaves_base_alone(frozen) and not adapts_experts


def _share_network(location: Location, student: Model) -> Model:
    if location == student.base:
        return replace(student, name=location.name, lora=None)
    lora = f"frozen_{len(student.peft.peft_config)}"
    with kept_trainable(student.network):
        add_adapter(student.peft, location, lora)
    return replace(student, name=location.name, lora=lora)


def _describe_end(model: Model) -> str:
    token = model.chat.end_of_turn
    return f"{model.chat.text.decode([token])} (id {token})"


def _tower_weights(model: Model) -> dict[str, torch.Tensor]:
    return dict(torch.nn.ModuleList(model.adapter.tower).state_dict())


def _same_tower(frozen: Model, student: Model) -> bool:
    our_pixels = student.adapter.processor.image_processor.to_dict()
    their_pixels = frozen.adapter.processor.image_processor.to_dict()
    ours = _tower_weights(student)
    theirs = _tower_weights(frozen)
    return (
        our_pixels == their_pixels
        and ours.keys() == theirs.keys()
        and all(torch.equal(ours[key].to(weight.dtype), weight) for key, weight in theirs.items())
    )
