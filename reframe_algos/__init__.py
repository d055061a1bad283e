"""How Reframe learns: the algorithms, and the one trainer that runs them.

Each name is imported on first use, since all of them need torch, and curation and the study's
tables do not.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from reframe_algos.algorithms.base import (
        AVERAGE,
        Algorithm,
        Loss,
        Score,
        Target,
        Teacher,
        Tokens,
    )
    from reframe_algos.algorithms.gd_grpo import GdGrpo
    from reframe_algos.algorithms.grpo import Grpo
    from reframe_algos.algorithms.mopd import Mopd
    from reframe_algos.algorithms.og_mopd import OgMopd
    from reframe_algos.algorithms.self_distillation import SelfDistillation
    from reframe_algos.algorithms.sft import Sft
    from reframe_algos.launch import train
    from reframe_algos.recipes.reading import load_recipe
    from reframe_algos.recipes.schema import Recipe
    from reframe_algos.runs.loggers.base import Logger, RunInfo

__all__ = [
    "AVERAGE",
    "Algorithm",
    "GdGrpo",
    "Grpo",
    "Logger",
    "Loss",
    "Mopd",
    "OgMopd",
    "Recipe",
    "RunInfo",
    "Score",
    "SelfDistillation",
    "Sft",
    "Target",
    "Teacher",
    "Tokens",
    "load_recipe",
    "train",
]

_MODULES = {
    "AVERAGE": "algorithms.base",
    "Algorithm": "algorithms.base",
    "GdGrpo": "algorithms.gd_grpo",
    "Grpo": "algorithms.grpo",
    "Logger": "runs.loggers.base",
    "Loss": "algorithms.base",
    "Mopd": "algorithms.mopd",
    "OgMopd": "algorithms.og_mopd",
    "Recipe": "recipes.schema",
    "RunInfo": "runs.loggers.base",
    "Score": "algorithms.base",
    "SelfDistillation": "algorithms.self_distillation",
    "Sft": "algorithms.sft",
    "Target": "algorithms.base",
    "Teacher": "algorithms.base",
    "Tokens": "algorithms.base",
    "load_recipe": "recipes.reading",
    "train": "launch",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
