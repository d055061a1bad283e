"""Settings given as `a.b=value` arguments, and laying one set of settings over another."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from reframe_env.errors import InputError
from reframe_env.files.yaml_files import parse_yaml

_MAX_DOTS = 4  # a file may nest without end, and no key of ours goes this deep
_MAX_TYPED_DOTS = 32  # an engine's options may go deeper than ours


def read_overrides(pairs: Iterable[str]) -> dict[str, Any]:
    """Return `a.b=value` arguments as nested mappings.

    A value stays text unless it is null, a list or a mapping.
    """
    keys: dict[str, Any] = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not equals or not key or key.count(".") > _MAX_TYPED_DOTS:
            raise InputError(f"{pair!r:.200} is not a setting. Write it as key=value.")
        value: Any = text
        if text == "null" or text.startswith(("[", "{")):
            try:
                value = parse_yaml(text, key)
            except InputError:
                raise InputError(
                    f"{pair!r} has a malformed list or mapping. Write it like [0.9, 0.95]."
                ) from None
        for part in reversed(key.split(".")):
            value = {part: value}
        keys = merge(keys, value)
    return keys


def merge(keys: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return `keys` under `changes`. Two mappings are merged, and any other value is replaced."""
    merged = dict(keys)
    for key, value in changes.items():
        is_nested = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = merge(merged[key], value) if is_nested else value
    return merged


def flatten(keys: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each value of nested mappings with its dotted key, such as `optimizer.lr`."""
    for key, value in keys.items():
        if isinstance(value, dict) and prefix.count(".") < _MAX_DOTS:
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
