"""A model as one ordinary folder, for transformers or vLLM on any machine."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError

from reframe_agents.models.loading import load_model
from reframe_agents.models.notes import read_notes
from reframe_agents.models.stored import stays_float32
from reframe_env import InputError, Settings
from reframe_env.files.writing import flush, scratch_for


def export_model(
    name: str, out: Path, *, adapter: str | None = None, **changes: Any
) -> dict[str, Any]:
    """Write a model to a new folder, with any PEFT adapter merged, and return what was written.

    Args:
        adapter: The `Adapter` that it was trained with, if that was a user's own.
        changes: Settings to save in place of the model's.
    """
    out = out.expanduser().resolve()
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} already exists, and would be replaced. Give --out a new folder.")
    settings = Settings().replace(**read_notes(name) | changes)
    in_float32 = settings.replace(cpu_bfloat16=False)  # only then is an adapter merged
    model = replace(load_model(name, in_float32, adapter=adapter, device="cpu"), settings=settings)
    named = model.network.state_dict(keep_vars=True).items()
    weights = [w for key, w in named if w.is_floating_point() and not stays_float32(key)]
    if all(torch.equal(weight.bfloat16().to(weight.dtype), weight) for weight in weights):
        for weight in weights:  # it came so, and half the size loses nothing
            weight.data = weight.data.bfloat16()

    scratch = scratch_for(out)
    try:
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir(parents=True)
        model.save(scratch)
        for path in (*scratch.rglob("*"), scratch):
            flush(path)
        scratch.replace(out)
    except SafetensorError as error:  # which is how it reports a full disk
        raise InputError(f"{out} could not be written: {error}. Make room on the disk.") from None
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    return {
        "out": str(out),
        "merged": model.name != model.base.name,
        "dtype": str(model.network.dtype).removeprefix("torch."),
        "bytes": sum(path.stat().st_size for path in out.rglob("*")),
    }
