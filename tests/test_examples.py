import json

import pytest

from examples.custom_policy import StripeReader
from reframe_agents import evaluate
from reframe_agents.checks import check_model
from reframe_algos import train
from tests.families import write_family
from tests.helpers import SMALL


def test_the_policy_reads_its_crops():
    scores = evaluate(StripeReader(), "drawn:image,rows=12")
    assert (scores["accuracy"], scores["call_rate"]) == (100, 100)


def test_the_adapter_passes_on_the_fast_path(tmp_path):
    checks = check_model(
        write_family(tmp_path, "llava"),
        adapter="examples.custom_adapter:LlavaAdapter",
        turn_tokens=4,
    )
    assert all(check.passed for check in checks)
    assert "apart" in next(check.detail for check in checks if "fast path" in check.name)


@pytest.mark.parametrize(
    "keys",
    [
        {"name": "examples.custom_algorithm:BestOfGroup"},
        {"reward": "examples.custom_algorithm:brief"},
    ],
)
def test_the_algorithm_and_the_reward_give_a_gradient(checkpoints, tmp_path, keys):
    recipe = {
        "model": checkpoints["qwen3_vl"],
        "data": "drawn:image,size=tiny",
        "steps": 1,
        "questions": 1,
        "env": SMALL,
    }
    train(recipe, out=tmp_path, algorithm=keys, device="cpu")
    assert json.loads((tmp_path / "metrics.jsonl").read_text())["grad_norm"] > 1e-5
