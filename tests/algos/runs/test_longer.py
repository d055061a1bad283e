"""A run that goes on when its `steps` are raised."""

import shutil

import pytest

from reframe_algos import Sft, load_recipe, train
from reframe_algos.recipes.optimizer import Optimizer
from reframe_algos.runs import final
from reframe_algos.training.preflight import plan_stages
from reframe_env import InputError
from tests.algos.small_runs import metrics_of, same_weights

CONSTANT = {"lr": 1e-2, "warmup": 0, "schedule": "constant"}


@pytest.fixture
def recipe(recipe):
    recipe["env"]["turn_tokens"] = 2
    return recipe | {"questions": 1, "eval": {"limit": 1}}


def fail(*_, **__):
    raise ZeroDivisionError


def test_a_finished_run_goes_on_as_a_longer_one_and_keeps_its_earlier_model(
    recipe, tmp_path, monkeypatch
):
    recipe |= {"optimizer": CONSTANT, "keep_checkpoints": 1}
    unbroken = train(recipe, steps=4, out=tmp_path / "unbroken")
    model = train(recipe)
    earlier = shutil.copytree(model, tmp_path / "earlier")
    # It fails first in a step, and then with the new model written and not yet in its place.
    for owner, name in [(Sft, "loss"), (final, "set_aside")]:
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(owner, name, fail)
            train(recipe, steps=4)
        assert same_weights(model, earlier)

    assert same_weights(train(recipe, steps=4), unbroken)
    assert same_weights(recipe["out"] / "model-step-0000002", earlier)
    assert [row["step"] for row in metrics_of(model)] == [1, 2, 3, 4]
    written = (model / "model.safetensors").stat().st_mtime_ns
    train(recipe, epochs=4 / 6)  # the same length
    assert (model / "model.safetensors").stat().st_mtime_ns == written
    with pytest.raises(InputError, match="steps=4, not 3, and a run can only be made longer"):
        train(recipe, steps=3)


def test_without_its_last_checkpoint_a_run_goes_on_from_its_model_and_warms_up_again(
    recipe, tmp_path
):
    recipe |= {"optimizer": {"lr": 1e-2, "warmup": 0.5}, "save_every": 1}
    model = train(recipe)
    with_optimizer = shutil.copytree(recipe["out"], tmp_path / "kept")
    shutil.rmtree(recipe["out"] / "checkpoints" / "step-0000002")
    before = metrics_of(model)
    log = metrics_of(train(recipe, steps=5))
    kept = metrics_of(train(recipe, steps=5, out=with_optimizer))

    assert log[:2] == before
    assert log[2]["loss"] == kept[2]["loss"]  # so the weights were those of step 2
    longer = [Optimizer(**recipe["optimizer"]).lr_at(done, 5) for done in (2, 3, 4)]
    assert [row["lr"] for row in kept[2:]] == longer
    assert [row["lr"] for row in log[2:]] == [longer[0] / 2, *longer[1:]]


def test_the_last_stage_goes_on_and_an_earlier_one_is_refused_before_it_trains(recipe):
    recipe |= {"steps": 1, "stages": [{"name": "one"}, {"name": "two"}]}
    out = train(recipe).parent
    for attempt in (train, lambda *given, **keys: plan_stages(load_recipe(*given, **keys))):
        with pytest.raises(InputError, match=r"two was trained from.*stages\.two\.steps=N"):
            attempt(recipe, steps=2)
    assert len(metrics_of(out / "one" / "model")) == 1

    model = train(recipe, stages={"two": {"steps": 2}})
    assert same_weights(model, out / "two" / "model")
    assert not same_weights(model, out / "two" / "model-step-0000001")
