"""Engines that play from their own copy of a model, away from its trainer."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Protocol

import torch
from torch import Tensor

from reframe_agents.engines.sampling import Sampling
from reframe_agents.engines.transformers_engine import TransformersPolicy
from reframe_agents.engines.vllm import VllmSampler
from reframe_agents.engines.vllm_route import Route, choose_route
from reframe_agents.models.loading import load_skeleton
from reframe_agents.models.model import Model
from reframe_agents.policy import Policy
from reframe_algos.recipes.schema import Recipe
from reframe_algos.training.loading import load_student


class Replica(Protocol):
    """Made beside the trainer, from a recipe and its model, and then sent to each engine worker."""

    def weights(self, model: Model) -> Iterator[tuple[str, Tensor]]:
        """On the trainer's side, yield what `load` needs of the model as it is now."""

    def start(self) -> Policy:
        """On the worker's side, start the engine."""

    def load(self, weights: Iterable[tuple[str, Tensor]], version: int) -> None: ...

    def draw_by(self, sampling: Sampling) -> None: ...


class TransformersReplica:
    """Loads the model as the trainer does, and is sent the trained weights alone."""

    def __init__(self, recipe: Recipe, model: Model) -> None:
        self.recipe = recipe

    def weights(self, model: Model) -> Iterator[tuple[str, Tensor]]:
        yield from model.trained_parameters().items()

    def start(self) -> Policy:
        recipe = self.recipe
        self._model = load_student(recipe)
        self._policy = TransformersPolicy(self._model, recipe.sampling)
        return self._policy

    @torch.no_grad()
    def load(self, weights: Iterable[tuple[str, Tensor]], version: int) -> None:
        for name, weight in weights:
            self._model.network.get_parameter(name).copy_(weight)
        self._version = version

    def draw_by(self, sampling: Sampling) -> None:
        with self._policy.playing(self._version, sampling):
            pass  # it keeps both until it is given others


class VllmReplica:
    """vLLM reads the base itself, so the worker loads no weights with transformers."""

    def __init__(self, recipe: Recipe, model: Model) -> None:
        self.recipe = recipe
        self.route: Route = choose_route(model, recipe.engine_options, train=True)
        self.stop_ids = model.chat.stop_ids

    def weights(self, model: Model) -> Iterator[tuple[str, Tensor]]:
        return self.route.weights(model)

    def start(self) -> Policy:
        recipe = self.recipe
        model = load_skeleton(recipe.model, recipe.env, adapter=recipe.adapter)
        model.chat.stop_ids = self.stop_ids  # a skeleton has not read generation_config.json
        self._sampler = VllmSampler(model, recipe.sampling, recipe.engine_options, self.route)
        return self._sampler

    def load(self, weights: Iterable[tuple[str, Tensor]], version: int) -> None:
        self._sampler.load(weights, version)

    def draw_by(self, sampling: Sampling) -> None:
        self._sampler.sampling = sampling


REPLICAS: Mapping[str, Callable[[Recipe, Model], Replica]] = {
    "transformers": TransformersReplica,
    "vllm": VllmReplica,
}
