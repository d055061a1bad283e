"""Finding by name what may be absent: a user's own object, or the packages of an extra."""

import importlib
from importlib.util import find_spec
from typing import Any

from reframe_env.errors import InputError


def how_to_install(extra: str) -> str:
    return f'In the project\'s folder, run: pip install ".[{extra}]"'


def require_extra(extra: str, needed_by: str, *modules: str) -> None:
    """Refuse to go on without these top-level modules. None of them is imported."""
    missing = [module for module in modules if find_spec(module) is None]
    if missing:
        raise InputError(f"{needed_by} needs {' and '.join(missing)}. {how_to_install(extra)}")


def load_object(name: str, kind: str) -> Any:
    """Return the object that `module:object` names. Call this only on names that the user gave."""
    module, _, attribute = name.partition(":")
    if not module or not attribute:
        raise InputError(
            f"The {kind} {name!r} is not a name that can be imported. Write it as module:object."
        )
    try:
        return getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError, TypeError) as error:
        raise InputError(
            f"The {kind} {name!r} cannot be imported ({error}). Put its module on PYTHONPATH."
        ) from None
