"""A run's folder: the resolved recipe, metrics, trajectories, checkpoints and the final model."""

import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from reframe_agents import Trajectory, Turn
from reframe_agents.models.chat import Chat
from reframe_agents.records.schema import write_records
from reframe_algos.algorithms.base import Target
from reframe_algos.recipes.schema import RESOLVED, Recipe, recipe_text
from reframe_algos.runs.checkpoint import list_checkpoints
from reframe_algos.runs.durable import sweep
from reframe_algos.runs.tensorboard import Board
from reframe_env import InputError
from reframe_env.files.text import MAX_YAML_BYTES, read_text
from reframe_env.files.writing import flush, hold_lock, replacing, write_whole
from reframe_env.files.yaml_files import read_yaml
from reframe_env.rules.settings import Scope, keys_of

VERSION = 1
# These change how a run is carried out and recorded, not what it learns.
_FREE_TO_CHANGE = {
    *("out", "device", "workers", "rollout_batch", "micro_batch_tokens"),
    *("prefix_tree", "activation_checkpointing"),
    *("save_every", "keep_checkpoints", "trajectories_every", "max_skipped_share", "eval"),
    *(f"env.{name}" for name in keys_of(Scope.MACHINE)),
    *("engine", "engine_options", "engine_workers", "ray_address", "restarts"),
}
_LOCK = ".lock"


def require_folder(path: Path) -> None:
    if any(part.exists() and not part.is_dir() for part in (path, *path.parents)):
        raise InputError(f"out is {path}, which is a file or lies under one. Give a folder.")


@contextmanager
def locked_folder(path: Path, check: Callable[[], None]) -> Iterator[None]:
    """Make a folder and keep other runs out of it, if `check` raises no objection."""
    check()
    made = [part for part in (path, *path.parents) if not part.exists()]
    refusal = f"Another run is writing to {path}. Let it end, or give another out=."
    lock = hold_lock(path / _LOCK, refusal)
    try:
        with lock:
            check()  # again, now that nothing can change
            yield
    finally:
        if made and list(path.iterdir()) in ([], [path / _LOCK]):  # the run never started
            with suppress(OSError):
                (path / _LOCK).unlink(missing_ok=True)
                for part in made:
                    part.rmdir()


class RunFolder:
    """Nothing is written before it is `locked`, and a folder with another recipe's results is refused."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.path = Path(recipe.out).expanduser()
        self.model = self.path / "model"
        self.checkpoints = self.path / "checkpoints"
        self.lock = self.path / _LOCK
        self._metrics = self.path / "metrics.jsonl"
        self._recipe = self.path / "recipe.yaml"
        self._trajectories = self.path / "trajectories"
        self._demonstrations = self.path / "demonstrations"
        self._board: Board | None = None

    def check(self) -> None:
        require_folder(self.path)
        if self._recipe.exists() and not read_text(self._recipe, MAX_YAML_BYTES).startswith(
            RESOLVED
        ):
            raise InputError(
                f"A run would overwrite your own {self._recipe}. Rename it, or give another out=."
            )
        has_metrics = self._metrics.exists() and self._metrics.stat().st_size
        if has_metrics or self.model.exists() or list_checkpoints(self.checkpoints):
            self._require_same_recipe()

    def locked(self) -> AbstractContextManager[None]:
        """Keep other runs out."""
        return locked_folder(self.path, self.check)

    def start(self, done: int) -> None:
        """Open the logs, forgetting any steps past `done`, which are about to be taken again."""
        self.path.mkdir(parents=True, exist_ok=True)
        for folder in (self.checkpoints, self._trajectories, self._demonstrations):
            sweep(folder)
        write_whole(self._recipe, recipe_text(self.recipe))
        with self._metrics.open("a+b") as file:
            file.seek(0)
            file.truncate(
                sum(map(len, takewhile(lambda line: _step_of(line) <= done, file))) if done else 0
            )
        for folder in (self._trajectories, self._demonstrations):
            for path in folder.glob("step-*.jsonl"):
                if path.name > _trajectory_file(done):
                    path.unlink()
        self._board = Board(self.path / "tensorboard", done + 1 if done else 0)

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        """Add a step's line. JSON has no way to write a number that is not finite, so those are left out."""
        finite = {name: value for name, value in metrics.items() if math.isfinite(value)}
        assert self._board
        try:
            with self._metrics.open("a", encoding="utf-8") as file:
                file.write(json.dumps({"version": VERSION, "step": step, **finite}) + "\n")
            self._board.add(step, finite)
        except OSError as error:  # which names no file if the disk is full
            raise OSError(error.errno, error.strerror, str(self.path)) from None

    def flush(self) -> None:
        """See that the metrics reach the disk before a checkpoint that follows them does."""
        flush(self._metrics)

    def log_trajectories(self, step: int, trajectories: Sequence[Trajectory]) -> None:
        """Store episodes that the model played and was not trained on."""
        with replacing(self._trajectories / _trajectory_file(step)) as scratch:
            write_records(scratch, trajectories)

    def log_batch(
        self, step: int, trajectories: Sequence[Trajectory], targets: Sequence[Target], chat: Chat
    ) -> None:
        """Store a batch, and with each trained turn its tokens' text and its target's values."""
        by_origin = {target.turn.origin: target for target in targets}

        def annotate(turn: Turn) -> dict[str, Any]:
            target = by_origin.get(turn.origin)
            if target is None or target.turn.ids != turn.ids:
                return {}
            values = {
                name: _rounded(value)
                for name, value in target.values.items()
                if not name.endswith("weight")
            }
            return {"pieces": [chat.text.decode([token]) for token in turn.ids], "values": values}

        # A demonstrator's episodes are kept apart, so that nothing takes them for the model's.
        folder = self._demonstrations if self.recipe.algorithm.demonstrator else self._trajectories
        with replacing(folder / _trajectory_file(step)) as scratch:
            write_records(scratch, trajectories, annotate=annotate)

    def _require_same_recipe(self) -> None:
        if not self._recipe.is_file():
            raise InputError(
                f"{self.path} already holds files that a run would overwrite. Give another out=."
            )
        before = _flatten(read_yaml(self._recipe))
        now = _flatten(self.recipe.model_dump(mode="json"))
        held_out = 0 if before.get("eval.data") else before.get("eval.holdout", 0)
        if held_out != self.recipe.holdout:
            raise InputError(
                f"{self.path} holds a run with eval.holdout={held_out}, not {self.recipe.holdout}, "
                "which trains on other rows. Give another out=, or remove that folder."
            )
        chosen = self.recipe.model_dump(mode="json", exclude_defaults=True)
        chosen["algorithm"] = self.recipe.algorithm.model_dump(mode="json", exclude_defaults=True)
        # A key that a later release added has no old value, and must keep its default.
        for key, value in (
            before | {key: "its default" for key in _flatten(chosen) if key not in before}
        ).items():
            if (
                now.get(key, "unset") != value
                and not {key, key.partition(".")[0]} & _FREE_TO_CHANGE
            ):
                raise InputError(
                    f"{self.path} holds a run with {key}={value}, not {now.get(key, 'this')}. "
                    "Give another out=, or remove that folder to start again."
                )


def _trajectory_file(step: int) -> str:
    return f"step-{step:07d}.jsonl"


def _step_of(line: bytes) -> float:
    """A line that was cut short counts as one from the future."""
    try:
        return json.loads(line)["step"] if line.endswith(b"\n") else math.inf
    except ValueError:
        return math.inf


def _rounded(value: Tensor | float) -> Any:
    return torch.as_tensor(value, dtype=torch.float64).nan_to_num().round(decimals=4).tolist()


def _flatten(keys: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in keys.items():
        flat |= (
            _flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
        )
    return flat
