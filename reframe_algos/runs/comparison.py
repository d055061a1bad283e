"""Whether a recipe is the one that a stored run was made with."""

from collections.abc import Mapping
from typing import Any

from reframe_algos.recipes.schema import Recipe, released_algorithm_keys, storable
from reframe_env.files.overrides import flatten
from reframe_env.rules.settings import RELEASED_DEFAULTS, Scope, keys_of

# These change how a run is carried out and recorded, not what it learns.
_FREE_TO_CHANGE = {
    *("version", "out", "device", "workers", "rollout_batch", "micro_batch_tokens"),
    *("prefix_tree", "activation_checkpointing"),
    *("save_every", "keep_checkpoints", "trajectories_every", "max_skipped_share", "eval"),
    *(f"env.{name}" for name in keys_of(Scope.MACHINE)),
    *("engine", "engine_options", "engine_workers", "ray_address", "restarts", "overlap"),
    *("loggers", "project"),
    *("steps", "epochs"),  # which may rise: `RunFolder.added_steps` knows the number of rows
}
_PLACES = {"model", "data", "media_root", "env.prompts"}


def first_difference(stored: Mapping[str, Any], recipe: Recipe, *, by_content: bool) -> str | None:
    """Return a key that differs and matters, as "KEY=STORED, not NEW".

    Args:
        by_content: The run's inputs have fingerprints, so the paths that name them may change.
    """
    before = dict(flatten(RELEASED_DEFAULTS, "env.")) | dict(flatten(stored))
    before |= flatten(released_algorithm_keys(stored), "algorithm.")
    now = dict(flatten(storable(recipe)))

    free = set(_FREE_TO_CHANGE)
    if by_content:
        free |= _PLACES | _keys_of_teachers(recipe)
    elif _is_models_own(before.get("env.prompts")) and _is_models_own(now["env.prompts"]):
        free.add("env.prompts")  # its path is absolute, and `model` is compared

    held_out = 0 if before.get("eval.data") else before.get("eval.holdout", 0)
    if held_out != recipe.holdout:  # the one key of `eval` that changes what is trained on
        return f"eval.holdout={held_out}, not {recipe.holdout}"
    # A key that a later release added has no stored value, and must keep its default.
    chosen = recipe.model_dump(mode="json", exclude_defaults=True)
    chosen["algorithm"] = recipe.algorithm.model_dump(mode="json", exclude_defaults=True)
    added = {key: "its default" for key, _ in flatten(chosen) if key in now and key not in before}
    for key, value in (before | added).items():
        is_free = key in free or key.partition(".")[0] in free
        if not is_free and now.get(key, "unset") != value:
            return f"{key}={value}, not {now.get(key, 'this')}"
    return None


def _keys_of_teachers(recipe: Recipe) -> set[str]:
    """Return the algorithm's keys that name a model. A folder may share its name with a mode."""
    models = [name for name in recipe.algorithm.frozen_models.values() if name]
    keys = flatten(recipe.algorithm.model_dump(mode="json", exclude={"mode"}), "algorithm.")
    return {key for key, value in keys if value in models}


def _is_models_own(prompts: object) -> bool:
    return str(prompts).endswith("prompts.yaml")
