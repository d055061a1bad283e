"""Qwen3.5 as it is published: bfloat16 with some float32 vectors, and a head that no class has."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from reframe_agents.models.export import export_model
from reframe_agents.models.location import locate
from reframe_agents.models.pretrained import load_network
from tests.agents.models.saved import load, our_adapter
from tests.checkpoints import write_qwen

IN_FLOAT32 = ("A_log", "linear_attn.norm.weight")


@pytest.fixture(scope="module", params=["qwen3_5", "qwen3_5_moe"])
def published(request, tmp_path_factory):
    """The folder, in two shards, and its tensors."""
    folder = Path(write_qwen(tmp_path_factory.mktemp("published"), request.param))
    torch.manual_seed(0)
    weights = load_file(folder / "model.safetensors")
    # The head is a decoder layer of its own, with names like the others'.
    for name in [name for name in weights if "language_model.layers.0." in name]:
        weights[name.replace("model.language_model", "mtp")] = torch.randn_like(weights[name])
    weights = {
        name: torch.randn_like(weight) if name.endswith(IN_FLOAT32) else weight.bfloat16()
        for name, weight in weights.items()
    }
    (folder / "model.safetensors").unlink()
    shards = {name: f"model-{place % 2}.safetensors" for place, name in enumerate(weights)}
    for shard in set(shards.values()):
        held = {name: weight for name, weight in weights.items() if shards[name] == shard}
        save_file(held, folder / shard, metadata={"format": "pt"})
    index = {"metadata": {}, "weight_map": shards}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    return folder, weights


def assert_holds(folder, weights, names):
    saved = load_file(folder / "model.safetensors")
    assert saved.keys() == weights.keys()
    assert names
    assert all(torch.equal(saved[name].float(), weights[name].float()) for name in names)


def test_a_bfloat16_model_keeps_its_float32_vectors(published):
    folder, weights = published
    network = load_network(locate(str(folder)), torch.bfloat16)
    own = dict(network.named_parameters())
    precise = [name for name in own if name.endswith(IN_FLOAT32)]
    assert len(precise) == 4
    assert all(torch.equal(own[name], weights[name]) for name in precise)
    assert {weight.dtype for weight in own.values() if weight.ndim > 1} == {network.dtype}
    assert network.dtype == torch.bfloat16


def test_a_saved_model_keeps_every_tensor_though_its_source_is_gone(published, tmp_path):
    folder, weights = published
    for source, copy in ((shutil.copytree(folder, tmp_path / "a"), "b"), (tmp_path / "b", "c")):
        model = load(source, train=True)
        shutil.rmtree(source)  # as an old checkpoint is
        model.save(tmp_path / copy)
    assert_holds(tmp_path / "c", weights, list(weights))


def test_an_export_loses_nothing_and_stays_bfloat16(published, tmp_path):
    folder, weights = published
    assert export_model(str(folder), tmp_path / "out")["dtype"] == "bfloat16"
    assert_holds(tmp_path / "out", weights, list(weights))


def test_an_exported_adapter_has_the_head_of_its_base(published, tmp_path):
    folder, weights = published
    our_adapter(folder, tmp_path / "adapter")
    export_model(str(tmp_path / "adapter"), tmp_path / "out")
    assert_holds(tmp_path / "out", weights, [name for name in weights if name.startswith("mtp.")])
