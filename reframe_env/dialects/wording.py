"""Prompt files. A file gives only the entries that it changes from its dialect's own file."""

from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from string import Template

from reframe_env.errors import InputError, suggest
from reframe_env.files.yaml_files import read_yaml

SHIPPED = Path(__file__).parent / "prompts"
_shipped = cache(read_yaml)
# Entries that a file may add. Being absent from default.yaml, they change no stored run's prompts.
_ENDINGS = ("benchmark_ending", "plain_benchmark_ending")
_LIMITS = ["max_calls", "max_boxes", "max_area", "max_share"]
_OPTIONAL = {
    "image_system": _LIMITS,
    "video_system": _LIMITS,
    "mix_system": _LIMITS,
    "direct_system": _LIMITS,
    "benchmark_video_note": ["count"],
    "picture_result": ["id"],
    "empty_result": [],
    "unguided_tool": ["name", "arguments", "description"],
}


def load_prompts(
    name: str, default: Path = SHIPPED / "default.yaml", variants: Iterable[str] = ()
) -> Mapping[str, str]:
    """Return every entry of a dialect's `default` file, with those of `name` in their place.

    Args:
        name: A shipped file's name, or a YAML file's path.
        variants: Files in `prompts/variants` that change `default` first.
    """
    shipped = {path.stem: path for path in SHIPPED.glob("*.yaml")} | {"default": default}
    path = shipped.get(name, Path(name).expanduser())
    if not path.is_file():
        raise InputError(
            f"prompts: {name!r} is neither a file nor a shipped name. {suggest(name, shipped)}"
        )
    defaults = _shipped(default)
    prompts = dict(defaults)
    for variant in variants:
        prompts |= _shipped(SHIPPED / "variants" / f"{variant}.yaml")
    if name == "default":
        return prompts
    changes = _shipped(path) if name in shipped else read_yaml(path)
    for key, text in changes.items():
        allowed = _fields_of(str(key), defaults)
        if allowed is None:
            fix = suggest(str(key), [*defaults, *_ENDINGS, *_OPTIONAL])
            if key in _shipped(SHIPPED / "default.yaml"):
                fix = (
                    "It is the qwen dialect's. Set env.prompts=default, or give a file with the "
                    f"keys of {default}."
                )
            raise InputError(f"{path}: unknown key {key!r}. {fix}")
        _check_entry(f"{path}: {key}", text, allowed)
    return prompts | changes


def _fields_of(key: str, defaults: Mapping[str, str]) -> list[str] | None:
    """Return the fields that an entry may use, or None if there is no such entry."""
    if key in defaults:
        return Template(defaults[key]).get_identifiers()
    if key in _ENDINGS:
        return []
    if "tool_guide" not in defaults:  # a rival's prompts
        return None
    if key in _OPTIONAL:
        return _OPTIONAL[key]
    if key.endswith("_error"):
        return ["reason", "max_boxes"]
    if key.endswith("_schema"):
        return []
    return None


def _check_entry(place: str, text: object, allowed: list[str]) -> None:
    if not isinstance(text, str):
        raise InputError(f"{place} is not text. Put it in single quotes; '' leaves it out.")
    for field in Template(text).get_identifiers():
        if field not in allowed:
            fields = ", ".join(f"${name}" for name in allowed) or "no fields"
            raise InputError(f"{place} has {fields}, not ${field}. Write $$ for a dollar sign.")
