import shutil

import pytest
import torch
from PIL import Image

from reframe_agents.models import feature_store
from reframe_agents.models.loading import Lora, load_model
from reframe_env import Episode, EpisodeSpec, load_dataset
from tests.helpers import SMALL


@pytest.fixture
def start(checkpoints, tmp_path, monkeypatch):
    """Returns a function that loads the model afresh, as a new process would."""
    monkeypatch.setattr(feature_store, "MIN_TOWER_WEIGHTS", 0)
    Image.effect_noise((96, 64), 60).save(tmp_path / "a.png")

    def load(settings=None, **options):
        chosen = SMALL.replace(**{"cache_dir": tmp_path / "cache", **(settings or {})})
        return load_model(checkpoints["qwen3_vl"], chosen, device="cpu", **options)

    return load


def look(model, path):
    """Return a picture's features, and whether the tower ran."""
    (sample,) = load_dataset([{"image": str(path), "question": "?", "answer": "a"}], model.settings)
    (view,) = Episode(EpisodeSpec(sample), model.settings).originals
    visuals = [piece for piece in model.adapter.layout(view) if not isinstance(piece, str)]
    passes = []
    model.adapter.tower[0].register_forward_hook(lambda *_: passes.append(1))
    with model.running():
        return model.vision.features(visuals)[0], bool(passes)


def test_features_outlive_the_model_and_follow_a_picture_that_moves(start, tmp_path):
    first, ran = look(start(), tmp_path / "a.png")
    assert ran
    shutil.move(tmp_path / "a.png", tmp_path / "b.png")
    again, ran = look(start(train=True, lora=Lora()), tmp_path / "b.png")
    assert not ran
    assert torch.equal(first, again)


def test_other_pixels_or_other_weights_are_encoded_again(start, tmp_path):
    first, _ = look(start(), tmp_path / "a.png")
    changed = start()
    next(changed.adapter.tower[0].parameters()).mul_(2)
    assert not torch.equal(look(changed, tmp_path / "a.png")[0], first)
    Image.new("L", (96, 64), 200).save(tmp_path / "a.png")
    assert not torch.equal(look(start(), tmp_path / "a.png")[0], first)


def test_a_tower_in_training_stores_nothing(start, tmp_path):
    look(start(train=True, train_vision=True), tmp_path / "a.png")
    assert not list(tmp_path.glob("cache/features/*.safetensors"))


def test_a_damaged_file_or_a_cache_that_cannot_be_written_costs_only_time(start, tmp_path):
    first, _ = look(start(), tmp_path / "a.png")
    (stored,) = tmp_path.glob("cache/features/*.safetensors")
    stored.write_bytes(stored.read_bytes()[:-7])
    for folder in (tmp_path / "cache", tmp_path / "a.png" / "cache"):
        features, ran = look(start({"cache_dir": folder}), tmp_path / "a.png")
        assert ran
        assert torch.equal(features, first)


@pytest.mark.parametrize(("has_instructions", "dtype"), [(1, torch.bfloat16), (0, torch.float32)])
def test_a_cpu_uses_bfloat16_only_if_it_has_the_instructions(
    start, tmp_path, monkeypatch, has_instructions, dtype
):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: has_instructions)
    exact, _ = look(start(), tmp_path / "a.png")
    features, _ = look(start({"cpu_bfloat16": True}), tmp_path / "a.png")
    assert features.dtype == dtype
    torch.testing.assert_close(features.float(), exact, atol=0.02, rtol=0.05)
