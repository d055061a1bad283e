"""A run that an earlier release began goes on under the rules that it was made with."""

import re
import shutil
from pathlib import Path

import pytest
import torch
from PIL import Image

from reframe_algos import load_recipe, train
from reframe_env import InputError
from tests.algos.small_runs import metrics_of, same_weights, weights_of
from tests.checkpoints import edit_weights

pytestmark = pytest.mark.usefixtures("released")

RECIPE = {
    "model": "base",
    "data": "rows.jsonl",
    "steps": 4,
    "questions": 2,
    "algorithm": {"name": "gd-grpo", "rollouts": 4, "token_divisor": 8},
    "optimizer": {"lr": 1e-3},
    "lora": {"rank": 1},
    "device": "cpu",
    "save_every": 1,
}


def figures(model):
    names = ("step", "loss", "grad_norm", "reward/total")
    return [[row[name] for name in names] for row in metrics_of(model)]


@pytest.mark.parametrize(("run", "env"), [("run", {}), ("run-1", {"prompts": "tiny"})])
def test_the_same_recipe_resumes_to_the_unbroken_runs_numbers(run, env):
    Path("unbroken").mkdir()
    shutil.copy(f"{run}-unbroken.jsonl", "unbroken/metrics.jsonl")
    expected = figures(Path("unbroken/model"))
    for _ in range(2):  # the second time from a checkpoint and a recipe that today's code wrote
        shutil.rmtree(Path(run, "model"), ignore_errors=True)
        shutil.rmtree(Path(run, "checkpoints", "step-0000004"), ignore_errors=True)
        model = train(RECIPE, out=run, env=env)
        assert figures(model) == [pytest.approx(row, rel=1e-3) for row in expected]
        torch.testing.assert_close(
            weights_of(model), weights_of(Path("adapter")), atol=1e-4, rtol=0
        )
    stored = load_recipe(f"{run}/recipe.yaml").env
    assert (stored.grader, stored.true_times) == ("paper", False)


def test_a_finished_run_goes_on_from_its_model_though_its_last_checkpoint_is_older():
    shutil.copy("run-unbroken.jsonl", "run/metrics.jsonl")
    shutil.copytree("adapter", "run/model")
    before = figures(Path("run/model"))
    model = train(RECIPE, out="run", steps=5)
    assert figures(model)[:-1] == before
    assert same_weights(Path("run/model-step-0000004"), Path("adapter"))
    # A new optimiser's first step moves no weight by more than its rate.
    rate = metrics_of(model)[-1]["lr"]
    earlier = weights_of(Path("adapter"))
    moved = max((weight - earlier[name]).abs().max() for name, weight in weights_of(model).items())
    assert 0 < moved < 1.1 * rate


def test_only_the_stored_run_keeps_the_old_defaults_and_shipped_recipes():
    old, new = (load_recipe("paper/image-rl", model="base", data="x", out=o) for o in ("run", "b"))
    assert (old.env.grader, old.env.frame_sizing) == ("paper", "fit")
    assert (new.env.grader, new.env.frame_sizing) == ("auto", "paper")
    assert load_recipe("run/recipe.yaml", out="again").env.grader == "paper"


def test_a_stored_warm_up_keeps_its_weight_on_not_calling():
    path = Path("run/recipe.yaml")
    warm_up = "algorithm: {name: sft, mode: null, updates_per_batch: 1, other_modes: []}\n"
    path.write_text(re.sub(r"algorithm:\n(  .*\n)+", warm_up, path.read_text()))
    keys = RECIPE | {"algorithm": "sft"}
    assert load_recipe(keys, out="new").algorithm.no_call_weight < 1
    train(keys, out="run")
    assert load_recipe(keys, out="run").algorithm.no_call_weight == 1


def test_another_grader_or_another_number_of_rows_is_refused():
    with pytest.raises(InputError, match=r"env\.grader=paper, not standard"):
        train(RECIPE, out="run", env={"grader": "standard"})
    Path("rows.jsonl").write_text(Path("rows.jsonl").read_text() * 2)
    with pytest.raises(InputError, match="trained on 6 rows, and the data now has 12"):
        train(RECIPE, out="run")


def edit_rows(edit):
    path = Path("rows.jsonl")
    path.write_text(edit(path.read_text()))


@pytest.mark.parametrize("finished", [False, True])
@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text.replace("Which way", "How"),
        lambda text: text.replace("{B}", "{D}"),
        lambda text: text.replace("[[2, 2]]", "[[6, 6]]"),
        lambda text: re.sub(r'(?<="boxes_px": )[^}]*', "[[1, 1, 9, 9]]", text),
        lambda text: "".join(reversed(text.splitlines(True))),
    ],
    ids=["question", "answer", "span", "box", "order"],
)
def test_rows_that_are_not_those_of_the_stored_episodes_are_refused(edit, finished):
    if finished:
        shutil.copytree("adapter", "run/model")
    edit_rows(edit)
    with pytest.raises(InputError, match=r"Changed since: the row '.*' of rows\.jsonl"):
        train(RECIPE, out="run")
    assert not Path("run/inputs.json").exists()


def other_weights():
    edit_weights("base", lambda name, weight: weight.mul_(1.1) if "down_proj" in name else None)


def other_pictures():
    for path in Path().glob("*.png"):
        Image.open(path).transpose(Image.Transpose.ROTATE_90).save(path)


@pytest.mark.parametrize("change", [other_weights, other_pictures])
def test_a_reference_that_scores_the_stored_turns_otherwise_is_refused(change):
    change()
    with pytest.raises(InputError, match="Changed since: the model base, or else the pictures"):
        train(RECIPE, out="run")
    assert not Path("run/inputs.json").exists()


def test_the_same_inputs_go_on_though_they_were_copied_and_the_rows_saved_otherwise():
    edit_rows(lambda text: text.replace('": ', '":').replace("\n{", "\r\n{"))
    for path in Path().rglob("*"):
        path.touch()
    assert metrics_of(train(RECIPE, out="run"))[-1]["step"] == 4
