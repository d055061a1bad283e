"""Dialects by name: ours, or a user's own as `module:Class`."""

import inspect

from reframe_env.dialects.base import Dialect
from reframe_env.dialects.compact import CompactDialect
from reframe_env.dialects.hermes import HermesDialect
from reframe_env.dialects.qwen import QwenDialect
from reframe_env.dialects.rivals.coders import DeepEyesV2, Thyme
from reframe_env.dialects.rivals.zoomers import DeepEyes, PixelReasoner
from reframe_env.errors import InputError
from reframe_env.plugins import load_object
from reframe_env.rules.settings import Settings

DIALECTS: dict[str, type[Dialect]] = {
    "qwen": QwenDialect,
    "hermes": HermesDialect,
    "compact": CompactDialect,
    "pixel-reasoner": PixelReasoner,
    "deepeyes": DeepEyes,
    "thyme": Thyme,
    "deepeyes-v2": DeepEyesV2,
}


def dialect_class(name: str) -> type[Dialect]:
    """Return the dialect of this name. That imports a user's own, so pass no stored name."""
    kind = DIALECTS.get(name) or load_object(name, "dialect")
    if not inspect.isclass(kind) or not issubclass(kind, Dialect) or inspect.isabstract(kind):
        raise InputError(
            f"{name!r} is not a dialect. Name a subclass of reframe_env.Dialect that has read, "
            "write, conversation and feedback."
        )
    return kind


def load_dialect(settings: Settings) -> Dialect:
    return dialect_class(settings.dialect)(settings)
