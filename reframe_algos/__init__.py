"""How Reframe learns: the algorithms, and the one trainer that runs them."""

from reframe_algos.algorithms.base import Algorithm, Loss, Target, Tokens
from reframe_algos.algorithms.gd_grpo import GdGrpo
from reframe_algos.algorithms.grpo import Grpo
from reframe_algos.algorithms.mopd import Mopd
from reframe_algos.algorithms.og_mopd import OgMopd
from reframe_algos.algorithms.sft import Sft
from reframe_algos.launch import train
from reframe_algos.recipes.schema import Recipe, load_recipe

__all__ = [
    "Algorithm",
    "GdGrpo",
    "Grpo",
    "Loss",
    "Mopd",
    "OgMopd",
    "Recipe",
    "Sft",
    "Target",
    "Tokens",
    "load_recipe",
    "train",
]
