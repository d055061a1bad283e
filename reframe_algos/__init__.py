"""How Reframe learns: the algorithms, and the one trainer that runs them."""

from reframe_algos.algorithm import Algorithm, Loss, Target, Tokens
from reframe_algos.gd_grpo import GdGrpo
from reframe_algos.grpo import Grpo
from reframe_algos.mopd import Mopd
from reframe_algos.og_mopd import OgMopd
from reframe_algos.recipe import Recipe, load_recipe
from reframe_algos.sft import Sft
from reframe_algos.trainer import train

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
