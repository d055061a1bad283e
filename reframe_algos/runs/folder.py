"""A run's folder: the resolved recipe, metrics, trajectories, checkpoints and the final model."""

import json
import math
import re
import secrets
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
from reframe_agents.runtime.secrets import hide_secrets_in
from reframe_algos.algorithms.base import Target
from reframe_algos.recipes.schema import VERSION as RECIPE_VERSION
from reframe_algos.recipes.schema import Recipe, read_resolved, recipe_text, storable
from reframe_algos.runs.best import BestModel
from reframe_algos.runs.checkpoint import list_checkpoints
from reframe_algos.runs.comparison import first_difference
from reframe_algos.runs.durable import sweep
from reframe_algos.runs.final import FinalModel
from reframe_algos.runs.inputs import InputRecord, Inputs
from reframe_algos.runs.loggers.base import RunInfo
from reframe_env import InputError, Sample
from reframe_env.errors import error_context
from reframe_env.files.versions import check_version
from reframe_env.files.writing import flush, hold_lock, replacing, write_whole

VERSION = 1
_LOCK = ".lock"
_CHANGES_NAMED = 5
_MAX_NAME_CHARS = 40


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
    """Nothing is written before it is `locked`, and a folder with other results is refused."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.path = Path(recipe.out).expanduser()
        self.final = FinalModel(self.path)
        self.model = self.final.path
        self.best = BestModel(self.path)
        self.checkpoints = self.path / "checkpoints"
        self.lock = self.path / _LOCK
        self._metrics = self.path / "metrics.jsonl"
        self._recipe = self.path / "recipe.yaml"
        self._trajectories = self.path / "trajectories"
        self._demonstrations = self.path / "demonstrations"
        self._tensorboard = self.path / "tensorboard"
        self._id = self.path / ".run-id"
        self.inputs = InputRecord(self.path, recipe)

    def check(self) -> None:
        """Refuse a folder with a user's own files under our names, or another recipe's run."""
        require_folder(self.path)
        stored = read_resolved(self._recipe)
        if stored is None:
            self._require_no_files_of_others()
            return
        with error_context(str(self._recipe)):
            check_version(stored.get("version"), RECIPE_VERSION)
        if not self.has_results():
            return
        difference = first_difference(stored, self.recipe, by_content=self.inputs.path.exists())
        if difference:
            raise self._other_run(difference)

    def check_inputs(self, samples: Sequence[Sample], groups: object) -> Inputs:
        """Return the run's inputs, or refuse if the folder holds results of other ones."""
        now = self.inputs.measure(samples, groups)
        if not self.has_results():
            return now
        changes = self.inputs.changes(now, samples, finished=self.final.is_current)
        if changes:
            raise self.other_inputs(changes)
        return now

    def other_inputs(self, changes: Sequence[str]) -> InputError:
        return InputError(
            f"{self.path} holds a run that was made from other inputs. Changed since: "
            f"{'; '.join(changes[:_CHANGES_NAMED])}. Put that back, or give another out=."
        )

    @property
    def length_has_changed(self) -> bool:
        """Whether the run here was given other `steps` or `epochs`."""
        stored = self.as_stored()
        return (stored.steps, stored.epochs) != (self.recipe.steps, self.recipe.epochs)

    @property
    def is_finished(self) -> bool:
        return self.final.is_current and not self.length_has_changed

    def added_steps(self, rows: int) -> int:
        """Return by how much the recipe is longer than the run here, and refuse a shorter one."""
        before = self.as_stored().steps_for(rows)
        now = self.recipe.steps_for(rows)
        if now < before:
            raise self._other_run(f"steps={before}, not {now}, and a run can only be made longer")
        return now - before

    def finished_at(self, rows: int) -> int | None:
        """Return the step of the model that the run has once ended with, if it has one."""
        if not self.model.exists():
            return None
        if not self.final.is_current:
            return self.final.reopened_at
        # The log knows of an early stop.
        return self._last_logged() or self.as_stored().steps_for(rows)

    def locked(self) -> AbstractContextManager[None]:
        """Keep other runs out."""
        return locked_folder(self.path, self.check)

    def start(self, done: int, inputs: Inputs) -> RunInfo:
        """Open the logs, forgetting any steps past `done`, which are about to be taken again."""
        self.path.mkdir(parents=True, exist_ok=True)
        if self.final.is_current:  # before the recipe, whose old length says that it has finished
            self.final.reopen(done)
        is_new = not self.has_results()
        # The recipe comes first, since it marks the folder's other files as a run's.
        write_whole(self._recipe, recipe_text(self.recipe))
        self.inputs.write(inputs, afresh=done == 0)
        for folder in (self.checkpoints, self._trajectories, self._demonstrations):
            sweep(folder)
        with self._metrics.open("a+b") as file:
            file.seek(0)
            kept = takewhile(lambda line: _step_of(line) <= done, file)
            file.truncate(sum(map(len, kept)) if done else 0)
        for folder in (self._trajectories, self._demonstrations):
            for path in folder.glob("step-*.jsonl"):
                if path.name > _trajectory_file(done):
                    path.unlink()
        self.best.start(afresh=done == 0)
        if is_new or not self._id.exists():
            name = re.sub(r"[^\w-]", "-", self.path.resolve().name)[:_MAX_NAME_CHARS]
            write_whole(self._id, f"{name}-{secrets.token_hex(4)}")
        return RunInfo(
            id=self._id.read_text(encoding="utf-8"),
            project=self.recipe.project,
            folder=self.path.absolute(),
            recipe=hide_secrets_in(storable(self.recipe)),
            first_step=done + 1 if done else 0,
        )

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        try:
            with self._metrics.open("a", encoding="utf-8") as file:
                file.write(json.dumps({"version": VERSION, "step": step, **metrics}) + "\n")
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

    def stored_batches(self) -> dict[int, Path]:
        """Return each file of trajectories, by its step."""
        paths = sorted(self._trajectories.glob("step-" + "[0-9]" * 7 + ".jsonl"))
        return {int(path.stem.removeprefix("step-")): path for path in paths}

    def has_results(self) -> bool:
        """Return whether a step has been taken here."""
        if self.model.exists() or list_checkpoints(self.checkpoints):
            return True
        if not self._metrics.exists():
            return False
        with self._metrics.open("rb") as file:
            return any(_step_of(line) > 0 for line in file)

    def as_stored(self) -> Recipe:
        """Return the recipe with the length and the device of the run that is here."""
        stored = read_resolved(self._recipe)
        if stored is None or not self.has_results():
            return self.recipe
        keys = {key: stored.get(key) for key in ("steps", "epochs", "device")}
        return self.recipe.model_copy(update=keys)

    def _last_logged(self) -> int:
        lines = self._metrics.read_bytes().splitlines(True) if self._metrics.exists() else []
        return int(max(filter(math.isfinite, map(_step_of, lines)), default=0))

    def _other_run(self, difference: str) -> InputError:
        return InputError(
            f"{self.path} holds a run with {difference}. Give another out=, or remove that "
            f"folder to start again. Its own recipe is {self._recipe}."
        )

    def _require_no_files_of_others(self) -> None:
        ours = [self._recipe, self.model, self._metrics, *self.inputs.paths]
        for folder in (self.checkpoints, self._trajectories, self._demonstrations):
            ours += folder.glob("step-*")
        ours += self._tensorboard.glob("events.*")
        for path in ours:
            if path.exists():
                raise InputError(
                    f"A run would overwrite your own {path}. Move it, or give another out=."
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
