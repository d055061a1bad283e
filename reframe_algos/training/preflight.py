"""What is known of a run before any weight is loaded: whether it can work, and its memory."""

import math
import random
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from reframe_agents import OraclePolicy, Rollouts
from reframe_agents.engines.engine import ENGINES, check_engine
from reframe_agents.evaluation import require_answer
from reframe_agents.models.chat import Chat
from reframe_agents.models.frozen import check_same_tokens
from reframe_agents.models.loading import base_model, load_skeleton
from reframe_agents.models.segments import num_tokens
from reframe_agents.runtime.cluster import require_ray
from reframe_algos.recipes.memory import Load, Shape, estimate, peak
from reframe_algos.recipes.schema import Recipe
from reframe_algos.runs.folder import RunFolder
from reframe_algos.runs.loggers.registry import Loggers
from reframe_algos.runs.stages import StagesFolder
from reframe_algos.training import released
from reframe_algos.training.rows import load_rows
from reframe_env import InputError, Sample, load_dataset
from reframe_env.errors import error_context

_ROWS_TRIED = 16
CARD_GB = 80.0


@dataclass(frozen=True)
class Plan:
    """A run that could start, with its `memory` on a GPU of `card_gb`, or on a CPU if None."""

    rows: int
    steps: int
    load: Load
    memory: dict[str, dict[str, int]]
    card_gb: float | None

    @property
    def peak_gb(self) -> float:
        return peak(self.memory) / 1e9


def check_data(recipe: Recipe) -> None:
    """Raise an `InputError` if a file of rows cannot be opened."""
    for data in (recipe.data, recipe.eval and recipe.eval.data):
        if data:
            load_dataset(data, recipe.env, media_root=recipe.media_root)


def is_finished(recipe: Recipe) -> bool:
    """Return whether the recipe's folder has its result. Refuse other inputs, or fewer steps."""
    folder = RunFolder(recipe)
    if not folder.final.is_current and not folder.length_has_changed:
        return False
    rows, _ = load_rows(recipe)
    folder.check_inputs(rows.samples, rows.groups)
    released.check_rows(folder, rows)
    return not folder.added_steps(rows.count) and folder.final.is_current


def require_no_later_results(recipe: Recipe, name: str) -> None:
    """Refuse to train a stage further if a later one has already started from its model."""
    names = recipe.stage_names
    for later in names[names.index(name) + 1 :]:
        folder = RunFolder(recipe.stage(later, recipe.model))
        if folder.has_results():
            raise InputError(
                f"The stage {name} is to take more steps, but {later} was trained from the model "
                f"that it has now. Rename {folder.path} to have that trained again, or raise "
                f"the last stage alone: stages.{names[-1]}.steps=N."
            )


def check(recipe: Recipe, pending: Collection[Path] = ()) -> tuple[int, Shape, list[Shape], Load]:
    """Raise the `InputError` that the run would, as far as small files and a few rows can tell.

    Args:
        pending: Models that earlier stages will write. The recipe's own stands in for them.

    Returns:
        The number of rows, and the sizes of the model, of the frozen ones and of an episode.
    """
    check_engine(recipe.engine, recipe.sampling, recipe.engine_options)
    Loggers(recipe.loggers)
    if recipe.on_ray:
        require_ray()
    rows, _ = load_rows(recipe)
    student = load_skeleton(recipe.model, recipe.env, adapter=recipe.adapter)
    ENGINES[recipe.engine].check_model(student)
    others = []
    for name in dict.fromkeys(recipe.frozen_models.values()):
        if Path(name).expanduser().absolute() in pending:
            name = recipe.model
        if not recipe.lora or base_model(name) != base_model(recipe.model):
            frozen = load_skeleton(name, recipe.env, adapter=recipe.adapter)
            check_same_tokens(frozen, student)
            others.append(Shape.of(frozen.adapter))
    load = _measure_load(recipe, rows.samples, student.chat)
    return rows.count, Shape.of(student.adapter), others, load


def plan(recipe: Recipe, card_gb: float | None = None) -> Plan:
    """Check a recipe, and that it could fit GPUs of `card_gb`: this machine's, or else 80."""
    _check_folder(recipe)
    is_finished(recipe)  # which refuses fewer steps
    return _plan(recipe, card_gb)


def plan_stages(recipe: Recipe, card_gb: float | None = None) -> dict[str, tuple[Recipe, Plan]]:
    """Return each stage's recipe and plan. Stages not yet trained are sized by the first model."""
    StagesFolder(recipe).check()
    plans = {}
    pending: list[Path] = []
    model = recipe.model
    for name in recipe.stage_names:
        stage = recipe.stage(name, model)
        folder = RunFolder(stage)
        with error_context(f"stage {name}"):
            if not pending:
                _check_folder(stage)
            is_done = not pending and is_finished(stage)
            if not is_done and folder.model.exists():
                require_no_later_results(recipe, name)
            planned = _plan(stage, card_gb, pending)
        if pending:
            stage = stage.model_copy(update={"model": str(pending[-1])})
        plans[name] = (stage, planned)
        if is_done:
            model = str(folder.model)
        else:
            pending.append(folder.model.absolute())
    return plans


def _check_folder(recipe: Recipe) -> None:
    folder = RunFolder(recipe)
    folder.check()
    if folder.has_results():
        rows, _ = load_rows(recipe)
        folder.check_inputs(rows.samples, rows.groups)
        released.check_rows(folder, rows)


def _plan(recipe: Recipe, card_gb: float | None, pending: Collection[Path] = ()) -> Plan:
    rows, shape, others, load = check(recipe, pending)
    on_gpu = recipe.device != "cpu"
    card = card_gb or _own_card_gb()
    memory = estimate(recipe, shape, others, load, on_gpu=on_gpu, card_bytes=card * 1e9 * on_gpu)
    if on_gpu:
        _require_fit(recipe, shape, memory, card)
    return Plan(rows, recipe.steps_for(rows), load, memory, card if on_gpu else None)


def _own_card_gb() -> float:
    if torch.cuda.is_available():
        return torch.cuda.mem_get_info()[1] / 1e9
    return CARD_GB


def _require_fit(
    recipe: Recipe, shape: Shape, memory: dict[str, dict[str, int]], card_gb: float
) -> None:
    """Refuse on the sizes that are exact. Activations are only estimated."""
    fixed_gb = (sum(memory["held"].values()) + memory["update"]["gradients"]) / 1e9
    if fixed_gb > card_gb:
        raise InputError(
            f"The weights, gradients and optimiser state alone take {fixed_gb:.0f} GB on each GPU, "
            "which has "
            f"{card_gb:.0f}. Raise workers from {recipe.workers}"
            + ("." if recipe.lora else ", or add lora.rank=16.")
        )
    loading_gb = sum(memory["start"].values()) / 1e9
    if loading_gb > card_gb:
        raise InputError(
            "Each worker loads the whole model before it keeps its shard, "
            f"which takes {loading_gb:.0f} GB, and its "
            f"GPU has {card_gb:.0f}. "
            + ("Use a smaller model." if recipe.lora else "Add lora.rank=16, or use a smaller one.")
        )
    weights_gb = 2 * (shape.language + shape.tower) / 1e9
    share_gb = memory["rollout"].get("vLLM", math.inf) / 1e9
    if share_gb < weights_gb:
        raise InputError(
            f"vLLM is given {share_gb:.0f} GB, and its weights alone take {weights_gb:.0f}. "
            "Raise engine_options.gpu_memory_utilization."
        )


def _measure_load(recipe: Recipe, samples: Sequence[Sample], chat: Chat) -> Load:
    """Take the longest of some rows as the oracle plays them, with every turn at its limit."""
    env = recipe.env
    algorithm = recipe.algorithm
    rollouts = Rollouts(OraclePolicy(), env, chat=chat)
    loads = []
    errors = []
    for index in range(0, len(samples), math.ceil(len(samples) / _ROWS_TRIED)):
        try:
            sample = samples[index]
            if algorithm.needs_answers:
                require_answer(sample)
            specs = algorithm.episodes([sample], progress=0, rng=random.Random(0))
            longest = [replace(spec, drop_original=False) for spec in specs[:1]]
            for trajectory in rollouts.play(longest):
                first = trajectory.turns[0]
                last = trajectory.turns[-1]
                limit = rollouts.turn_limit(sample)
                reply = min(len(trajectory.turns) * limit, env.episode_tokens or env.context_tokens)
                returned = num_tokens(last.context) - num_tokens(first.context)
                loads.append(Load(num_tokens(first.context), reply, max(0, returned), len(specs)))
        except InputError as error:
            errors.append(error)
    if errors and not loads:
        raise errors[0]
    return max(
        loads, key=lambda load: load.prompt + load.reply + load.returned, default=Load(1, 1, 0, 1)
    )
