"""A model that calls tools, and a recipe that trains it with vLLM."""

import json

import pytest

from reframe_agents.records.schema import read_record
from reframe_algos import train
from tests.helpers import SMALL
from tests.vllm.tiny import OPTIONS, tie_embeddings, write_for_vllm

DATA = "drawn:mix,size=tiny,rows=4"


@pytest.fixture(scope="session")
def warm(tmp_path_factory):
    """A Qwen3-VL that has learnt to call, so that its episodes differ in reward."""
    folder = tmp_path_factory.mktemp("warm")
    tie_embeddings(base := write_for_vllm(folder / "base", "qwen3_vl"))
    env = SMALL.replace(turn_tokens=64).model_dump(exclude_defaults=True)
    keys = {
        "steps": 80,
        "questions": 4,
        "algorithm": "sft",
        "optimizer": {"lr": 1e-2},
        "device": "cpu",
    }
    return train({"model": base, "data": DATA, "out": folder / "run", "env": env, **keys})


@pytest.fixture
def recipe(warm, tmp_path):
    keys = {
        "steps": 3,
        "questions": 4,
        "optimizer": {"lr": 1e-3},
        "trajectories_every": 1,
        "device": "cpu",
    }
    return {
        "model": warm,
        "data": DATA,
        "out": tmp_path / "run",
        "engine": "vllm",
        "engine_options": OPTIONS,
        **keys,
    }


def modalities_with_a_second_turn(model):
    lines = [
        line
        for path in model.parent.glob("trajectories/*")
        for line in path.read_text().splitlines()
    ]
    return {
        read_record(record).sample.modality
        for record in map(json.loads, lines)
        if len(record["turns"]) > 1
    }
