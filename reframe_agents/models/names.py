"""Telling what a model's name stands for, without torch or the network."""

import re
from pathlib import Path

from reframe_env import InputError


def is_hub_id(name: str) -> bool:
    """`runs/typo` has an id's form, but is taken for a mistyped path if `runs` is a folder."""
    return bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+", name)) and not Path(name).parent.is_dir()


def resolve_model(name: str) -> str:
    """Return a model's folder as an absolute path, or a hub id as it is."""
    path = Path(name).expanduser()
    if not path.is_dir():
        if is_hub_id(name):
            return name
        raise InputError(
            f"The model {name!r} is neither a folder nor a hub id such as 'Qwen/Qwen3.5-9B'. Check "
            "it."
        )
    if not (path / "config.json").exists() and not (path / "adapter_config.json").exists():
        hint = "Give a Hugging Face model's folder."
        if (path / "model").is_dir():
            hint = f"Did you mean {path / 'model'}?"
        raise InputError(f"The folder {name} holds no model. {hint}")
    return str(path.resolve())
