"""Keeping a run that was meant for a GPU off the CPU."""

from reframe_agents.models.bases import base_of
from reframe_agents.models.location import locate
from reframe_agents.models.pretrained import explained, load_shapes
from reframe_algos.recipes.schema import Recipe
from reframe_env import InputError

MAX_CPU_PARAMETERS = 4 * 10**9


def require_small_model(recipe: Recipe) -> None:
    """Refuse a large model, in a run for which `device: auto` has found no GPU."""
    location = locate(recipe.model)
    with explained(location.name):
        count = load_shapes(base_of(location)).num_parameters()
    if count > MAX_CPU_PARAMETERS:
        raise InputError(
            f"No GPU was found, and {recipe.model} has {count / 1e9:.1f} billion parameters. Check "
            "that `nvidia-smi` shows a GPU, with a driver new enough for torch's CUDA. To train on "
            "the CPU all the same, set device=cpu."
        )
