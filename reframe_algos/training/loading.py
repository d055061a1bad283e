"""Loading the models that a recipe names, and starting its engine."""

from functools import partial
from pathlib import Path

import torch

from reframe_agents.engines.engine import ENGINES, Engine
from reframe_agents.models.frozen import load_frozen
from reframe_agents.models.loading import load_model
from reframe_agents.models.model import Model
from reframe_agents.runtime.progress import stderr
from reframe_agents.runtime.seeds import derive_seed
from reframe_algos.recipes.schema import Recipe
from reframe_algos.team import Team
from reframe_algos.training.devices import require_small_model


def load_student(recipe: Recipe, resume: Path | None = None) -> Model:
    """Return the model to be trained, as the recipe names it or as a checkpoint holds it."""
    return load_model(
        str(resume / "model") if resume else recipe.model,
        recipe.env,
        adapter=recipe.adapter,
        device=recipe.device,
        resize=recipe.resize,
        train=True,
        lora=recipe.lora,
        train_vision=recipe.train_vision,
    )


def load_models(recipe: Recipe, resume: Path | None, team: Team) -> tuple[Model, dict[str, Model]]:
    """Return the model to train, and the algorithm's frozen ones by role."""
    if recipe.device == "auto" and not torch.cuda.is_available():
        require_small_model(recipe)
    # For a new adapter, which every rank must draw alike.
    torch.manual_seed(derive_seed(recipe.seed, "weights"))
    student = team.together(partial(load_student, recipe, resume))
    if team.leads:
        workers = f", with {team.size} workers" if team.size > 1 else ""
        stderr.print(f"Training on {student.hardware}{workers}.")
    loaded = {}
    for name in dict.fromkeys(recipe.frozen_models.values()):
        loaded[name] = team.together(partial(load_frozen, name, student))
        if loaded[name].network is not student.network:
            team.layout.shard(loaded[name])  # at once, so that no more than one is ever whole
    team.layout.shard(student)
    return student, {role: loaded[name] for role, name in recipe.frozen_models.items()}


def start_sampler(recipe: Recipe, model: Model, team: Team) -> Engine:
    """Start the engine that plays `model`, beside it in this process."""
    with team.layout.whole(model):
        return ENGINES[recipe.engine].start(
            model, recipe.sampling, recipe.engine_options, train=True
        )
