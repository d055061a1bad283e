"""What the trainer asks of any engine. `tests/vllm` has vLLM itself."""

import sys

import pytest

from reframe_agents import load_policy
from reframe_agents.engines.transformers_engine import TransformersPolicy
from reframe_algos import train
from reframe_env import InputError
from tests.helpers import SMALL

DATA = "drawn:image,size=tiny,rows=2"


def test_a_rollout_from_older_weights_stops_the_run(checkpoints, tmp_path, monkeypatch):
    playing = TransformersPolicy.playing
    monkeypatch.setattr(
        TransformersPolicy, "playing", lambda self, version, sampling: playing(self, 0, sampling)
    )
    recipe = {
        "model": checkpoints["qwen3_vl"],
        "data": DATA,
        "out": tmp_path,
        "env": SMALL,
        "device": "cpu",
    }
    with pytest.raises(
        InputError, match="played by the weights of step 0, but the model is at step 1"
    ):
        train(recipe, steps=2, questions=1)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"engine": "vlm"}, "'transformers' or 'vllm'"),
        ({"engine_options": {"dtype": "float32"}}, "takes no options, but dtype was given"),
        (
            {"engine": "vllm", "sampling": {"top_p": 0.95, "temperature": 0.7}},
            "Set one of the two to 1",
        ),
        (
            {"engine": "vllm", "engine_options": {"logprobs_mode": "raw_logits"}},
            "logprobs_mode is set by Reframe",
        ),
        ({"engine": "vllm", "sampling": {"top_p": 0.95}}, "The vllm engine needs vllm"),
    ],
)
def test_an_engine_that_cannot_run_is_refused_before_a_model_loads(
    tmp_path, monkeypatch, keys, message
):
    monkeypatch.setitem(sys.modules, "vllm", None)
    with pytest.raises(InputError, match=message):
        train({"model": tmp_path / "absent", "data": DATA, "out": tmp_path / "run", **keys})


def test_an_unknown_engine_is_refused_from_python(checkpoints):
    with pytest.raises(InputError, match="no engine 'vlm'"):
        load_policy(checkpoints["qwen3_vl"], engine="vlm")
