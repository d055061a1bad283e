"""The settings and prompts that a model was trained with, which go wherever the model goes.

They are in `reframe.json` and `prompts.yaml`, where a person can read and edit them. transformers'
`save_pretrained` leaves such files behind, but keeps unknown keys of the model's and the
tokenizer's configurations. So each of those holds a copy, which is read if the files are gone.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from reframe_agents.models.bases import base_of
from reframe_agents.models.families import family_settings
from reframe_agents.models.location import CONFIG, Location, ModelNotFoundError, locate
from reframe_agents.models.names import is_hub_id
from reframe_env import InputError, Settings
from reframe_env.dialects.registry import load_dialect
from reframe_env.errors import error_context
from reframe_env.files.fingerprint import fingerprint
from reframe_env.files.versions import check_version
from reframe_env.files.writing import user_cache, write_whole
from reframe_env.files.yaml_files import yaml_text
from reframe_env.rules.settings import RELEASED_DEFAULTS, Scope, from_storage, keys_of

VERSION = 2  # version 1 left out the settings that had their defaults
_NOTES = "reframe.json"
_PROMPTS = "prompts.yaml"
_CARRIERS = (CONFIG, "tokenizer_config.json")
_KEY = "reframe"
_GENERIC_IN_VERSION_1 = ("qwen3_5_moe", "qwen3_vl_moe")  # these have had an adapter only since

# Hub ids that could not be reached when their settings were last asked for.
_unread: set[str] = set()


def write_notes(folder: Path, settings: Settings, *, generic: bool = False) -> None:
    """Add the notes to a folder into which a model and its processor have been saved.

    Args:
        generic: Whether it ran on the generic adapter in place of its family's.
    """
    env = settings.model_dump(mode="json", include=keys_of(Scope.MODEL))
    notes = {"version": VERSION, "env": env, "generic": generic}
    prompts = dict(load_dialect(settings).prompts)
    _write_json(folder / _NOTES, notes)
    write_whole(folder / _PROMPTS, yaml_text(prompts))
    for filename in _CARRIERS:
        config = Location(str(folder)).json(filename)
        if config:
            _write_json(folder / filename, config | {_KEY: notes | {"prompts": prompts}})


def read_notes(model: str) -> dict[str, Any]:
    """Return the settings in which a model differs from the defaults.

    They are those that it was saved with, or else its base's, or else its family's. A name that
    is no model, such as a baseline's, an address or a folder that is yet to be written, has none.
    """
    location = _find(model)
    if location is None:
        return {}
    settings = _saved_settings(location)
    if settings is None:
        base = base_of(location)
        settings = _saved_settings(base) if base != location else None
        if settings is None:
            settings = family_settings(base.json(CONFIG))
    defaults = Settings().model_dump(mode="json")
    return {
        key: value
        for key, value in settings.items()
        if key not in defaults or value != defaults[key]
    }


def was_trained_generic(model: Location) -> bool:
    """Whether a model learned from pictures as its own processor lays them out, tiles and all."""
    notes = model.json(_NOTES) or _carried_notes(model)
    if not isinstance(notes, Mapping):
        return False
    if notes.get("version") == 1:
        return base_of(model).json(CONFIG).get("model_type") in _GENERIC_IN_VERSION_1
    return notes.get("generic") is True


def require_notes_read(model: Location) -> None:
    """Refuse a model that has come within reach only since its settings were chosen."""
    if model.name in _unread:
        raise InputError(
            f"The hub did not answer when the settings of {model.name} were read. Run this again."
        )


def _find(model: str) -> Location | None:
    folder = Path(model).expanduser()
    if folder.is_dir():
        # Results may lie in a folder that is named after a baseline.
        is_model = (folder / _NOTES).exists() or any(folder.glob("*config.json"))
        return Location(str(folder.resolve())) if is_model else None
    if not is_hub_id(model):
        return None
    try:
        location = locate(model)
    except ModelNotFoundError:  # a recipe can still be read; loading the model will say why not
        _unread.add(model)
        return None
    _unread.discard(model)
    return location


def _saved_settings(model: Location) -> dict[str, Any] | None:
    path = model.file(_NOTES)
    if path is None:
        return _carried_settings(model)
    notes = model.json(_NOTES)
    with error_context(str(path)):
        settings = _settings_in(notes)
    prompts = model.file(_PROMPTS)
    if prompts is not None:
        return settings | {"prompts": str(prompts)}
    carried = _carried_settings(model) or {}
    if "prompts" in carried:
        settings["prompts"] = carried["prompts"]
    return settings


def _carried_notes(model: Location) -> Any:
    copies = [model.json(filename).get(_KEY) for filename in _CARRIERS]
    copies = [copy for copy in copies if copy is not None]
    if not copies:
        return None
    if copies[0] != copies[-1]:
        raise InputError(
            f"The network and the tokenizer in {model.name} were saved with different settings. "
            f"Copy {_NOTES} and {_PROMPTS} there from the model that was trained last."
        )
    return copies[0]


def _carried_settings(model: Location) -> dict[str, Any] | None:
    notes = _carried_notes(model)
    if notes is None:
        return None
    with error_context(f"The key {_KEY!r} in the configuration of {model.name}"):
        settings = _settings_in(notes)
    # The settings name prompts by a file, so they are given one.
    text = yaml_text(notes.get("prompts", {}))
    path = user_cache() / "prompts" / f"{fingerprint(text)}.yaml"
    if not path.is_file():
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_whole(path, text)
    return settings | {"prompts": str(path)}


def _settings_in(notes: object) -> dict[str, Any]:
    if isinstance(notes, Mapping) and "version" in notes:
        check_version(notes["version"], VERSION)
        if isinstance(notes.get("env"), Mapping):
            kept = keys_of(Scope.MODEL)
            released = {key: value for key, value in RELEASED_DEFAULTS.items() if key in kept}
            return released | from_storage(notes["env"])
    raise InputError("it is damaged. Restore it from the run that saved the model.")


def _write_json(path: Path, value: object) -> None:
    write_whole(path, json.dumps(value, indent=2) + "\n")
