"""The best model by held-out accuracy, and stopping early."""

import json
import shutil

import pytest

from reframe_algos import train
from reframe_algos.runs.best import Best, BestModel
from reframe_algos.team import ALONE
from reframe_algos.training.trainer import Trainer
from reframe_env import InputError
from tests.algos.small_runs import metrics_of, same_weights

ACCURACIES = [10.0, 5.0, 50.0, 50.0, 20.0, 30.0, 60.0]  # by step


def test_the_best_model_and_the_patience_survive_a_kill(recipe, monkeypatch):
    """The scores are scripted, since a random model gets nothing right."""
    monkeypatch.setattr(Trainer, "evaluate", lambda self: {"eval/accuracy": ACCURACIES[self.done]})
    held_out = {"data": recipe["data"], "every": 1, "patience": 2}
    recipe |= {"steps": 5, "questions": 1, "save_every": 1, "eval": held_out}
    run = recipe["out"]
    for lost in ("4", "[234]"):
        model = train(recipe)
        assert metrics_of(model)[-1]["step"] == 4
        assert same_weights(run / "best", run / "checkpoints" / "step-0000002" / "model")
        assert train(recipe) == model and metrics_of(model)[-1]["step"] == 4
        for path in (model, *run.glob(f"checkpoints/step-000000{lost}")):
            shutil.rmtree(path)
    assert metrics_of(train(recipe))[-1]["step"] == 4
    assert (run / "demonstrations" / "step-0000004.jsonl").exists()

    model = train(recipe, steps=6)  # which renews the patience
    assert same_weights(run / "best", model)
    assert (run / "model-step-0000004").is_dir()
    note = json.loads((run / "best" / "best.json").read_text())
    assert (note["step"], note["accuracy"]) == (6, 60)


def test_a_best_model_is_replaced_by_a_better_one_alone_and_set_aside_for_other_rows(tmp_path):
    best = BestModel(tmp_path)
    for step, (accuracy, rows) in enumerate([(10, "a"), (30, "a"), (20, "a"), (5, "b")]):
        best.offer(Best(step=step, accuracy=accuracy, rows=rows), lambda _: None, ALONE)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["best", "best-step-0000001"]

    best.path.rename(tmp_path / ".best.replaced")  # as a kill between two renames leaves it
    best.start(afresh=False)
    assert best.read().step == 3
    best.start(afresh=True)
    assert best.read() is None


def test_patience_needs_held_out_rows_and_a_users_own_folder_is_kept(recipe):
    with pytest.raises(InputError, match=r"eval\.patience needs held-out rows"):
        train(recipe, eval={"patience": 1, "holdout": 1})
    (recipe["out"] / "best").mkdir(parents=True)
    with pytest.raises(InputError, match=r"overwrite your own .*best"):
        train(recipe, eval={"data": recipe["data"]})
    train(recipe, steps=1, eval={"data": recipe["data"], "limit": 1, "keep_best": False})
    assert not list((recipe["out"] / "best").iterdir())
