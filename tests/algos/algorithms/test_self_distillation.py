"""Self-distillation: what the teacher is, what it is shown, and that a run resumes exactly."""

import ast
import copy
import importlib
import inspect
import json
from dataclasses import replace

import pytest
import torch

from reframe_agents import Scorer
from reframe_agents.models.segments import visuals_in
from reframe_algos import AVERAGE, load_recipe, train
from reframe_algos.algorithms import self_distillation
from reframe_algos.training.trainer import Trainer
from reframe_env import InputError
from tests.algos.small_runs import metrics_of, same_weights, unfinish
from tests.algos.test_learning import BASE
from tests.helpers import noise, relative_error, take_gradient

pytestmark = pytest.mark.filterwarnings("ignore:You are importing from 'trl.experimental'")
SHORT = {"model": BASE, "steps": 4, "questions": 3, "data": "drawn:mix,size=tiny,rows=12"}


def recipe_in(folder, *overrides, **keys):
    return load_recipe("demo/self-distillation", overrides, **SHORT | {"out": folder} | keys)


def test_the_loss_is_trls_jsd_from_the_moving_average_shown_the_evidence(tmp_path):
    from trl.experimental.gkd import GKDTrainer

    trainer = Trainer(recipe_in(tmp_path, "algorithm.teacher_rate=0.25"))
    student = trainer.model
    teacher = replace(student, adapter=copy.deepcopy(student.adapter))
    batches = trainer.batches.stream(range(3))
    for _ in range(2):
        trainer.update(trainer.make_targets(trainer.grade(trainer.roll_out(next(batches)))))
        pairs = zip(teacher.network.parameters(), student.network.parameters(), strict=True)
        for average, weight in pairs:
            average.data = 0.75 * average.data + 0.25 * weight.data
    targets = trainer.make_targets(trainer.grade(trainer.roll_out(next(batches))))
    batches.close()

    turns = [target.turn for target in targets.all]
    shown = [replace(t.turn, context=t.teacher.context) for t in targets.all]
    for turn, privileged in zip(turns, shown, strict=True):
        assert set(visuals_in(turn.context)) < set(visuals_in(privileged.context))
        assert turn.context[-1] == privileged.context[-1]  # both are about to answer

    def logits(model, turns):
        found = Scorer(tree=False).read(model, turns, lambda logits, *_: logits)
        return found[:, found[0].isfinite()]

    loss = GKDTrainer.generalized_jsd_loss(logits(student, turns), logits(teacher, shown).detach())
    loss.backward()
    expected = take_gradient(student)
    assert targets.own.backward(student, trainer.algorithm)["loss"] == pytest.approx(
        loss.item(), rel=1e-4
    )
    assert relative_error(take_gradient(student), expected) < 1e-3
    scores = torch.cat(trainer.score(AVERAGE, turns))
    assert torch.allclose(scores, Scorer()(teacher, turns), atol=1e-4)
    assert not torch.allclose(scores, Scorer()(student, turns), atol=1e-2)


@pytest.mark.parametrize(
    "keys", [{}, pytest.param({"lora": {"rank": 2}}, marks=pytest.mark.slow)], ids=["full", "lora"]
)
def test_the_average_resumes_exactly(tmp_path, keys):
    recipe = recipe_in(tmp_path / "run", save_every=2, keep_checkpoints=None, **keys)
    unbroken = unfinish(train(recipe), tmp_path / "unbroken")
    assert same_weights(train(recipe), unbroken)
    fixed = train(recipe_in(tmp_path / "fixed", "algorithm.teacher_rate=0", **keys))
    assert not same_weights(fixed, unbroken)


def rows_in(folder, *evidence):
    noise(folder / "picture.png", 128, 128)
    rows = [{"question": f"{n}?", "image": "picture.png", **one} for n, one in enumerate(evidence)]
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(folder / "rows.jsonl")


def test_it_needs_no_answers_and_passes_over_rows_without_evidence(tmp_path):
    data = rows_in(tmp_path, {"boxes_px": [[0, 0, 24, 24]]}, {}, {})
    (step,) = metrics_of(train(recipe_in(tmp_path / "run", data=data, steps=1)))
    assert step["grad_norm"] > 0


def test_data_without_evidence_is_refused(tmp_path):
    data = rows_in(tmp_path, {}, {}, {})
    with pytest.raises(InputError, match=r"has evidence .* `boxes_px`"):
        train(recipe_in(tmp_path / "run", data=data))


def test_it_is_written_with_public_names_alone():
    for node in ast.walk(ast.parse(inspect.getsource(self_distillation))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("reframe_"):
            package = importlib.import_module(node.module.partition(".")[0])
            assert {name.name for name in node.names} <= set(package.__all__)
