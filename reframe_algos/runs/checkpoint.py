"""Checkpoints: a usable model, the optimiser's state and the run's progress, with no pickle.

The schedule, the data's order and all random state derive from the seed and the step.
"""

import json
import warnings
import zlib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

import torch
from pydantic import BaseModel, NonNegativeInt, TypeAdapter
from safetensors import SafetensorError, safe_open

from reframe_agents.models.model import Model
from reframe_agents.runtime.progress import stderr
from reframe_algos.runs.best import Best
from reframe_algos.runs.durable import as_os_errors, remove, set_aside, whole_or_absent
from reframe_algos.team import Team
from reframe_env import InputError, Reply
from reframe_env.errors import error_context
from reframe_env.files.versions import check_version

VERSION = 2  # version 1 has the step alone, no checksums, and the optimiser's state in one file
_STATE = "state.json"
_REPLIES = "replies.json"
_BLOCK = 2**24


class Progress(BaseModel):
    """How far a run has come.

    Attributes:
        rows: The size of its dataset, on which the order of the rows depends.
        bad_steps: How many of the latest steps, in a row, were skipped for not being finite.
        steps: The length that it was to have.
        optimizer_since: The step from which the optimiser's state dates, if it was lost before.
    """

    step: NonNegativeInt
    rows: NonNegativeInt | None = None
    rows_seen: NonNegativeInt = 0
    rows_skipped: NonNegativeInt = 0
    bad_steps: NonNegativeInt = 0
    steps: NonNegativeInt | None = None
    optimizer_since: NonNegativeInt = 0
    best: Best | None = None

    def is_out_of(self, patience: int | None) -> bool:
        """Return whether so many held-out scores in a row have been no better than the best."""
        return patience is not None and self.best is not None and self.best.misses >= patience


def list_checkpoints(folder: Path) -> list[Path]:
    """Return the checkpoints in a folder, oldest first."""
    return sorted(folder.glob("step-" + "[0-9]" * 7))


def save_model(folder: Path, model: Model, team: Team) -> None:
    weights = team.layout.full_weights(model)
    team.lead(as_os_errors()(lambda: model.save(folder, weights)))


def save_checkpoint(
    folder: Path,
    progress: Progress,
    model: Model,
    optimizer: torch.optim.Optimizer,
    keep: int | None,
    team: Team,
    *,
    replies: Mapping[int, Reply],
) -> None:
    """Write a checkpoint, and remove all but the newest `keep`.

    Args:
        replies: This rank's part of the next batch, if earlier weights have already played it.
    """
    state = {
        f"{name}/{key}": value
        for name, weight in model.trained_parameters().items()
        for key, value in optimizer.state.get(weight, {}).items()
    }
    played = {key: asdict(reply) for part in team.gather(replies) for key, reply in part.items()}

    def write_notes() -> None:
        if played:
            (scratch / _REPLIES).write_text(json.dumps(played), encoding="utf-8")
        notes = {"version": VERSION, **progress.model_dump(), "crc32": _checksums(scratch)}
        (scratch / _STATE).write_text(json.dumps(notes, indent=1) + "\n", encoding="utf-8")

    with whole_or_absent(folder / f"step-{progress.step:07d}", team) as scratch:
        save_model(scratch / "model", model, team)
        with as_os_errors():
            team.layout.save_state(state, scratch)
        team.lead(write_notes)
    if not keep or not team.leads:
        return
    for old in list_checkpoints(folder)[:-keep]:
        try:
            remove(old)
        except OSError as error:  # such as on NFS, while someone reads it
            stderr.print(f"Warning: {old} could not be removed ({error.strerror}).")


def newest_whole(folder: Path) -> tuple[Path, Progress] | None:
    """Return the newest undamaged checkpoint, if there is any. Newer ones are set aside."""
    damaged: dict[Path, str] = {}
    for checkpoint in reversed(list_checkpoints(folder)):
        try:
            progress = _verified(checkpoint)
        except InputError:
            raise
        except (
            FileNotFoundError,
            ValueError,
            TypeError,
            KeyError,
            AttributeError,
            SafetensorError,
        ) as error:
            damaged[checkpoint] = str(error).partition("\n")[0]
            continue
        for path, reason in damaged.items():
            aside = set_aside(path, f"{path.name}.damaged")
            stderr.print(
                f"Warning: {path} is damaged ({reason}). "
                f"It is now {aside.name}, and is passed over."
            )
        return checkpoint, progress
    for path, reason in damaged.items():
        raise InputError(
            f"{path} is damaged ({reason}), and there is no whole checkpoint before it. "
            f"Restore it, or remove {folder} to train from the start."
        )
    return None


def restore_optimizer(checkpoint: Path, model: Model, optimizer: torch.optim.Optimizer) -> None:
    """Load the optimiser's state from the model's `checkpoint`, however many workers saved it."""
    import torch.distributed.checkpoint as sharded

    reader = sharded.HuggingFaceStorageReader(str(checkpoint))
    weights = model.trained_parameters()
    state = {}
    for key in reader.read_metadata().state_dict_metadata:
        name, _, kind = key.rpartition("/")
        weight = weights[name]
        if kind == "step":
            state[key] = torch.zeros((), device=weight.device)
        else:
            state[key] = torch.zeros_like(weight)
        optimizer.state[weight][kind] = state[key]
    with warnings.catch_warnings(action="ignore"):  # that this is a single process
        sharded.load(state, storage_reader=reader, no_dist=True)


def read_replies(checkpoint: Path) -> dict[int, Reply]:
    path = checkpoint / _REPLIES
    stored = json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}
    return TypeAdapter(dict[int, Reply]).validate_python(stored)


def _verified(checkpoint: Path) -> Progress:
    notes = json.loads((checkpoint / _STATE).read_text(encoding="utf-8"))
    if notes["version"] == 1:
        for path in (checkpoint / "optimizer.safetensors", *checkpoint.glob("model/*.safetensors")):
            with safe_open(path, "pt"):  # which checks the file's length
                pass
    else:
        with error_context(str(checkpoint)):
            check_version(notes["version"], VERSION)
        found = _checksums(checkpoint)
        for name, checksum in notes["crc32"].items():
            if found.get(name) != checksum:
                raise ValueError(f"{name} {'has changed' if name in found else 'is missing'}")
    progress = Progress.model_validate(notes)
    if f"step-{progress.step:07d}" != checkpoint.name:
        raise ValueError(f"it says that it is of step {progress.step}")
    return progress


def _checksums(folder: Path) -> dict[str, int]:
    def checksum(path: Path) -> int:
        value = 0
        with path.open("rb") as file:
            for block in iter(lambda: file.read(_BLOCK), b""):
                value = zlib.crc32(block, value)
        return value

    paths = sorted(path for path in folder.rglob("*") if path.is_file() and path.name != _STATE)
    names = [path.relative_to(folder).as_posix() for path in paths]
    with ThreadPoolExecutor() as pool:
        return dict(zip(names, pool.map(checksum, paths), strict=True))
