"""Reading a recipe from YAML, a shipped name or a mapping, under `key=value` overrides."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from reframe_algos.algorithms.registry import dotted_keys, keys_for
from reframe_algos.recipes.overlay import Keys, overlay, override
from reframe_algos.recipes.schema import (
    VERSION,
    Recipe,
    read_resolved,
    released_algorithm_keys,
)
from reframe_env import InputError
from reframe_env.errors import error_context, explain, suggest
from reframe_env.files.overrides import read_overrides
from reframe_env.files.yaml_files import read_yaml
from reframe_env.rules.settings import RELEASED_DEFAULTS, from_storage

_SHIPPED = Path(__file__).parent


def shipped_recipes() -> dict[str, Path]:
    """Return the file of each shipped recipe, by name."""
    return {f"{path.parent.name}/{path.stem}": path for path in sorted(_SHIPPED.glob("*/*.yaml"))}


def load_recipe(
    source: str | os.PathLike[str] | Mapping[str, Any], overrides: Sequence[str] = (), **keys: Any
) -> Recipe:
    """Return a recipe from a YAML file, a shipped name or a mapping.

    If its `out` holds a run that 0.1.0 began, defaults and shipped recipes are that release's.

    Args:
        overrides: Changes such as "optimizer.lr=1e-5". `keys` lie over them.
    """
    # So that algorithm=NAME holds beside algorithm.KEY=VALUE.
    pairs = [re.sub(r"(^|\.)algorithm=(?=\w)", r"\1algorithm.name=", pair) for pair in overrides]

    def read(released: Mapping[str, Keys]) -> dict[str, Any]:
        given = source if isinstance(source, Mapping) else _read(os.fspath(source), (), released)
        return override(override(given, read_overrides(pairs)), keys)

    given = read({})
    stored = _stored_in(given.get("out", Recipe.model_fields["out"].default))
    if stored and stored.get("version") == 1:
        given = _as_released(read(read_yaml(_SHIPPED / "released.yaml")), stored)
    elif given.get("version") == 1:
        given["version"] = VERSION
    try:
        return Recipe.model_validate(given)
    except ValidationError as error:
        name = "The recipe" if isinstance(source, Mapping) else os.fspath(source)
        raise InputError(f"{name}: {explain(error, known=dotted_keys(Recipe))}") from None


def _stored_in(out: object) -> Keys | None:
    """Return the recipe of the run in a folder, if that run has anything to go on from."""
    if not isinstance(out, str | os.PathLike):
        return None
    folder = Path(out).expanduser()
    if not os.path.exists(folder / "metrics.jsonl"):  # noqa: PTH110, since Path.exists can raise
        return None
    return read_resolved(folder / "recipe.yaml")


def _as_released(given: Keys, stored: Keys) -> dict[str, Any]:
    """Give the settings whose defaults have changed the values that a stored run has."""
    env = {**RELEASED_DEFAULTS, **from_storage(stored.get("env") or {})}
    # A model's family now chooses its token size.
    kept = {key: env[key] for key in (*RELEASED_DEFAULTS, "pixels_per_token") if key in env}
    own = given.get("env") or {}
    if not isinstance(own, Mapping):
        own = {key: getattr(own, key) for key in getattr(own, "model_fields_set", ())}
    released = {**given, "version": 1, "env": {**kept, **own}}
    algorithm_keys = released_algorithm_keys(stored)
    own_keys = keys_for(given.get("algorithm", {}))
    if algorithm_keys and algorithm_keys.keys() <= own_keys:
        released = overlay(released, {"algorithm": algorithm_keys})
    return released


def _read(name: str, within: tuple[Path, ...], released: Mapping[str, Keys]) -> dict[str, Any]:
    """Read a recipe over the one that it `extends`: a shipped name, or a path from its folder."""
    folder = within[-1].parent if within else Path()
    path = folder / Path(name).expanduser()
    if not path.is_file():
        if name in released:
            return dict(released[name])
        shipped = shipped_recipes()
        if name not in shipped:
            raise InputError(
                f"The recipe {name!r} is neither a file nor a shipped name. "
                + suggest(name, shipped)
            )
        path = shipped[name]
    if path.resolve() in within:
        raise InputError(f"{path} extends itself. Remove its `extends`.")

    keys = read_yaml(path)
    if keys.get("version") == 1 and read_resolved(path):  # it predates some settings
        keys = overlay({"env": dict(RELEASED_DEFAULTS)}, keys)
    if "extends" not in keys:
        return keys
    with error_context(str(path)):
        parent = _read(str(keys.pop("extends")), (*within, path.resolve()), released)
        return overlay(parent, keys)
