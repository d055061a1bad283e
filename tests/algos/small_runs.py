"""A small recipe for tests of training, and readers of what a run writes."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file

from tests.helpers import SMALL


@pytest.fixture
def recipe(checkpoints, tmp_path):
    return {
        "model": checkpoints["qwen3_5"],
        "data": "drawn:mix,size=tiny,rows=6",
        "out": tmp_path / "run",
        "steps": 2,
        "questions": 2,
        "algorithm": {"name": "sft"},
        "env": SMALL.model_dump(exclude_defaults=True),
        "optimizer": {"lr": 1e-2},
        "device": "cpu",
    }


def metrics_of(model):
    return [json.loads(line) for line in (model.parent / "metrics.jsonl").read_text().splitlines()]


def steady(log):
    """Return metrics without their times."""
    return [{k: value for k, value in row.items() if not k.startswith("seconds/")} for row in log]


def unfinish(model, to):
    """Move a run's model away and remove its last checkpoint, as if it had been killed."""
    shutil.rmtree(max(model.parent.glob("checkpoints/step-*")))
    return model.rename(to)


def weights_of(folder):
    (path,) = folder.glob("*.safetensors")
    return load_file(path)


def same_weights(one, other):
    ours = weights_of(one)
    theirs = weights_of(other)
    return ours.keys() == theirs.keys() and all(torch.equal(ours[k], theirs[k]) for k in ours)
