"""Finding a user's own object by name."""

import importlib
from typing import Any

from reframe_env.rules.errors import InputError


def load_object(name: str, kind: str) -> Any:
    """Return the object that `module:object` names. Call this only on names that the user gave."""
    module, _, attribute = name.partition(":")
    if not module or not attribute:
        raise InputError(f"The {kind} {name!r} is not a name that can be imported. Write it as module:object.")
    try:
        return getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError, TypeError) as error:
        raise InputError(f"The {kind} {name!r} cannot be imported ({error}). Put its module on PYTHONPATH.") from None
