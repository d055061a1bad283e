"""Checkpoints. Each holds a usable model, the optimiser's state and the step, and no pickle.

Data order and sampling derive from the seed and the step, so there is no random state to keep.
"""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from reframe_agents.models.model import Model
from reframe_agents.records import check_version
from reframe_env import InputError
from reframe_env.datasets.files import blame

VERSION = 1


@contextmanager
def whole_or_absent(folder: Path) -> Iterator[Path]:
    """Yield a scratch folder, which takes `folder`'s name only once it has been written in full."""
    scratch = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir(parents=True)
    yield scratch
    scratch.rename(folder)


def list_checkpoints(folder: Path) -> list[Path]:
    """Return the checkpoints in a folder, oldest first."""
    return sorted(folder.glob("step-" + "[0-9]" * 7))


def save_checkpoint(folder: Path, step: int, model: Model, optimizer: torch.optim.Optimizer, keep: int | None) -> None:
    state = {
        f"{name}/{key}": value
        for name, weight in model.trained_parameters().items()
        for key, value in optimizer.state.get(weight, {}).items()
    }
    with whole_or_absent(folder / f"step-{step:07d}") as scratch:
        model.save(scratch / "model")
        save_file(state, scratch / "optimizer.safetensors")
        (scratch / "state.json").write_text(json.dumps({"version": VERSION, "step": step}) + "\n", encoding="utf-8")
    for old in list_checkpoints(folder)[:-keep] if keep else ():
        shutil.rmtree(old)


def restore_optimizer(checkpoint: Path, model: Model, optimizer: torch.optim.Optimizer) -> int:
    """Load the optimiser's state for a model that was loaded from `checkpoint`, and return the steps done."""
    try:
        notes = json.loads((checkpoint / "state.json").read_text(encoding="utf-8"))
        state = load_file(checkpoint / "optimizer.safetensors")
    except (OSError, ValueError, SafetensorError) as error:
        raise InputError(f"{checkpoint} is damaged ({error}). Remove it to resume from the one before.") from None
    with blame(str(checkpoint)):
        check_version(notes.get("version"), VERSION)
    weights = model.trained_parameters()
    for key, value in state.items():
        name, _, kind = key.rpartition("/")
        optimizer.state[weights[name]][kind] = value.to(weights[name].device, copy=True)
    return int(notes["step"])
