import json
import shutil

import pytest

from reframe_algos import load_recipe, train
from reframe_cli.main import main
from reframe_cli.report.runs import find_runs
from reframe_env import InputError
from tests.algos.small_runs import metrics_of, same_weights, unfinish

STAGED = {
    "data": "drawn:image",
    "out": "runs/x",
    "steps": 7,
    "optimizer": {"lr": 0.5, "warmup": 0},
    "stages": [
        {"name": "imitate", "algorithm": "sft", "epochs": 1.5, "optimizer": {"lr": 0.25}},
        {"name": "improve", "algorithm": {"name": "grpo", "rollouts": 3}},
    ],
}


@pytest.fixture
def staged(checkpoints):
    return STAGED | {"model": checkpoints["qwen3_5"]}


def stages_of(recipe, *overrides):
    return list(load_recipe(recipe, overrides).planned_stages().values())


def test_a_stages_keys_lie_over_the_recipes_and_an_override_over_both(staged):
    first, second = stages_of(staged)
    assert (first.optimizer.lr, first.optimizer.warmup, second.optimizer.lr) == (0.25, 0, 0.5)
    assert (first.steps, first.epochs, second.steps, second.epochs) == (None, 1.5, 7, None)

    first, second = stages_of(staged, "stages.improve.steps=9", "steps=2", "optimizer.lr=1")
    assert (first.steps, second.steps, first.optimizer.lr, second.optimizer.lr) == (2, 9, 1, 1)

    first, second = stages_of(staged, "algorithm.rollouts=5", "algorithm.mode=mix", "out=o")
    assert (first.algorithm.mode, second.algorithm.mode) == ("mix", "mix")
    assert (second.algorithm.rollouts, second.out) == (5, "o/improve")
    assert load_recipe(staged, ["stages.imitate=null"]).stage_names == ["improve"]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("stages.imitat.steps=1", "no stage 'imitat'. Did you mean 'imitate'"),
        ("stages.improve.stpes=1", "stage improve: unknown key 'stpes'"),
        ("stages.improve=3", "Change one of its keys"),
        ("algorithm.rolouts=2", "unknown key 'algorithm.rolouts'"),
        ("stages.improve.model=x", "improve sets model"),
        ("stages.improve.name=model", "is taken"),
        ("stages.improve.name=Imitate", "is taken"),
        ("stages.improve.name=../up", "cannot name a folder"),
        ("stages=[{steps: 1}]", "stage 1 has no name"),
        ("stages.improve={steps: 1, epochs: 1}", "Keep one"),
    ],
)
def test_a_mistake_in_any_stage_is_named_before_the_first_runs(staged, override, message):
    with pytest.raises(InputError, match=message):
        load_recipe(staged, [override])


@pytest.mark.parametrize(("epochs", "steps"), [(None, 10), (1.1, 11), (0.25, 3), (1e-12, 1)])
def test_epochs_become_steps(staged, epochs, steps):
    keys = {"model": staged["model"], "data": "x", "questions": 10, "epochs": epochs}
    assert load_recipe(keys).steps_for(rows=100) == steps


def test_stages_equal_separate_runs_and_resume(recipe, tmp_path, capsys):
    first = {"env": {"crop_tokens": 5}, "steps": 1}
    second = {"optimizer": {"lr": 1e-3}, "save_every": 1}
    del recipe["env"]["crop_tokens"]
    alone = train(recipe, out=tmp_path / "a", **first)
    alone = train(recipe, out=tmp_path / "b", model=alone, **second)

    recipe["stages"] = [{"name": "one", **first}, {"name": "two", **second}]
    out = recipe["out"]
    assert same_weights(train(recipe, stages={"two": None}), out / "one" / "model")
    assert train(recipe) == out / "model"
    assert same_weights(out / "model", alone)
    assert load_recipe(out / "two" / "recipe.yaml").env.crop_tokens == 5
    assert [run.name for run in find_runs([out])] == ["one", "two"]

    shutil.rmtree(out / "model")
    unfinish(out / "two" / "model", tmp_path / "unbroken")
    assert same_weights(train(recipe), alone)
    assert "Resuming from" in capsys.readouterr().err
    assert [row["step"] for row in metrics_of(out / "two" / "model")] == [1, 2]

    (out / "model" / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="not the model of any stage"):
        train(recipe)
    with pytest.raises(InputError, match="holds a run without stages"):
        train(recipe, out=tmp_path / "a")


def test_a_dry_run_plans_every_stage_and_writes_nothing(recipe, tmp_path, capsys):
    teacher = str(recipe["out"] / "one" / "model")
    distil = {"name": "mopd", "teachers": {"image": teacher, "video": teacher}}
    recipe["stages"] = [{"name": "one", "epochs": 2}, {"name": "two", "algorithm": distil}]
    (tmp_path / "r.yaml").write_text(json.dumps(recipe, default=str))
    assert main(["train", str(tmp_path / "r.yaml"), "--dry-run", "--json"]) == 0
    one, two = json.loads(capsys.readouterr().out)["stages"]
    assert (one["steps"], two["steps"], two["recipe"]["model"]) == (6, 2, teacher)
    assert main(["train", str(tmp_path / "r.yaml"), "--dry-run"]) == 0
    assert "Stage 2 of 2: two" in capsys.readouterr().out
    assert not recipe["out"].exists()
