import pytest
import torch

from reframe_algos import load_recipe, train
from reframe_algos.recipes.optimizer import Optimizer
from reframe_env import InputError
from tests.algos.small_runs import metrics_of, same_weights, unfinish

MUON = {"name": "muon", "lr": 1e-2, "warmup": 0, "schedule": "constant"}


def test_muon_lowers_the_loss_and_resumes_to_the_same_weights(recipe, tmp_path):
    # Every step has the same two rows, so that the losses can be compared.
    recipe |= {"data": "drawn:image,size=tiny,rows=2", "steps": 4, "save_every": 2}
    folder = train(recipe, lora={"rank": 2}, optimizer=MUON)
    losses = [row["loss"] for row in metrics_of(folder)]
    assert losses == sorted(set(losses), reverse=True)

    unbroken = unfinish(folder, tmp_path / "unbroken")
    assert (folder.parent / "checkpoints" / "step-0000002").is_dir()
    assert same_weights(train(recipe, lora={"rank": 2}, optimizer=MUON), unbroken)


def test_muon_moves_a_matrix_about_as_far_in_its_faint_directions():
    weight = torch.nn.Parameter(torch.zeros(2, 2))
    weight.grad = torch.tensor([[1.0, 1.0], [1.0, 1.1]])  # its singular values differ 40-fold
    Optimizer(**MUON).build([weight]).step()
    strong, faint = torch.linalg.svdvals(weight.detach())
    assert strong < 2 * faint


@pytest.mark.parametrize("keys", [{}, {"lora": {"rank": 2}, "workers": 2}])
def test_muon_is_refused_without_lora_or_on_several_workers(recipe, keys):
    with pytest.raises(InputError, match="trains a LoRA adapter on one worker"):
        load_recipe(recipe | keys | {"optimizer": MUON})


def test_muon_is_refused_for_a_weight_that_is_no_matrix():
    with pytest.raises(InputError, match=r"Set optimizer\.name=adamw"):
        Optimizer(**MUON).build([torch.nn.Parameter(torch.ones(4))])
