import ast
import importlib
import json
from pathlib import Path

import pytest

from examples.custom_policy import StripeReader
from reframe_agents import evaluate
from reframe_agents.checks import check_model
from reframe_algos import train
from tests.families import write_family
from tests.helpers import SMALL
from tests.public import PUBLIC_MODULES

EXAMPLES = sorted((Path(__file__).parents[1] / "examples").glob("*.py"))


def private_imports(code):
    """Return what some code imports of ours that is not in a public module's `__all__`."""
    names = []
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    public = set(PUBLIC_MODULES)
    for module in PUBLIC_MODULES:
        public |= {f"{module}.{name}" for name in importlib.import_module(module).__all__}
    return [name for name in names if name.startswith("reframe_") and name not in public]


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_imports_public_names_alone(path):
    assert private_imports(path.read_text(encoding="utf-8")) == []


def test_a_private_import_is_found_wherever_it_is():
    code = "import reframe_env.task\ndef f():\n    from reframe_env import Settings, rules"
    assert private_imports(code) == ["reframe_env.task", "reframe_env.rules"]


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
