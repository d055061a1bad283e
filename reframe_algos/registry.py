"""Algorithms by name: ours, or a user's own as `module:Class`."""

import importlib
import inspect
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ValidationError

from reframe_algos.algorithm import Algorithm
from reframe_algos.gd_grpo import GdGrpo
from reframe_algos.grpo import Grpo
from reframe_algos.mopd import Mopd
from reframe_algos.og_mopd import OgMopd
from reframe_algos.sft import Sft
from reframe_env import InputError
from reframe_env.rules.errors import explain, suggest

ALGORITHMS: dict[str, type[Algorithm]] = {"grpo": Grpo, "gd-grpo": GdGrpo, "mopd": Mopd, "og-mopd": OgMopd, "sft": Sft}


def build_algorithm(entry: str | Mapping[str, Any]) -> Algorithm:
    """Return the algorithm that a recipe describes: by its name alone, or by `name` and its keys."""
    if not isinstance(entry, str | Mapping):
        raise InputError(f"algorithm is {entry!r:.60}. Give a name, or `name` and the algorithm's keys.")
    keys = {"name": entry} if isinstance(entry, str) else dict(entry)
    kind = _find(str(keys.pop("name", "gd-grpo")))
    try:
        return kind.model_validate(keys)
    except ValidationError as error:
        raise InputError(explain(error, known=["name", *dotted_keys(kind)], prefix="algorithm.")) from None


def describe_algorithm(algorithm: Algorithm) -> dict[str, Any]:
    kind = type(algorithm)
    name = next((name for name, ours in ALGORITHMS.items() if ours is kind), f"{kind.__module__}:{kind.__qualname__}")
    return {"name": name, **algorithm.model_dump(mode="json")}


def dotted_keys(model: type[BaseModel]) -> list[str]:
    """Return every key of a settings model and of the models within it."""
    keys = []
    for name, field in model.model_fields.items():
        kinds = getattr(field.annotation, "__args__", (field.annotation,))
        inner = [kind for kind in kinds if inspect.isclass(kind) and issubclass(kind, BaseModel)]
        keys += [name, *(f"{name}.{key}" for kind in inner for key in dotted_keys(kind))]
    return keys


def _find(name: str) -> type[Algorithm]:
    module, _, attribute = name.partition(":")
    if not attribute:
        if (ours := ALGORITHMS.get(name.lower().replace("_", "-"))) is None:
            raise InputError(
                f"There is no algorithm {name!r}. {suggest(name, ALGORITHMS)} Name your own as module:Class."
            )
        return ours
    try:
        kind = getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"The algorithm {name!r} cannot be imported ({error}). Put its module on PYTHONPATH."
        ) from None
    if not inspect.isclass(kind) or not issubclass(kind, Algorithm) or inspect.isabstract(kind):
        raise InputError(f"{name!r} is not an algorithm. Subclass reframe_algos.Algorithm, with targets and loss.")
    return kind
