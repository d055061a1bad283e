import pytest
import torch

from reframe_algos import load_recipe, train
from reframe_algos.recipes.reading import shipped_recipes
from reframe_algos.team import ALONE
from reframe_algos.training import devices
from reframe_algos.training.loading import load_models
from reframe_env import InputError

without_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")


@pytest.fixture
def keys(checkpoints, tmp_path):
    return {"model": checkpoints["qwen3_5"], "data": "drawn:image", "out": tmp_path / "run"}


def test_every_recipe_that_is_named_for_gpus_asks_for_one(keys):
    names = [name for name in shipped_recipes() if "-gpu" in name]
    assert "1-gpu/video-rl" in names
    assert {load_recipe(name, **keys).device for name in names} == {"cuda"}


@without_gpu
def test_a_gpu_recipe_refuses_a_machine_without_one(keys):
    with pytest.raises(InputError, match=r"no GPU.*nvidia-smi.*'cpu'"):
        train("1-gpu/image-rl", **keys)
    assert not (keys["out"] / "recipe.yaml").exists()


@without_gpu
def test_a_large_model_trains_on_the_cpu_only_if_told_to(keys, monkeypatch, capsys):
    monkeypatch.setattr(devices, "MAX_CPU_PARAMETERS", 1000)
    with pytest.raises(InputError, match=r"No GPU was found.*device=cpu"):
        train("paper/image-rl", **keys)
    load_models(load_recipe("paper/image-rl", **keys, device="cpu"), None, ALONE)
    assert "Training on the CPU, in float32." in capsys.readouterr().err
