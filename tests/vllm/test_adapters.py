"""Adapters on the real vLLM: through its own LoRA where that can take them, and else merged."""

from contextlib import closing
from pathlib import Path

import peft
import pytest
import torch

from reframe_agents import load_policy
from reframe_agents.engines.vllm import VllmSampler
from reframe_agents.models.export import export_model
from reframe_agents.models.loading import Lora
from reframe_env import InputError
from tests.agents.models.saved import foreign_adapter, load, plain
from tests.helpers import SMALL
from tests.vllm.playing import LONG, VERSIONS, disturb, gaps, record_outputs, sample, started
from tests.vllm.tiny import OPTIONS, write_for_vllm

pytestmark = [pytest.mark.vllm, pytest.mark.filterwarnings("ignore::UserWarning:peft")]


def test_each_version_replaces_the_last_and_reuses_none_of_its_cache(tmp_path, monkeypatch):
    with started(write_for_vllm(tmp_path, "qwen3_vl"), lora=Lora(rank=4, alpha=12)) as policy:
        model = policy.model
        engine = policy.llm.llm_engine
        outputs = record_outputs(policy, monkeypatch)
        for _ in range(2):
            disturb(model.trained_parameters().values(), 0.05)
            assert gaps(model, sample(policy, settings=LONG)).mean() > 1e-2
            assert gaps(model, sample(policy, settings=LONG, sync=True)).max() < 1e-4
        assert any(output.num_cached_tokens for output in outputs)
        latest = policy._lora.request
        assert engine.list_loras() == {latest.lora_int_id}
        folder = Path(latest.lora_path)
        assert list(folder.parent.iterdir()) == [folder]

        # On a CPU a sleeping vLLM frees nothing, but it does pause until it is wholly woken.
        policy._sleeps = True
        sample(policy)
        assert engine.is_sleeping()
        disturb(model.trained_parameters().values(), 0.05)
        assert gaps(model, sample(policy, sync=True)).max() < 1e-4
    assert not folder.parent.exists()


@pytest.mark.parametrize("kind", ["rslora", "dora", "exported"])
def test_a_saved_adapter_is_evaluated_as_the_model_that_was_trained(tmp_path, kind, monkeypatch):
    base = write_for_vllm(tmp_path / "base", "qwen3_vl")
    config = peft.LoraConfig(
        r=2,
        target_modules=["q_proj", "v_proj", "down_proj"],
        rank_pattern={"v_proj": 10},
        use_rslora=True,
        use_dora=kind == "dora",
    )
    name = str(tmp_path / "adapter")
    foreign_adapter(plain(base), config, name)
    trained = load(name)
    if kind == "exported":
        name = export_model(name, tmp_path / "out")["out"]
    if kind != "dora":
        monkeypatch.delattr(VllmSampler, "_reload")  # vLLM has just read these weights itself
    with closing(
        load_policy(name, settings=SMALL, device="cpu", engine="vllm", engine_options=OPTIONS)
    ) as policy:
        turns = sample(policy)
    assert gaps(trained, turns).max() < 1e-4
    assert gaps(load(base), turns).mean() > 1e-2


def test_an_adapter_on_the_tower_is_merged_into_a_copy_and_a_stray_name_is_an_error(tmp_path):
    with started(
        write_for_vllm(tmp_path, "qwen3_vl"), lora=Lora(rank=4), train_vision=True
    ) as policy:
        model = policy.model
        base = {
            name: weight.clone()
            for name, weight in model.network.named_parameters()
            if not weight.requires_grad
        }
        for _ in range(2):
            disturb(model.trained_parameters().values(), 0.05)
            assert gaps(model, sample(policy)).mean() > 1e-2
            assert gaps(model, sample(policy, sync=True)).max() < 1e-4
        assert all(
            torch.equal(model.network.get_parameter(name), weight) for name, weight in base.items()
        )

        mlp = model.adapter.decoder.layers[1].mlp
        mlp.stray_proj = mlp._modules.pop("down_proj")
        with pytest.raises(InputError, match=r"cannot take the weights.*stray_proj"):
            policy.sync(next(VERSIONS))


def test_a_float32_adapter_reaches_qwen35_in_bfloat16(tmp_path):
    with started(write_for_vllm(tmp_path, "qwen3_5"), lora=Lora(rank=4)) as policy:
        disturb(policy.model.trained_parameters().values(), 0.1)
        assert gaps(policy.model, sample(policy)).mean() > 0.3
        assert gaps(policy.model, sample(policy, sync=True)).mean() < 0.05
    load(tmp_path)  # with transformers' own configuration class, not vLLM's
