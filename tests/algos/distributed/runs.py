"""Runs whose gradients can be read back, and what is needed to compare two of them."""

import json

import torch
from safetensors.torch import load_file
from torch.distributed.checkpoint import HuggingFaceStorageReader, load

from reframe_agents import Reply, Turn
from reframe_algos import Algorithm, Loss, Target
from reframe_env import InputError

# With no momentum and no clipping, AdamW's first moment in a checkpoint is that step's gradient.
READABLE = {"save_every": 1, "trajectories_every": 1, "device": "cpu"}
READABLE |= {"optimizer": {"lr": 1e-4, "betas": [0, 0.95], "eps": 1e-4, "max_grad_norm": 1e9}}


def gradient(run, step):
    reader = HuggingFaceStorageReader(str(run / "checkpoints" / f"step-{step:07d}"))
    shapes = reader.read_metadata().state_dict_metadata
    state = {
        key: torch.empty(shapes[key].size) for key in sorted(shapes) if key.endswith("/exp_avg")
    }
    load(state, storage_reader=reader, no_dist=True)
    return torch.cat([value.flatten() for value in state.values()])


def weights(run):
    (path,) = (run / "model").glob("*.safetensors")
    return torch.cat([weight.flatten() for _, weight in sorted(load_file(path).items())])


def error(found, expected):
    return ((found - expected).norm() / expected.norm()).item()


def episodes(run):
    lines = [
        line
        for path in sorted(run.glob("trajectories/*.jsonl"))
        for line in path.read_text().splitlines()
    ]
    return [
        (r["id"], r["drop"], [(t["ids"], t["marks"]) for t in r["turns"]])
        for r in map(json.loads, lines)
    ]


def metrics(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


class Lopsided(Algorithm, frozen=True):
    """The second of two questions always has pictures. The first has text alone, then nothing."""

    def targets(self, trajectories, score):
        first, second = trajectories
        step = round(first.episode.spec.progress * 4)
        text = [Turn(Reply(""), "", context=((30, 31, 32),), ids=(33, 34))] if step == 0 else []
        return [Target(turn, {}) for turn in (text + list(second.turns) * 3 if step < 3 else [])]

    def loss(self, tokens):
        return Loss({"nll": -tokens.logprobs.sum()})


class Grumpy(Lopsided, frozen=True):
    def loss(self, tokens):
        if torch.distributed.get_rank() == 1:
            raise InputError("Met by only the second rank.")
        return super().loss(tokens)
