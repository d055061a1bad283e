"""The first release's example of a user's own algorithm and reward runs unchanged."""

import shutil

import pytest

from reframe_algos import load_recipe, train
from tests.algos.small_runs import metrics_of
from tests.algos.test_learning import BASE


@pytest.mark.parametrize(
    ("choice", "term"),
    [("name=released_example:BestOfGroup", "nll"), ("reward=released_example:brief", "policy")],
)
def test_it_trains(tmp_path, monkeypatch, choice, term):
    shutil.copy(BASE.with_name("custom_algorithm.py.txt"), tmp_path / "released_example.py")
    monkeypatch.syspath_prepend(tmp_path)
    overrides = [f"algorithm.{choice}", "algorithm.rollouts=4", "steps=1"]
    recipe = load_recipe("demo/image-rl", overrides, model=BASE, out=tmp_path / "run")
    (step,) = metrics_of(train(recipe))
    assert step["grad_norm"] > 0
    assert f"loss/{term}" in step
    if term == "policy":  # this reward takes a little off for each character
        assert step["reward/trained"] < step["reward/total"]
