"""Training with rollouts from the real vLLM."""

import pytest
import torch

from reframe_agents import evaluate, load_policy
from reframe_agents.engines.vllm import VllmPolicy
from reframe_algos import train
from reframe_env import InputError
from tests.algos.small_runs import metrics_of
from tests.vllm.tiny import OPTIONS, write_for_vllm
from tests.vllm.warm import DATA, modalities_with_a_second_turn

pytestmark = pytest.mark.vllm


def test_gd_grpo_trains_on_images_and_video_and_its_evaluations_are_greedy(recipe):
    folder = train(
        recipe, algorithm={"rollouts": 4}, train_vision=True, eval={"data": DATA, "every": 2}
    )
    log = metrics_of(folder)[1:]
    print("sampler gaps", [row["sampler_gap"] for row in log])
    assert all(row["sampler_gap"] < 1e-4 and row["grad_norm"] > 0 for row in log)
    assert log[0]["kl"] == 0 < log[-1]["kl"]
    assert any(row["dropped_rate"] for row in log)
    assert modalities_with_a_second_turn(folder) == {"image", "video"}
    scores = evaluate(load_policy(str(folder), device="cpu"), DATA)
    assert all(log[-1][f"eval/{key}"] == scores[key] for key in ("accuracy", "call_rate", "iou"))


def test_og_mopd_stops_on_a_missed_sync_and_resumes_to_train_an_adapter(
    recipe, tmp_path, monkeypatch
):
    teacher = write_for_vllm(tmp_path / "teacher", "qwen3_vl", seed=1)
    algorithm = {
        "name": "og-mopd",
        "updates_per_batch": 2,
        "teachers": {"image": teacher, "video": teacher},
    }
    keys = {
        "algorithm": algorithm,
        "lora": {"rank": 4},
        "steps": 6,
        "save_every": 2,
        "optimizer": {"lr": 1e-2},
    }
    sync = VllmPolicy.sync
    with monkeypatch.context() as patch:
        patch.setattr(VllmPolicy, "sync", lambda self, version: version or sync(self, version))
        with pytest.raises(
            InputError, match="played by the weights of step 0, but the model is at step 2"
        ):
            train(recipe, **keys)
    folder = train(recipe, **keys)
    log = metrics_of(folder)
    print("sampler gaps", [row["sampler_gap"] for row in log])
    assert [row["step"] for row in log] == [1, 2, 3, 4, 5, 6]
    assert all(row["sampler_gap"] < 1e-4 and row["grad_norm"] > 0 for row in log)
    assert any(row.get("repair_rate") for row in log)
    assert modalities_with_a_second_turn(folder) == {"image", "video"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"enforce_eagre": True}, "Did you mean 'enforce_eager'"),
        ({"max_model_len": "9999999"}, "cannot start.*9999999"),
        ({"kv_cache_memory_bytes": 1000}, "cannot start.*cache"),  # after the weights have loaded
    ],
)
def test_a_bad_option_is_named(warm, options, message):
    with pytest.raises(InputError, match=message):
        load_policy(str(warm), device="cpu", engine="vllm", engine_options=OPTIONS | options)
    assert not torch.distributed.is_initialized()
