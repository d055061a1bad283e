"""A recipe: everything that decides a run."""

import math
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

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
from reframe_agents.runtime.secrets import without_secrets
from reframe_algos.algorithms.base import Algorithm
from reframe_algos.algorithms.gd_grpo import GdGrpo
from reframe_algos.algorithms.registry import (
    build_algorithm,
    describe_algorithm,
    dotted_keys,
)
from reframe_algos.recipes.optimizer import Optimizer
from reframe_algos.recipes.overlay import NOT_IN_A_STAGE, overlay
from reframe_env import InputError, Settings
from reframe_env.errors import error_context, explain
from reframe_env.files.text import MAX_YAML_BYTES, read_text
from reframe_env.files.versions import check_version
from reframe_env.files.yaml_files import read_yaml, yaml_text

VERSION = 2  # a run of version 1 keeps the defaults of 0.1.0
_RESOLVED = "# The resolved recipe of this run.\n"
_STAGE_NAME = re.compile(r"[^\W_][\w-]{0,99}")


class Evaluation(BaseModel, frozen=True, extra="forbid"):
    """When and on which rows the model's greedy play is scored.

    Attributes:
        data: Held-out rows.
        holdout: Without `data`, how many of the training rows to set aside instead, by picture.
        every: Steps between scores. There is also one at the end.
        limit: The most rows to play.
        keep_best: Keep the model with the best held-out accuracy, as `best` in the run's folder.
        patience: Stop early once so many held-out scores in a row are no better than the best.
    """

    data: str | None = None
    holdout: NonNegativeInt = 0
    every: PositiveInt = 50
    limit: PositiveInt | None = None
    keep_best: bool = True
    patience: PositiveInt | None = None

    @field_validator("data", mode="before")
    @classmethod
    def _accept_paths(cls, value: Any) -> Any:
        return os.fspath(value) if isinstance(value, os.PathLike) else value


class Recipe(BaseModel, frozen=True, extra="forbid", coerce_numbers_to_str=True):
    """A run's keys. The defaults are the paper's, but top-p.

    Attributes:
        version: Of the recipe's format. A run that 0.1.0 began has 1, and keeps its defaults.
        model: A hub id or a folder, with a whole model or a PEFT adapter, in safetensors.
        adapter: Your own adapter for the model's family, as `module:Class`, or `generic`.
        data: The questions.
        media_root: The folder from which the rows' relative paths start.
        out: The run's folder.
        steps: The run's length in optimiser steps. Raise it, and a finished run goes on.
        epochs: Its length in passes over the rows, such as 1.5. With neither key, it is one.
        questions: In a batch.
        group_by_media: Keep rows on one picture or video next to each other in the shuffled order,
            so that a batch computes their shared prefix once.
        seed: Decides the order of the rows, the dropout and every sample.
        algorithm: A name, or `name` and that algorithm's keys.
        env: The task's settings, over those saved with `model`.
        sampling: How the rollouts are sampled.
        optimizer: The optimiser and its schedule.
        lora: Train an adapter in place of all weights. An adapter given as `model` is trained
            further with this, and merged without.
        train_vision: Train the vision tower too, which turns the feature cache off.
        resize: What resizes pictures: `pillow` or `torch`. `auto` is torch on a GPU.
        stages: Several runs in a row, each with a `name` and keys of its own.
        device: `cpu`, `cuda` or, for one process, `cuda:N`.
        engine: What plays the rollouts.
        engine_options: For vLLM.
        workers: Processes that train together, on Ray, with a GPU each.
        engine_workers: Further processes that only play rollouts, with a GPU each.
        overlap: Have the engine workers play the next batch while this one is trained on. Its
            episodes are then one step old, which an importance weight corrects.
        ray_address: A cluster's head, as HOST:PORT or `auto`. By default a private Ray is started.
        restarts: How often Ray starts the workers again after one has died.
        rollout_batch: Episodes that a worker plays at a time, which bounds the rollouts' memory.
        micro_batch_tokens: Tokens scored in one pass. It bounds memory, and changes no gradient.
        prefix_tree: Compute shared prefixes once.
        activation_checkpointing: Compute each layer again in the backward pass, to save memory.
        save_every: Steps between checkpoints, rounded up to a batch's end. The last has one too.
        keep_checkpoints: How many of the newest to keep. By default, all.
        trajectories_every: Batches between those whose episodes are stored. The last is stored too.
        max_skipped_share: The share of unusable rows at which a run stops.
        eval: Scores of the model's own greedy play, the best model, and stopping early.
        loggers: Where metrics go besides `metrics.jsonl`: any of `tensorboard`, `wandb`, `trackio`
            and your own `module:object`.
        project: The project that a tracker files the run under.
    """

    version: int = VERSION
    model: str = DEFAULT_MODEL
    adapter: str | None = None
    data: str
    media_root: str | None = None
    out: str = "runs/train"
    steps: PositiveInt | None = None
    epochs: float | None = Field(None, gt=0, allow_inf_nan=False)
    questions: PositiveInt = 128
    group_by_media: bool = False
    seed: int = 42
    algorithm: InstanceOf[Algorithm] = GdGrpo()
    env: Settings = Settings()
    sampling: Sampling = Sampling()
    optimizer: Optimizer = Optimizer()
    lora: Lora | None = None
    train_vision: bool = False
    resize: Resize = "auto"
    stages: tuple[dict[str, Any], ...] = ()

    # The rest change how a run is carried out and recorded, not what it learns.
    device: str = "auto"
    engine: EngineName = "transformers"
    engine_options: dict[str, Any] = Field({}, repr=False)
    workers: PositiveInt = 1
    engine_workers: NonNegativeInt = 0
    overlap: bool = False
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
    loggers: tuple[str, ...] = ("tensorboard",)
    project: str = Field("reframe", pattern=r"^\w[\w.-]*$", max_length=100)

    @property
    def on_ray(self) -> bool:
        return self.workers > 1 or self.engine_workers > 0 or self.ray_address is not None

    @property
    def frozen_models(self) -> dict[str, str]:
        return {role: name or self.model for role, name in self.algorithm.frozen_models.items()}

    @property
    def holdout(self) -> int:
        """How many rows of `data` may be kept from training."""
        if self.eval is None or self.eval.data:
            return 0
        return self.eval.holdout

    @property
    def patience(self) -> int | None:
        return self.eval.patience if self.eval else None

    @property
    def stage_names(self) -> list[str]:
        return [str(stage["name"]) for stage in self.stages]

    def steps_for(self, rows: int) -> int:
        """Return the number of optimiser steps, for so many training rows."""
        if self.steps:
            return self.steps
        # Rounded first, since 1.1 * 10 is a little over 11 in binary.
        batches = math.ceil(round((self.epochs or 1) * rows / self.questions, 9))
        return max(1, batches) * self.algorithm.updates_per_batch

    def stage(self, name: str, model: str) -> "Recipe":
        """Return the recipe of one stage, which starts from `model`."""
        own = dict(self.stages[self.stage_names.index(name)])
        del own["name"]
        common = dict(self) | {"model": model, "out": str(Path(self.out, name)), "stages": ()}
        with error_context(f"stage {name}"):
            try:
                return Recipe.model_validate(overlay(common, own))
            except ValidationError as error:
                raise InputError(explain(error, known=dotted_keys(Recipe))) from None

    def planned_stages(self) -> dict[str, "Recipe"]:
        """Return each stage's recipe, with the first model standing in for the later ones."""
        return {name: self.stage(name, self.model) for name in self.stage_names}

    @model_validator(mode="before")
    @classmethod
    def _inherit_settings(cls, keys: Any) -> Any:
        """A model that we saved is prompted as it was trained, unless `env` says otherwise."""
        env = keys.get("env") or {}
        if isinstance(env, Settings):
            env = env.model_dump(exclude_unset=True)
        if not isinstance(env, dict):
            return keys
        if keys.get("stages"):  # each stage inherits from the model that it starts from
            return keys | {"env": env}
        return keys | {"env": read_notes(str(keys.get("model", DEFAULT_MODEL))) | env}

    @field_validator("stages")
    @classmethod
    def _stages_have_names(cls, stages: tuple[dict[str, Any], ...]) -> tuple[dict[str, Any], ...]:
        taken = {"model"}
        for number, stage in enumerate(stages, 1):
            if stage.get("name") is None:
                raise ValueError(f"stage {number} has no name. Give it one, for its folder")
            name = str(stage["name"])
            if not _STAGE_NAME.fullmatch(name):
                raise ValueError(f"{name!r:.60} cannot name a folder. Use letters, digits, - and _")
            if name.casefold() in taken:
                raise ValueError(f"the name {name!r} is taken. Give each stage its own")
            taken.add(name.casefold())
            for key in NOT_IN_A_STAGE:
                if key in stage:
                    raise ValueError(f"{name} sets {key}. Move that key to the top of the recipe")
        return stages

    @field_validator("model", "data", "media_root", "out", mode="before")
    @classmethod
    def _accept_paths(cls, value: Any) -> Any:
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    @field_validator("loggers", mode="before")
    @classmethod
    def _accept_names(cls, value: Any) -> Any:
        if isinstance(value, str):
            return [name.strip() for name in value.split(",")]
        return () if value is None else value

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
        without_secrets(self.engine_options)  # which has every later message hide them
        if self.steps and self.epochs:
            raise ValueError("steps and epochs are both given. Keep one")
        if self.stages:
            self.planned_stages()  # which checks each
            return self
        if self.overlap:
            self._check_overlap()
        if self.on_ray and self.device not in ("auto", "cpu", "cuda"):
            raise ValueError(
                f"device is {self.device}, but Ray gives each worker its GPU. Set device=cuda"
            )
        if self.optimizer.name == "muon" and (self.lora is None or self.workers > 1):
            raise ValueError(
                "optimizer.name is muon, which trains a LoRA adapter on one worker. "
                "Set lora.rank and workers=1, or optimizer.name=adamw"
            )
        if self.sampling.temperature == 0:
            raise ValueError(
                "sampling.temperature is 0, so every rollout would be the same. "
                "Give a positive value"
            )
        return self

    def _check_overlap(self) -> None:
        if not self.engine_workers:
            raise ValueError(
                "overlap needs engines on workers of their own, which play while the trainer "
                "updates. Set engine_workers=1 or more, or overlap=false"
            )
        if not self.algorithm.corrects_staleness:
            raise ValueError(
                "overlap trains on episodes that older weights played, and this algorithm's loss "
                "does not correct for that. Set overlap=false"
            )
        if self.algorithm.updates_per_batch > 1:
            raise ValueError(
                "overlap would train on episodes that are more than one step old. "
                "Set algorithm.updates_per_batch=1, or overlap=false"
            )


def storable(recipe: Recipe) -> dict[str, Any]:
    """Return a recipe's keys as they may be stored or shown: without any key or token."""
    return without_secrets(recipe.model_dump(mode="json"))


def recipe_text(recipe: Recipe) -> str:
    """Return the text of a run's `recipe.yaml`."""
    return _RESOLVED + yaml_text(storable(recipe))


def released_algorithm_keys(stored: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return the keys that make today's algorithm train as a stored recipe of 0.1.0 did."""
    is_warm_up = "other_modes" in stored.get("algorithm", ())  # `sft`, or a subclass of it
    if stored.get("version") == 1 and is_warm_up:
        return {"no_call_weight": 1.0}
    return {}


def read_resolved(path: Path) -> dict[str, Any] | None:
    """Return the keys of a recipe that a run wrote, or None if the file is absent or a user's."""
    if path.is_file() and read_text(path, MAX_YAML_BYTES).startswith(_RESOLVED):
        return read_yaml(path)
    return None
