"""vLLM engines as Ray actors on GPUs of their own, which get weights through the object store."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import ray
import torch
from torch import Tensor

from reframe_agents import Context, Reply
from reframe_agents.engines.sampling import Sampling
from reframe_agents.engines.vllm import VllmPolicy
from reframe_agents.engines.vllm_weights import merged_weights
from reframe_agents.models.loading import load_model
from reframe_agents.models.model import Model
from reframe_agents.runtime.seeds import derive_seed
from reframe_algos.recipes.schema import Recipe
from reframe_algos.team import Team
from reframe_env import InputError
from reframe_env.media.renderer import PillowRenderer

_BUCKET_BYTES = 2**28


class _Server:
    """An actor that holds one engine."""

    def start(self, recipe: Recipe, cwd: str) -> torch.dtype:
        with suppress(OSError):
            os.chdir(cwd)
        model = load_model(recipe.model, recipe.env, adapter=recipe.adapter, device=recipe.device)
        self.policy = VllmPolicy(model, recipe.sampling, recipe.engine_options, train=False)
        self.renderer = PillowRenderer(recipe.env)
        return self.policy.dtype

    def load(self, buckets: Sequence[Any], version: int) -> None:
        self.policy.load((pair for bucket in buckets for pair in ray.get(bucket)), version)

    def act(
        self, contexts: Sequence[Context], seeds: Sequence[int], sampling: Sampling
    ) -> list[Reply]:
        self.policy.sampling = sampling
        return self.policy.act(
            [replace(context, render=self.renderer.render) for context in contexts], seeds=seeds
        )


class RemoteEngines:
    """A rank's handle on its share of the engines. The leader owns them: they restart with it."""

    def __init__(self, recipe: Recipe, model: Model, team: Team) -> None:
        self.model = model
        self.team = team
        self.chat = model.chat
        self.settings = model.settings
        self._sampling = recipe.sampling
        self._version = -1
        self._servers: list[Any] = []
        self._dtype = team.lead(partial(self._start, recipe))
        servers = ray.cloudpickle.loads(team.lead(lambda: ray.cloudpickle.dumps(self._servers)))
        self._own = servers[team.rank :: team.size] or [servers[team.rank % len(servers)]]

    @contextmanager
    def playing(self, version: int, sampling: Sampling) -> Iterator[None]:
        if version != self._version:
            self.team.lead(partial(self._sync, version))
        self._sampling = sampling
        self._version = version
        yield

    def act(self, contexts: Sequence[Context], *, seeds: Sequence[int]) -> list[Reply]:
        """A question always goes to the same engine, whose prefix cache holds it."""
        shares: list[list[int]] = [[] for _ in self._own]
        for place, context in enumerate(contexts):
            shares[derive_seed(context.episode.sample.id) % len(shares)].append(place)
        bare = [replace(context, render=_no_pixels, dialect=None) for context in contexts]
        calls = [
            server.act.remote(
                [bare[place] for place in share], [seeds[place] for place in share], self._sampling
            )
            for server, share in zip(self._own, shares, strict=True)
        ]
        replies = dict(zip(chain(*shares), chain(*_results(calls)), strict=True))
        return [replies[place] for place in range(len(contexts))]

    def close(self) -> None:
        for server in self._servers:
            ray.kill(server)

    def _start(self, recipe: Recipe) -> torch.dtype:
        actor = ray.remote(
            num_cpus=1, num_gpus=int(recipe.device == "cuda"), scheduling_strategy="DEFAULT"
        )(_Server)
        self._servers = [actor.remote() for _ in range(recipe.engine_workers)]
        return _results([server.start.remote(recipe, str(Path.cwd())) for server in self._servers])[
            0
        ]

    def _sync(self, version: int) -> None:
        buckets = [ray.put(bucket) for bucket in _buckets(merged_weights(self.model, self._dtype))]
        _results([server.load.remote(buckets, version) for server in self._servers])


def _buckets(weights: Iterable[tuple[str, Tensor]]) -> Iterator[list[tuple[str, Tensor]]]:
    bucket: list[tuple[str, Tensor]] = []
    for name, weight in weights:
        # A copy, since a view would take all of its storage along.
        bucket.append((name, weight.to("cpu", copy=True)))
        if sum(held.nbytes for _, held in bucket) >= _BUCKET_BYTES:
            yield bucket
            bucket = []
    yield bucket


def _results(calls: list[Any]) -> list[Any]:
    try:
        return ray.get(calls)
    except ray.exceptions.RayTaskError as error:
        raise (error.cause if isinstance(error.cause, InputError) else error) from None


def _no_pixels(_views: object) -> list[Any]:
    raise RuntimeError("A context on its way to an engine has no renderer.")
