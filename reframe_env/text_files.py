"""Reading the text files that users type: tables, recipes and prompts."""

import codecs
from collections.abc import Hashable, Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

from reframe_env.rules.errors import InputError

MAX_YAML_BYTES = 2**20


def decode(data: bytes, place: object) -> str:
    """Return text saved as UTF-8, or as UTF-16 with its mark. Any other encoding could only be guessed at."""
    try:
        return data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        where = f"{place}, line {line}" if line > 1 else place
        raise InputError(f"{where} is not UTF-8 text. Save the file as UTF-8 (in Excel, as CSV UTF-8).") from None


def read_text(path: Path, max_bytes: int) -> str:
    try:
        if path.stat().st_size > max_bytes:
            raise InputError(f"{path} is over the limit of {max_bytes / 2**20:.0f} MB for its kind. Split it.")
        return decode(path.read_bytes(), path)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key.value, str) and key.value in seen:  # PyYAML would silently keep the last
                raise yaml.MarkedYAMLError(problem=f"the key {key.value!r} is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def read_yaml(path: Path) -> dict[str, Any]:
    """Return the mapping that a YAML file holds."""
    try:
        content = yaml.load(read_text(path, MAX_YAML_BYTES), _Loader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{path}, line {mark.line + 1}" if mark else path
        problem = getattr(error, "problem", "it holds a control character")
        raise InputError(f"{place}: {problem}. Correct the YAML there, and indent with spaces.") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} holds no settings. Write them as `key: value` lines.")
    return content


def read_overrides(pairs: Iterable[str]) -> dict[str, Any]:
    """Return `a.b=value` arguments as nested mappings. A value stays text unless it is null, a list or a mapping."""
    keys: dict[str, Any] = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not equals or not key:
            raise InputError(f"{pair!r} is not a setting. Write it as key=value.")
        try:
            value: Any = yaml.safe_load(text) if text == "null" or text.startswith(("[", "{")) else text
        except yaml.YAMLError:
            raise InputError(f"{pair!r} has a malformed list or mapping. Write it like [0.9, 0.95].") from None
        for part in reversed(key.split(".")):
            value = {part: value}
        keys = merge(keys, value)
    return keys


def merge(keys: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(keys)
    for key, value in changes.items():
        nested = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = merge(merged[key], value) if nested else value
    return merged
