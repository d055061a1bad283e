"""Models by name, and saved LoRA adapters."""

import json
import shutil

import pytest
import torch

from reframe_agents.engines.vllm_weights import merged_weights
from reframe_agents.models import loading
from reframe_agents.models.loading import Lora, base_model, load_model
from reframe_agents.models.names import is_hub_id
from reframe_agents.models.notes import read_notes
from reframe_env import InputError
from tests.helpers import SMALL


@pytest.fixture(scope="module")
def adapter(checkpoints, tmp_path_factory):
    model = load_model(checkpoints["qwen3_vl"], SMALL, device="cpu", train=True, lora=Lora(rank=2))
    for weight in model.trained_parameters().values():
        torch.nn.init.constant_(weight, 0.5)
    model.save(folder := tmp_path_factory.mktemp("adapter"))
    return folder


def test_an_adapter_that_stays_unmerged_in_bfloat16_is_in_the_weights_that_vllm_gets(
    adapter, monkeypatch
):
    merged = dict(load_model(str(adapter), SMALL, device="cpu").network.named_parameters())
    load = loading._load_network
    monkeypatch.setattr(
        loading, "_load_network", lambda name, _, device: load(name, torch.bfloat16, device)
    )  # a GPU's
    model = load_model(str(adapter), SMALL, device="cpu")
    assert any(".lora_" in name for name, _ in model.network.named_parameters())
    sent = {name: weight.float() for name, weight in merged_weights(model, torch.float32)}
    torch.testing.assert_close(sent, merged, rtol=0.01, atol=0.01)


@pytest.mark.parametrize(
    ("base", "cause"), [(None, "names no model"), ("/moved/away", "neither a folder")]
)
def test_an_adapter_without_its_base_names_the_field_to_mend(adapter, tmp_path, base, cause):
    config = shutil.copytree(adapter, tmp_path / "copy") / "adapter_config.json"
    config.write_text(
        json.dumps(json.loads(config.read_text()) | {"base_model_name_or_path": base})
    )
    with pytest.raises(
        InputError, match=rf"base_model_name_or_path in .*adapter_config\.json: .*{cause}"
    ):
        base_model(str(config.parent))


def test_notes_of_a_later_version_are_not_called_damaged(tmp_path):
    (tmp_path / "reframe.json").write_text('{"version": 2}')
    with pytest.raises(InputError, match="format version 2"):
        read_notes(str(tmp_path))


def test_a_name_under_a_folder_that_exists_is_no_hub_id(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert is_hub_id("runs/typo")
    (tmp_path / "runs").mkdir()
    assert not is_hub_id("runs/typo")
