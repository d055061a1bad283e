"""Keeping keys and tokens out of whatever is stored or shown."""

import os
import re
from collections.abc import Mapping
from typing import Any

HIDDEN = "[key]"
_SECRET_OPTION = re.compile(
    r"(.*[_-])?(api[_-]?key|secret|password|authorization)"
    r"|((hf|hub|access|auth|api|bearer)[_-]?)?(token|key)",
    re.IGNORECASE,
)
_SECRET_VARIABLE = re.compile(r".*_(KEY|TOKEN|SECRET|PASSWORD)")
# A shorter value is a dummy such as "x", whose letters any text may contain.
_MIN_SECRET_CHARS = 8

_noted: set[str] = set()


def note_secret(value: str) -> None:
    """Have `hide_secrets` hide this value from now on."""
    _noted.add(value)


def hide_secrets(text: str) -> str:
    """Return text without the noted secrets, or those in variables such as HF_TOKEN."""
    exported = {os.environ[name].strip() for name in os.environ if _SECRET_VARIABLE.fullmatch(name)}
    return _hide(text, _noted | exported)


def hide_secrets_in(value: Any) -> Any:
    """Return a JSON value with `hide_secrets` applied to each of its strings."""
    if isinstance(value, Mapping):
        return {key: hide_secrets_in(item) for key, item in value.items()}
    if isinstance(value, list):
        return [hide_secrets_in(item) for item in value]
    return hide_secrets(value) if isinstance(value, str) else value


def hide_sent_secrets(text: str) -> str:
    """Return a server's response without the noted secrets, which are all that it can echo.

    Another variable's value may be a plain word, and the model's answer.
    """
    return _hide(text, _noted)


def _hide(text: str, secrets: set[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _MIN_SECRET_CHARS:
            text = text.replace(secret, HIDDEN)
    return text


def without_secrets(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return options that may be stored: without any key or token, at any depth.

    The values that were left out are noted as secrets.
    """
    kept = {}
    for name, value in options.items():
        if isinstance(value, Mapping):
            kept[name] = without_secrets(value)
        elif _SECRET_OPTION.fullmatch(str(name)):
            note_secret(str(value))
        else:
            kept[name] = value
    return kept
