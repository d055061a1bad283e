"""Finding by name what may be absent: a user's own object, or the packages of an extra."""

import importlib
from importlib.util import find_spec
from typing import Any

from reframe_env.errors import InputError, suggest


def how_to_install(extra: str) -> str:
    return f'In the project\'s folder, run: pip install ".[{extra}]"'


def require_extra(extra: str, needed_by: str, *modules: str) -> None:
    """Refuse to go on without these top-level modules. None of them is imported."""
    missing = [module for module in modules if find_spec(module) is None]
    if missing:
        raise InputError(f"{needed_by} needs {' and '.join(missing)}. {how_to_install(extra)}")


def load_object(name: str, kind: str) -> Any:
    """Return the object that `module:object` names. Call this only on names that the user gave."""
    module_name, _, attribute = name.partition(":")
    failure = f"The {kind} {name!r} cannot be imported"
    is_path = "/" in module_name or module_name.startswith(".") or module_name.endswith(".py")
    if not module_name or not attribute or is_path:
        raise InputError(
            f"{failure}. Write it as module:object, such as mine:ocr for a file mine.py, and put "
            "that file's folder on PYTHONPATH."
        )
    try:
        module = importlib.import_module(module_name)
    except InputError:  # one of ours, such as that of `@tool`
        raise
    except Exception as error:
        missing = error.name if isinstance(error, ModuleNotFoundError) else None
        if missing and f"{module_name}.".startswith(f"{missing}."):
            raise InputError(
                f"{failure} ({error}). Put its folder on PYTHONPATH, as with PYTHONPATH=. for the "
                "working folder."
            ) from None
        raise InputError(
            f"{failure}, since its module raised {type(error).__name__}: {error!s:.200}. "
            f'To see where, run: python -c "import {module_name}"'
        ) from error
    if not hasattr(module, attribute):
        names = [each for each in vars(module) if not each.startswith("_")]
        raise InputError(
            f"{failure}, since {module_name} has no {attribute!r}. {suggest(attribute, names)}"
        )
    return getattr(module, attribute)
