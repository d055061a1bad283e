"""Overlap and resampling on two real Ray workers and an engine worker, against one process."""

import shutil

import pytest

from reframe_algos import train
from tests.algos.distributed.runs import READABLE, episodes, error, gradient, metrics
from tests.algos.training.test_overlap import run

pytestmark = [
    pytest.mark.ray,
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:torch.distributed is disabled"),
]


def even_rows(trajectory):
    """Only the rollouts of a row with an even number differ in their rewards."""
    is_even = int(trajectory.episode.sample.id[-1]) % 2 == 0
    return sum(trajectory.turns[0].ids) if is_even else 0


def test_they_get_the_episodes_and_gradients_of_one_process_which_can_resume_them(recipe, tmp_path):
    recipe["env"]["turn_tokens"] = 4
    recipe |= READABLE | {"data": "drawn:image,size=tiny,rows=10", "steps": 3, "questions": 3}
    recipe |= {"engine_workers": 1, "overlap": True, "eval": {"data": recipe["data"], "every": 2}}
    recipe["algorithm"] = {
        "name": "grpo",
        "rollouts": 2,
        "resample": 3,
        "reward": f"{__name__}:even_rows",
    }
    one = run(recipe, out=tmp_path / "one").parent
    two = train(recipe, out=tmp_path / "two", workers=2).parent
    resumed = shutil.copytree(two, tmp_path / "resumed")
    for name in ("model", "checkpoints/step-0000002", "checkpoints/step-0000003"):
        shutil.rmtree(resumed / name)
    run(recipe, out=resumed)

    assert sum(row.get("resample/rounds", 0) for row in metrics(two)) > 0
    assert (two / "best" / "model.safetensors").exists()
    for other in (two, resumed):
        assert episodes(other) == episodes(one)
        assert all(error(gradient(other, step), gradient(one, step)) < 1e-4 for step in (1, 2, 3))
        gaps = [[row["sampler_gap"] for row in metrics(found)[2:]] for found in (other, one)]
        assert gaps[0] == pytest.approx(gaps[1], rel=0.05)
        assert min(gaps[0]) > 1e-5
