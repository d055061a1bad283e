"""Running a recipe, or each of its stages, in this process or on Ray."""

import gc
import os
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from reframe_agents.runtime.progress import stderr
from reframe_algos.recipes.reading import load_recipe
from reframe_algos.recipes.schema import Recipe
from reframe_algos.runs.folder import RunFolder
from reframe_algos.runs.loggers.registry import Loggers
from reframe_algos.runs.stages import StagesFolder
from reframe_algos.training.preflight import check_data, is_finished, require_no_later_results
from reframe_algos.training.stopping import deferred_signals
from reframe_algos.training.trainer import Trainer


def train(recipe: Recipe | str | os.PathLike[str] | Mapping[str, Any], **keys: Any) -> Path:
    """Run a recipe, with `keys` on top, and return the folder of the trained model.

    A run that was stopped resumes from its last checkpoint, and one that has finished is left as
    it is, provided that its recipe and its inputs are the same. With more `steps` or `epochs` it
    goes on. On an error, Ctrl-C or SIGTERM it saves, and then raises.
    """
    if isinstance(recipe, Recipe):
        recipe = dict(recipe)
    recipe = load_recipe(recipe, **keys)
    if recipe.stages:
        return _train_stages(recipe)
    return _train_one(recipe)


def _train_stages(recipe: Recipe) -> Path:
    folder = StagesFolder(recipe)
    with folder.locked():
        for stage in recipe.planned_stages().values():
            check_data(stage)  # now, so that a wrong path does not wait for the stages before it
            Loggers(stage.loggers)
        model = recipe.model
        for number, name in enumerate(recipe.stage_names, 1):
            stderr.print(f"Stage {number} of {len(recipe.stages)}: {name}")
            stage = recipe.stage(name, model)
            if RunFolder(stage).length_has_changed and not is_finished(stage):
                require_no_later_results(recipe, name)
            model = str(_train_one(stage))
            gc.collect()  # a trainer is full of cycles, and its weights must go before the next
        folder.publish(Path(model))
    return folder.model


def _train_one(recipe: Recipe) -> Path:
    folder = RunFolder(recipe)
    with folder.locked():
        if is_finished(recipe):
            stderr.print(f"{folder.path} has already finished. Raise steps to go on.")
        elif recipe.on_ray:
            from reframe_algos.distributed.launch import train_on_ray

            train_on_ray(recipe)
        else:
            with closing(Trainer(recipe)) as trainer, deferred_signals() as stop:
                trainer.run(stop)
    return folder.model
