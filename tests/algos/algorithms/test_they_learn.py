"""Every objective and divergence teaches the demo's base, with no other key changed."""

import pytest

from reframe_agents import evaluate, load_policy
from reframe_algos import load_recipe, train
from tests.algos.small_runs import metrics_of
from tests.algos.test_learning import BASE

pytestmark = pytest.mark.slow


def trained(name, folder, *overrides):
    return train(load_recipe(name, overrides, model=BASE, out=folder, seed=0))


def accuracy(model, modality):
    data = f"drawn:{modality},size=tiny,split=test,rows=600"
    found = evaluate(load_policy(str(model), device="cpu"), data, batch_size=200)["accuracy"]
    print(f"{model.parent.name}: {found:.1f}% on {modality}s")
    return found


@pytest.mark.parametrize("objective", ["dapo", "dr-grpo", "gspo", "cispo"])
def test_an_objective_takes_the_image_specialist_to_85(tmp_path, objective):
    model = trained("demo/image-rl", tmp_path / objective, f"algorithm.objective={objective}")
    assert accuracy(model, "image") >= 85
    first = metrics_of(model)[0]
    assert first["reward/trained"] == pytest.approx(first["reward/total"])


@pytest.fixture(scope="module")
def teachers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("teachers")
    return [
        f"algorithm.teachers.{kind}={trained(f'demo/{kind}-rl', folder / kind)}"
        for kind in ("image", "video")
    ]


@pytest.mark.parametrize("divergence", ["reverse-kl", "jsd"])
def test_a_divergence_takes_the_student_to_85(tmp_path, teachers, divergence):
    choice = f"algorithm.divergence={divergence}"
    model = trained("demo/mopd", tmp_path / divergence, choice, *teachers)
    assert accuracy(model, "image") >= 85
    assert accuracy(model, "video") >= 85


def test_self_distillation_teaches_the_base_to_read_a_larger_picture(tmp_path):
    model = trained("demo/self-distillation", tmp_path / "self-distillation")
    assert accuracy(model, "image") >= 98  # from 94.5 at that size
