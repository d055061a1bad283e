"""Algorithms by name: ours, or a user's own as `module:Class`."""

import inspect
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ValidationError

from reframe_algos.algorithms.base import Algorithm
from reframe_algos.algorithms.gd_grpo import GdGrpo
from reframe_algos.algorithms.grpo import Grpo
from reframe_algos.algorithms.mopd import Mopd
from reframe_algos.algorithms.objectives import PRESETS
from reframe_algos.algorithms.og_mopd import OgMopd
from reframe_algos.algorithms.self_distillation import SelfDistillation
from reframe_algos.algorithms.sft import Sft
from reframe_env import InputError
from reframe_env.errors import explain, suggest
from reframe_env.files.overrides import merge
from reframe_env.plugins import load_object

_DEFAULT = "gd-grpo"
ALGORITHMS: dict[str, type[Algorithm]] = {
    "grpo": Grpo,
    "gd-grpo": GdGrpo,
    "mopd": Mopd,
    "og-mopd": OgMopd,
    "self-distillation": SelfDistillation,
    "sft": Sft,
}


def build_algorithm(entry: str | Mapping[str, Any]) -> Algorithm:
    """Return the algorithm that a recipe describes, by a name or by `name` and its keys."""
    keys = _as_keys(entry)
    kind = _find(keys.pop("name", _DEFAULT))
    try:
        return kind.model_validate(keys)
    except ValidationError as error:
        raise InputError(
            explain(error, known=["name", *dotted_keys(kind)], prefix="algorithm.")
        ) from None


def merge_algorithms(entry: Any, changes: Any) -> Any:
    """Return one description over another. Keys that a new algorithm lacks are left behind."""
    if isinstance(changes, Algorithm):
        return changes
    if isinstance(entry, Algorithm):
        entry = {"name": type(entry), **entry.model_dump(exclude_unset=True)}
    keys = _as_keys(entry)
    changes = _as_keys(changes)
    if changes.keys() & {"name", "objective"}:
        # A run's own recipe.yaml spells its preset out, which would override the new one.
        preset = PRESETS.get(str(keys.get("objective", "ppo")), {})
        if "objective" in keys_for(keys):
            keys = {key: value for key, value in keys.items() if (key, value) not in preset.items()}
    if "name" in changes:
        dropped = (
            _find(keys.get("name", _DEFAULT)).model_fields.keys()
            - _find(changes["name"]).model_fields.keys()
        )
        keys = {key: value for key, value in keys.items() if key not in dropped}
    return merge(keys, changes)


def keys_for(entry: Any) -> set[str]:
    """Return the keys that a described algorithm takes."""
    if isinstance(entry, Algorithm):
        return set(type(entry).model_fields)
    return set(_find(_as_keys(entry).get("name", _DEFAULT)).model_fields)


def describe_algorithm(algorithm: Algorithm) -> dict[str, Any]:
    kind = type(algorithm)
    name = next(
        (name for name, ours in ALGORITHMS.items() if ours is kind),
        f"{kind.__module__}:{kind.__qualname__}",
    )
    return {"name": name, **algorithm.model_dump(mode="json")}


def dotted_keys(model: type[BaseModel]) -> list[str]:
    """Return every key of a settings model and of the models within it."""
    keys = []
    for name, field in model.model_fields.items():
        kinds = getattr(field.annotation, "__args__", (field.annotation,))
        inner = [kind for kind in kinds if inspect.isclass(kind) and issubclass(kind, BaseModel)]
        keys += [name, *(f"{name}.{key}" for kind in inner for key in dotted_keys(kind))]
    return keys


def _as_keys(entry: Any) -> dict[str, Any]:
    if not isinstance(entry, str | Mapping):
        raise InputError(
            f"algorithm is {entry!r:.60}. Give a name, or `name` and the algorithm's keys."
        )
    return {"name": entry} if isinstance(entry, str) else dict(entry)


def _find(name: Any) -> type[Algorithm]:
    if inspect.isclass(name) and issubclass(name, Algorithm):
        return name
    name = str(name)
    if ":" not in name:
        ours = ALGORITHMS.get(name.lower().replace("_", "-"))
        if ours is None:
            raise InputError(
                f"There is no algorithm {name!r}. {suggest(name, ALGORITHMS)} "
                "Name your own as module:Class."
            )
        return ours
    kind = load_object(name, "algorithm")
    if not inspect.isclass(kind) or not issubclass(kind, Algorithm) or inspect.isabstract(kind):
        raise InputError(
            f"{name!r} is not an algorithm. "
            "Subclass reframe_algos.Algorithm, with targets and loss."
        )
    return kind
