import json
import shutil

import pytest
import torch
import transformers
from peft import PeftModel

from reframe_agents import evaluate, load_policy
from reframe_algos import Algorithm, Loss, Target, train
from reframe_algos.recipes.optimizer import Optimizer
from reframe_algos.training.batches import Batches
from reframe_algos.training.rows import TrainingRows
from reframe_env import InputError
from tests.algos.small_runs import metrics_of, weights_of
from tests.checkpoints import write_qwen
from tests.helpers import IMAGES, noise


def test_a_warm_up_teaches_a_random_model_to_call_and_gd_grpo_then_learns_from_its_calls(
    recipe, tmp_path
):
    keys = {"data": "drawn:video,size=tiny,rows=2", "env": {"turn_tokens": 48}}
    warm = train(recipe, steps=60, eval={"data": keys["data"], "every": 60}, **keys)
    log = metrics_of(warm)
    assert [row["step"] for row in log] == list(range(61))
    assert (log[0]["eval/call_rate"], log[-1]["eval/call_rate"]) == (0, 100)
    assert (
        evaluate(load_policy(str(warm), device="cpu"), keys["data"])["iou"]
        == log[-1]["eval/iou"]
        > 0
    )

    tuned = train(
        {"model": warm, "data": keys["data"], "device": "cpu"},
        out=tmp_path / "rl",
        steps=2,
        questions=2,
        optimizer={"lr": 1e-3},
    )
    first, second = metrics_of(tuned)
    assert first["kl"] == 0 < second["kl"]
    assert first["grad_norm"] > 0
    assert first["sampler_gap"] < 1e-4
    assert 0 < first["dropped_rate"] < first["call_rate"]
    assert {
        f"reward/{term}" for term in ("answer", "call", "observation", "penalty", "total")
    } < first.keys()
    assert {
        "iou",
        "repair_rate",
        "seconds/data",
        "seconds/rollout",
        "seconds/targets",
        "seconds/update",
    } < first.keys()
    assert {path.name for path in tuned.parent.glob("[!.]*")} == {
        "recipe.yaml",
        "inputs.json",
        "rows-seen.jsonl",
        "metrics.jsonl",
        "tensorboard",
        "checkpoints",
        "trajectories",
        "model",
    }


@pytest.mark.parametrize("train_vision", [False, True])
def test_the_tower_is_frozen_unless_asked_and_the_result_is_an_ordinary_model(
    recipe, checkpoints, family, train_vision
):
    folder = train(recipe, model=checkpoints[family], train_vision=train_vision)
    before, after = (
        transformers.AutoModelForImageTextToText.from_pretrained(f).state_dict()
        for f in (checkpoints[family], folder)
    )
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert changed == {name for name in before if train_vision or "visual" not in name}
    assert transformers.AutoProcessor.from_pretrained(folder).chat_template


def test_an_adapter_loads_in_peft_and_can_be_trained_further_or_merged(recipe, tmp_path):
    folder = train(recipe, lora={"rank": 2})
    network = PeftModel.from_pretrained(
        transformers.AutoModelForImageTextToText.from_pretrained(recipe["model"]), folder
    )
    assert all(weight.any() for name, weight in network.named_parameters() if "lora_B" in name)
    same_batch = {"model": folder, "steps": 1}
    further = metrics_of(train(recipe, lora={"rank": 2}, out=tmp_path / "b", **same_batch))[0][
        "loss"
    ]
    merged = metrics_of(train(recipe, out=tmp_path / "c", **same_batch))[0]["loss"]
    assert further == pytest.approx(merged, rel=1e-4)
    assert further < metrics_of(folder)[0]["loss"]
    with pytest.raises(InputError, match="adapter of rank 2"):
        train(recipe, lora={"rank": 4}, out=tmp_path / "d", **same_batch)


@pytest.mark.parametrize("lora", [None, {"rank": 2}], ids=["full", "lora"])
def test_a_stopped_run_resumes_to_the_same_weights(recipe, tmp_path, lora):
    teacher = write_qwen(tmp_path / "teacher", seed=1)
    algorithm = {
        "name": "og-mopd",
        "updates_per_batch": 2,
        "teachers": {"image": teacher, "video": teacher},
    }
    keys = {
        "algorithm": algorithm,
        "steps": 7,
        "save_every": 1,
        "keep_checkpoints": 3,
        "lora": lora,
    }
    folder = train(recipe, **keys)
    unbroken = {name: weight.clone() for name, weight in weights_of(folder).items()}
    log = metrics_of(folder)
    assert sorted(path.name for path in (folder.parent / "checkpoints").iterdir()) == [
        "step-0000004",
        "step-0000006",
        "step-0000007",
    ]
    assert ["reward/total" in row for row in log] == [True, False] * 3 + [True]
    for path in (folder, *folder.parent.glob("checkpoints/step-000000[67]")):
        shutil.rmtree(path)
    resumed = weights_of(train(recipe, **keys))
    assert all(torch.equal(resumed[name], weight) for name, weight in unbroken.items())
    assert [(row["step"], row["loss"]) for row in metrics_of(folder)] == [
        (row["step"], row["loss"]) for row in log
    ]


def test_a_finished_run_is_kept_and_another_recipe_is_refused(recipe):
    folder = train(recipe)
    written = (folder / "model.safetensors").stat().st_mtime_ns
    assert train(folder.parent / "recipe.yaml", micro_batch_tokens=99) == folder
    with pytest.raises(InputError, match=r"holds a run with optimizer\.lr=0\.01, not 0\.5"):
        train(recipe, optimizer={"lr": 0.5})
    assert (folder / "model.safetensors").stat().st_mtime_ns == written


def test_unreadable_rows_are_skipped_and_counted_until_they_are_too_many(recipe, tmp_path, capsys):
    noise(tmp_path / "a.png", 64, 64)
    (tmp_path / "cut.png").write_bytes((tmp_path / "a.png").read_bytes()[:500])
    rows = [
        {"question": "?", "answer": "x", "image": name}
        for name in ("a.png", "a.png", "a.png", "cut.png")
    ]
    data = tmp_path / "rows.jsonl"
    data.write_text("\n".join(map(json.dumps, rows)))
    with pytest.raises(InputError, match=r"cut\.png cannot be read.*max_skipped_share"):
        train(recipe, data=data, out=tmp_path / "strict")
    log = metrics_of(train(recipe, data=data, max_skipped_share=0.3, questions=1, steps=None))
    assert sorted(row["skipped_rows"] for row in log) == [0, 0, 0, 1]
    assert "cut.png" in capsys.readouterr().err


class Unlikelihood(Algorithm, frozen=True):
    scale: float = 1

    def targets(self, trajectories, score):
        return [Target(turn, {}) for trajectory in trajectories for turn in trajectory.turns]

    def loss(self, tokens):
        return Loss({"own": self.scale * tokens.logprobs.sum()})


def test_a_users_algorithm_plugs_in_and_a_gradient_that_is_not_finite_is_not_applied(
    recipe, tmp_path
):
    assert (
        metrics_of(train(recipe, algorithm={"name": f"{__name__}:Unlikelihood"}))[0]["loss/own"] < 0
    )
    with pytest.raises(InputError, match=r"step 2 is not finite.*That makes 2 in a row"):
        train(recipe, algorithm=Unlikelihood(scale=float("inf")), out=tmp_path / "broken")


def test_the_gradient_is_clipped(recipe, tmp_path):
    def movement(out, max_grad_norm):  # with a huge eps, AdamW's step is the gradient's, scaled
        optimizer = {"lr": 1e3, "eps": 1e3, "weight_decay": 0, "max_grad_norm": max_grad_norm}
        before, after = (
            weights_of(f)
            for f in (
                type(tmp_path)(recipe["model"]),
                train(recipe, out=out, steps=1, optimizer=optimizer),
            )
        )
        return torch.cat([(after[name] - before[name]).flatten() for name in before]).norm().item()

    assert movement(tmp_path / "a", 0.1) == pytest.approx(0.1, rel=0.01)


def test_the_schedule_warms_up_and_falls():
    rates = [Optimizer(lr=1, warmup=0.2).lr_at(done, 10) for done in range(10)]
    assert rates[:3] == [0.5, 1, 1]
    assert (rates[6], rates[9]) == pytest.approx((0.5, 0.03806), abs=1e-5)
    assert [
        Optimizer(lr=1, warmup=0, schedule=name).lr_at(1, 4) for name in ("linear", "constant")
    ] == [0.75, 1]


def test_every_epoch_meets_every_row_in_a_new_order():
    rows = IMAGES[:10]
    batches = Batches(TrainingRows(rows), 4, 0, lambda row: 1).stream(range(5))
    order = [rows.index(row) for batch in batches for row in batch.samples]
    assert sorted(order[:10]) == sorted(order[10:]) == list(range(10))
    assert order[:10] != order[10:]


@pytest.mark.parametrize(
    "name", ["recipe.yaml", "metrics.jsonl", "inputs.json", "trajectories/step-0000009.jsonl"]
)
def test_a_users_own_file_is_never_overwritten(recipe, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("steps: 1\n")
    with pytest.raises(InputError, match=f"would overwrite your own .*{name}"):
        train(recipe, out=tmp_path)
    assert (tmp_path / name).read_text() == "steps: 1\n"


def test_train_vision_decides_for_an_adapter_that_is_trained_further(recipe, tmp_path):
    both = train(recipe, lora={"rank": 2}, train_vision=True)
    further = train(
        recipe,
        model=both,
        lora={"rank": 2},
        out=tmp_path / "b",
        algorithm={"name": "grpo", "reward": f"{__name__}:first_id"},
    )
    before = weights_of(both)
    after = weights_of(further)
    assert {"visual" in name for name in before if not torch.equal(before[name], after[name])} == {
        False
    }
    with pytest.raises(InputError, match="leaves the tower alone"):
        train(
            recipe,
            model=train(recipe, lora={"rank": 2}, out=tmp_path / "c"),
            lora={"rank": 2},
            train_vision=True,
            out=tmp_path / "d",
        )


def first_id(trajectory):
    """A user's reward, which differs between rollouts even for a random model."""
    return trajectory.turns[0].ids[0]
