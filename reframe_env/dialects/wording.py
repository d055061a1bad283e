"""Prompt files. A file gives only the entries that it changes from its dialect's own file."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from string import Template

from reframe_env.errors import InputError, suggest
from reframe_env.files.text import read_yaml

SHIPPED = Path(__file__).parent / "prompts"
_shipped = cache(read_yaml)


def load_prompts(name: str, default: Path = SHIPPED / "default.yaml") -> Mapping[str, str]:
    """Return every entry of a dialect's `default` file, under those of a shipped file's name or a YAML file's path."""
    shipped = {path.stem: path for path in SHIPPED.glob("*.yaml")} | {"default": default}
    path = shipped.get(name, Path(name).expanduser())
    if not path.is_file():
        raise InputError(
            f"prompts: {name!r} is neither a file nor a shipped name. {suggest(name, shipped)}"
        )
    defaults = _shipped(shipped["default"])
    changes = (_shipped if name in shipped else read_yaml)(path)
    for key, text in changes.items():
        if key not in defaults:
            fix = suggest(str(key), defaults)
            if key in _shipped(SHIPPED / "default.yaml"):
                fix = f"It is the qwen dialect's. Set env.prompts=default, or give a file with the keys of {default}."
            raise InputError(f"{path}: unknown key {key!r}. {fix}")
        if not isinstance(text, str):
            raise InputError(f'{path}: {key} is not text. Put it in quotes; "" leaves it out.')
        allowed = Template(defaults[key]).get_identifiers()
        if unknown := [name for name in Template(text).get_identifiers() if name not in allowed]:
            fields = ", ".join(f"${name}" for name in allowed) or "no fields"
            raise InputError(
                f"{path}: {key} has {fields}, not ${unknown[0]}. Write $$ for a dollar sign."
            )
    return defaults | changes
