"""Objectives, divergences and the moving average on two real Ray workers, against one process.

Each run takes two updates a batch, so that the second is made after the policy has moved.
"""

import shutil

import pytest

from reframe_algos import train
from tests.algos.distributed.runs import READABLE, episodes, error, gradient, metrics
from tests.algos.distributed.test_workers import assert_same, both
from tests.algos.test_learning import BASE

pytestmark = [
    pytest.mark.ray,
    pytest.mark.usefixtures("ray"),
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:torch.distributed is disabled"),
]
# An episode's turns fall in different micro-batches, and the ranks have unequal numbers of those.
RECIPE = {
    "model": BASE,
    "data": "drawn:mix,size=tiny,rows=12",
    "steps": 4,
    "questions": 3,
    "micro_batch_tokens": 40,
    **READABLE,
}
LARGE_STEPS = {"optimizer": READABLE["optimizer"] | {"lr": 1e-3, "warmup": 0}}


@pytest.mark.parametrize("objective", ["dapo", "dr-grpo", "gspo", "cispo"])
def test_an_objective(tmp_path, objective):
    algorithm = {"objective": objective, "rollouts": 4, "token_divisor": 8, "updates_per_batch": 2}
    one, two = both(RECIPE, tmp_path, algorithm=algorithm)
    assert_same(one, two, steps=(2, 4))
    assert any(len(turns) > 1 for _, _, turns in episodes(two))
    assert objective != "gspo" or metrics(two)[1]["clipped_rate"] > 0


def test_a_divergence_from_a_lora_teacher_and_a_whole_one(tmp_path):
    short = RECIPE | LARGE_STEPS | {"steps": 2, "algorithm": "sft"}
    teachers = {
        "image": train(short, out=tmp_path / "image", lora={"rank": 2}),
        "video": train(short, out=tmp_path / "video"),
    }
    algorithm = {
        "name": "og-mopd",
        "divergence": "reverse-kl",
        "updates_per_batch": 2,
        "teachers": {name: str(folder) for name, folder in teachers.items()},
    }
    one, two = both(RECIPE, tmp_path, algorithm=algorithm, lora={"rank": 2})
    assert_same(one, two, steps=(2, 4))
    assert metrics(two)[0]["kl"] > 0


def test_the_moving_average_and_its_checkpoint(tmp_path):
    algorithm = {
        "name": "self-distillation",
        "rollouts": 2,
        "teacher_rate": 0.5,
        "updates_per_batch": 2,
    }
    recipe = RECIPE | {"algorithm": algorithm, "activation_checkpointing": True}
    one, two = both(recipe, tmp_path)
    assert_same(one, two, steps=(2, 4))

    resumed = shutil.copytree(two, tmp_path / "run", ignore=shutil.ignore_patterns("step-0000004"))
    shutil.rmtree(resumed / "model")
    train(recipe, out=resumed)
    assert error(gradient(resumed, 4), gradient(two, 4)) < 1e-4
