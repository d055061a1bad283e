"""Running a recipe, in this process or on Ray."""

import os
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from reframe_agents.runtime.progress import stderr
from reframe_algos.recipes.schema import Recipe, load_recipe
from reframe_algos.runs.folder import RunFolder
from reframe_algos.training.stopping import deferred_signals
from reframe_algos.training.trainer import Trainer


def train(recipe: Recipe | str | os.PathLike[str] | Mapping[str, Any], **keys: Any) -> Path:
    """Run a recipe, with `keys` on top, and return the folder of the trained model.

    A run that was stopped resumes from its last checkpoint, and one that has finished is left as it is. On Ctrl-C or
    SIGTERM it saves, and then raises `KeyboardInterrupt` or `SystemExit`.
    """
    if keys or not isinstance(recipe, Recipe):
        recipe = load_recipe(dict(recipe) if isinstance(recipe, Recipe) else recipe, **keys)
    folder = RunFolder(recipe)
    with folder.locked():
        if folder.model.exists():
            stderr.print(f"{folder.path} has already finished.")
        elif recipe.on_ray:
            from reframe_algos.distributed.launch import train_on_ray

            train_on_ray(recipe)
        else:
            with closing(Trainer(recipe)) as trainer, deferred_signals() as stop:
                trainer.run(stop)
    return folder.model
