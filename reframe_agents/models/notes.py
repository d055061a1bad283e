"""The settings that a saved model was trained with, kept beside its weights so that it is prompted the same way."""

import json
from pathlib import Path
from typing import Any

import yaml

from reframe_env import InputError, Settings
from reframe_env.dialects.registry import load_dialect
from reframe_env.errors import error_context
from reframe_env.files.text import MAX_YAML_BYTES, read_text
from reframe_env.files.versions import check_version
from reframe_env.rules.settings import Scope, from_storage, keys_of

VERSION = 1
_NOTES = "reframe.json"
_PROMPTS = "prompts.yaml"


def write_notes(folder: Path, settings: Settings) -> None:
    env = settings.model_dump(include=keys_of(Scope.MODEL), exclude_defaults=True)
    notes = {"version": VERSION, "env": env}
    (folder / _NOTES).write_text(json.dumps(notes, indent=2) + "\n", encoding="utf-8")
    (folder / _PROMPTS).write_text(
        yaml.safe_dump(dict(load_dialect(settings).prompts), sort_keys=False), encoding="utf-8"
    )


def read_notes(model: str) -> dict[str, Any]:
    """Return the settings in which a saved model differs from the defaults. Any other model has none."""
    path = Path(model).expanduser().absolute() / _NOTES
    if not path.is_file():
        return {}
    with error_context(str(path)):
        try:
            notes = json.loads(read_text(path, MAX_YAML_BYTES))
            version = notes["version"]
            changes = from_storage(dict(notes["env"])) if version == VERSION else {}
        except (ValueError, KeyError, TypeError):
            raise InputError(
                "it is damaged. Restore it, or delete it to use the default settings."
            ) from None
        check_version(version, VERSION)
    prompts = path.with_name(_PROMPTS)
    return changes | ({"prompts": str(prompts)} if prompts.is_file() else {})
