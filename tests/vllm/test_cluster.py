"""Training on a local Ray cluster of two nodes, with the real vLLM as the engine."""

import pytest

from reframe_agents.runtime.cluster import private_start
from reframe_algos import train
from tests.algos.small_runs import metrics_of
from tests.vllm.warm import modalities_with_a_second_turn

pytestmark = [pytest.mark.vllm, pytest.mark.ray]


@pytest.mark.parametrize(
    ("cpus", "engine_workers", "lora"),
    [((2, 1), 1, {"rank": 4}), ((2, 1), 1, None), ((1, 1), 0, None)],
    ids=["an adapter in an actor", "in an actor of its own", "beside the workers"],
)
def test_two_workers_sample_with_vllm_and_keep_its_weights_fresh(
    recipe, tmp_path, cpus, engine_workers, lora
):
    """The nodes have just enough CPUs between them, so both must be used."""
    from ray.cluster_utils import Cluster

    with private_start(tmp_path):
        cluster = Cluster()
        for count in cpus:
            cluster.add_node(
                num_cpus=count, num_gpus=0, resources={"TPU": 0}, include_dashboard=False
            )
    try:
        keys = {
            "workers": 2,
            "engine_workers": engine_workers,
            "ray_address": cluster.address,
            "restarts": 0,
            "lora": lora,
            "optimizer": {"lr": 1e-2 if lora else 1e-3},
        }
        folder = train(recipe, algorithm={"rollouts": 4}, **keys)
    finally:
        cluster.shutdown()
    log = metrics_of(folder)
    print("sampler gaps", [row["sampler_gap"] for row in log], "kl", [row["kl"] for row in log])
    assert [row["step"] for row in log] == [1, 2, 3]
    assert all(row["sampler_gap"] < 1e-4 and row["grad_norm"] > 0 for row in log)
    assert (
        log[0]["kl"] == 0 and log[-1]["kl"] > 1e-4
    )  # the weights have moved by far more than the gap
    assert modalities_with_a_second_turn(folder) == {"image", "video"}


def test_overlapped_rollouts_come_from_weights_one_step_old(recipe):
    keys = {"engine_workers": 1, "overlap": True, "restarts": 0, "algorithm": {"rollouts": 4}}
    log = metrics_of(train(recipe, **keys))
    print("sampler gaps", [row["sampler_gap"] for row in log])
    first, *later = log
    assert first["sampler_gap"] < 1e-4
    assert len(later) == 2
    assert all(row["sampler_gap"] > 1e-4 and row["grad_norm"] > 0 for row in later)
