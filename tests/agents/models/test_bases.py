"""An adapter knows its base by content, and a model's fingerprint follows its content alone."""

import json
import shutil

import pytest
import torch

from reframe_agents.models.fingerprint import model_fingerprint
from reframe_agents.models.loading import base_model
from reframe_env import InputError
from tests.agents.models.saved import edit_json, load, logits, our_adapter
from tests.checkpoints import edit_weights


@pytest.fixture
def adapter(base):
    folder = base.parent / "run" / "model"
    our_adapter(base, folder)
    return folder


def retrain(folder):
    edit_weights(folder, lambda name, weight: weight.mul_(2))
    return folder


def test_an_adapter_finds_its_base_when_both_move(adapter, tmp_path):
    before = model_fingerprint(str(adapter))
    moved = (tmp_path / "project").rename(tmp_path / "renamed")
    assert base_model(str(moved / "run" / "model")) == str(moved / "base")
    assert model_fingerprint(str(moved / "run" / "model")) == before


def test_an_adapter_that_moves_alone_finds_its_base_on_this_machine(adapter, base, tmp_path):
    assert base_model(str(adapter.rename(tmp_path / "best"))) == str(base)


def test_a_base_with_other_weights_is_refused_until_the_right_one_is_named(adapter, base, tmp_path):
    before = model_fingerprint(str(adapter))
    kept = shutil.copytree(base, tmp_path / "kept")
    retrain(base)
    with pytest.raises(InputError, match="other weights than the adapter was trained on"):
        load(adapter)
    edit_json(adapter / "adapter_config.json", base_model_name_or_path=str(kept))
    assert base_model(str(adapter)) == str(kept)
    assert model_fingerprint(str(adapter)) == before


def test_a_base_that_is_replaced_during_training_is_not_taken_for_the_right_one(base, tmp_path):
    model = our_adapter(base, tmp_path / "first")
    other = retrain(shutil.copytree(base, tmp_path / "other"))
    (other / "model.safetensors").replace(base / "model.safetensors")
    model.save(tmp_path / "second")
    with pytest.raises(InputError, match="other weights"):
        base_model(str(tmp_path / "second"))


@pytest.mark.parametrize(
    ("name", "cause"), [(None, "names no model"), ("/moved/away", "neither a folder")]
)
def test_an_adapter_without_its_base_names_the_field_to_mend(adapter, base, name, cause):
    shutil.rmtree(base)
    edit_json(adapter / "adapter_config.json", base_model_name_or_path=name)
    with pytest.raises(
        InputError, match=rf"base_model_name_or_path in .*adapter_config\.json: .*{cause}"
    ):
        base_model(str(adapter))


def test_an_adapter_without_a_note_on_its_base_is_taken_at_its_word(adapter, base):
    (adapter / "reframe_base.json").unlink()
    edit_json(adapter / "adapter_config.json", base_model_name_or_path=str(base))
    before = model_fingerprint(str(adapter))
    retrain(base)
    assert model_fingerprint(str(adapter)) != before


def test_an_adapter_keeps_to_its_bases_revision_when_the_hub_moves_on(base, hub, tmp_path):
    hub("lab/base", base, "a")
    trained = logits(our_adapter("lab/base", tmp_path / "adapter").network)
    hub("lab/adapter", tmp_path / "adapter", "c")
    before = {name: model_fingerprint(name) for name in ("lab/base", "lab/adapter")}
    hub("lab/base", retrain(base), "b")
    assert model_fingerprint("lab/base") != before["lab/base"]
    assert model_fingerprint("lab/adapter") == before["lab/adapter"]
    torch.testing.assert_close(logits(load("lab/adapter").network), trained, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("place", "name"), [("project/run", "../base"), ("run", "~/base")])
def test_a_saved_adapter_does_not_spell_out_the_home_folder(
    base, tmp_path, monkeypatch, place, name
):
    monkeypatch.setenv("HOME", str(base.parent))
    folder = tmp_path / place
    our_adapter(base, folder)
    config = json.loads((folder / "adapter_config.json").read_text())
    assert config["base_model_name_or_path"] == name
    assert not [path for path in folder.iterdir() if bytes(tmp_path) in path.read_bytes()]
    shutil.rmtree(tmp_path / "cache")
    assert base_model(str(folder)) == str(base)


def test_every_file_that_is_read_is_in_the_fingerprint_and_a_model_card_is_not(base):
    seen = {model_fingerprint(str(base))}
    (base / "README.md").write_text("A model.")
    assert model_fingerprint(str(base)) in seen
    files = [path for path in base.iterdir() if path.name != "README.md"]
    for path in files:
        path.write_bytes(path.read_bytes() + b" ")
        seen.add(model_fingerprint(str(base)))
    assert len(seen) == 1 + len(files)
