"""A recipe: everything that decides a run, from YAML and `key=value` overrides."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import yaml
from pydantic import (
    BaseModel,
    Field,
    InstanceOf,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
    field_serializer,
    field_validator,
    model_validator,
)

from reframe_agents.engines.engine import EngineName
from reframe_agents.engines.registry import DEFAULT_MODEL
from reframe_agents.engines.sampling import Sampling
from reframe_agents.models.loading import Lora, Resize
from reframe_agents.models.notes import read_notes
from reframe_algos.algorithms.base import Algorithm
from reframe_algos.algorithms.gd_grpo import GdGrpo
from reframe_algos.algorithms.registry import (
    build_algorithm,
    describe_algorithm,
    dotted_keys,
    merge_algorithms,
)
from reframe_algos.recipes.optimizer import Optimizer
from reframe_env import InputError, Settings
from reframe_env.errors import error_context, explain, suggest
from reframe_env.files.text import merge, read_overrides, read_yaml
from reframe_env.files.versions import check_version

VERSION = 1
RESOLVED = "# The resolved recipe of this run.\n"
SHIPPED = Path(__file__).parent


class Evaluation(BaseModel, frozen=True, extra="forbid"):
    """Greedy scores on held-out `data`: before training, `every` so many steps, and at the end."""

    data: str
    every: PositiveInt = 50
    limit: PositiveInt | None = None


class Recipe(BaseModel, frozen=True, extra="forbid", coerce_numbers_to_str=True):
    """`docs/training.md` describes each key. The defaults are the paper's, for GD-GRPO, but for top-p."""

    version: int = VERSION
    model: str = DEFAULT_MODEL
    adapter: str | None = None
    data: str
    media_root: str | None = None
    out: str = "runs/train"
    steps: PositiveInt | None = None
    questions: PositiveInt = 128
    seed: int = 42
    algorithm: InstanceOf[Algorithm] = GdGrpo()
    env: Settings = Settings()
    sampling: Sampling = Sampling()
    optimizer: Optimizer = Optimizer()
    lora: Lora | None = None
    train_vision: bool = False
    resize: Resize = "auto"

    # The rest change how a run is carried out and recorded, not what it learns.
    device: str = "auto"
    engine: EngineName = "transformers"
    engine_options: dict[str, Any] = {}
    workers: PositiveInt = 1
    engine_workers: NonNegativeInt = 0
    ray_address: str | None = None
    restarts: NonNegativeInt = 3
    rollout_batch: PositiveInt = 64
    micro_batch_tokens: PositiveInt = 16384
    prefix_tree: bool = True
    activation_checkpointing: bool = False
    save_every: PositiveInt = 50
    keep_checkpoints: PositiveInt | None = None
    trajectories_every: PositiveInt = 10
    max_skipped_share: float = Field(0.05, ge=0, le=1)
    eval: Evaluation | None = None

    @property
    def on_ray(self) -> bool:
        return self.workers > 1 or self.engine_workers > 0 or self.ray_address is not None

    @property
    def frozen_models(self) -> dict[str, str]:
        return {role: name or self.model for role, name in self.algorithm.frozen_models.items()}

    def steps_for(self, rows: int) -> int:
        return self.steps or math.ceil(rows / self.questions) * self.algorithm.updates_per_batch

    @model_validator(mode="before")
    @classmethod
    def _inherit_settings(cls, keys: Any) -> Any:
        """A model that we saved is prompted as it was trained, unless `env` says otherwise."""
        env = keys.get("env") or {}
        if isinstance(env, Settings):
            env = env.model_dump(exclude_unset=True)
        return (
            keys | {"env": read_notes(str(keys.get("model", DEFAULT_MODEL))) | env}
            if isinstance(env, dict)
            else keys
        )

    @field_validator("model", "data", "media_root", "out", mode="before")
    @classmethod
    def _accept_paths(cls, value: Any) -> Any:
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    @field_validator("algorithm", mode="before")
    @classmethod
    def _build_algorithm(cls, value: Any) -> Algorithm:
        return value if isinstance(value, Algorithm) else build_algorithm(value)

    @field_serializer("algorithm")
    def _describe_algorithm(self, algorithm: Algorithm) -> dict[str, Any]:
        return describe_algorithm(algorithm)

    @model_validator(mode="after")
    def _can_run(self) -> Self:
        check_version(self.version, VERSION)
        if self.engine_workers and self.engine != "vllm":
            raise ValueError(
                "engine_workers is for vLLM alone. Set engine=vllm, or engine_workers=0"
            )
        if self.on_ray and self.device not in ("auto", "cpu", "cuda"):
            raise ValueError(
                f"device is {self.device}, but Ray gives each worker its GPU. Set device=cuda"
            )
        if self.sampling.temperature == 0:
            raise ValueError(
                "sampling.temperature is 0, so every rollout would be the same. Give a positive value"
            )
        return self


def shipped_recipes() -> dict[str, Path]:
    return {
        path.relative_to(SHIPPED).with_suffix("").as_posix(): path
        for path in sorted(SHIPPED.rglob("*.yaml"))
    }


def load_recipe(
    source: str | os.PathLike[str] | Mapping[str, Any], overrides: Sequence[str] = (), **keys: Any
) -> Recipe:
    """Return a recipe from a YAML file, a shipped name or a mapping, under `overrides` such as "optimizer.lr=1e-5"."""
    given = dict(source) if isinstance(source, Mapping) else _read(os.fspath(source), ())
    # So that algorithm=NAME holds beside algorithm.KEY=VALUE.
    pairs = [re.sub(r"^algorithm=(?=\w)", "algorithm.name=", pair) for pair in overrides]
    for changes in (read_overrides(pairs), keys):
        given = _merge(given, changes)
    try:
        return Recipe.model_validate(given)
    except ValidationError as error:
        name = "The recipe" if isinstance(source, Mapping) else os.fspath(source)
        raise InputError(f"{name}: {explain(error, known=dotted_keys(Recipe))}") from None


def recipe_text(recipe: Recipe) -> str:
    return RESOLVED + yaml.safe_dump(
        recipe.model_dump(mode="json"), sort_keys=False, allow_unicode=True
    )


def _merge(keys: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    def opened(key: str, value: Any) -> Any:
        """Return a value that `changes` reaches into as a mapping."""
        return (
            value.model_dump()
            if isinstance(value, BaseModel) and isinstance(changes.get(key), Mapping)
            else value
        )

    merged = merge({key: opened(key, value) for key, value in keys.items()}, changes)
    if "algorithm" in keys and "algorithm" in changes:
        merged["algorithm"] = merge_algorithms(keys["algorithm"], changes["algorithm"])
    return merged


def _read(name: str, within: tuple[Path, ...]) -> dict[str, Any]:
    """Read a recipe over the one that it `extends`, which is a shipped name or a path from its own folder."""
    shipped = shipped_recipes()
    path = (within[-1].parent if within else Path()) / Path(name).expanduser()
    if not path.is_file():
        if name not in shipped:
            raise InputError(
                f"The recipe {name!r} is neither a file nor a shipped name. {suggest(name, shipped)}"
            )
        path = shipped[name]
    if path.resolve() in within:
        raise InputError(f"{path} extends itself. Remove its `extends`.")
    keys = read_yaml(path)
    if "extends" not in keys:
        return keys
    with error_context(str(path)):
        return _merge(_read(str(keys.pop("extends")), (*within, path.resolve())), keys)
