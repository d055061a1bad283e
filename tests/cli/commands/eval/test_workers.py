"""`--workers`."""

import json
import shutil
import sys
from contextlib import redirect_stdout

import pytest

from reframe_agents.engines.spec import PolicySpec
from reframe_agents.runtime.cluster import ray_session
from reframe_agents.runtime.workers import actor_needs
from reframe_env import InputError
from tests.cli.commands.eval.rows import STUDY, number_of, pupil, trajectories
from tests.endpoints import refusal
from tests.helpers import SMALL


@pytest.mark.ray
def test_two_workers_give_the_results_and_trajectories_of_one_process(run, checkpoints):
    small = [f"env.{key}={value}" for key, value in SMALL.model_dump(exclude_defaults=True).items()]
    shutil.copytree(checkpoints["qwen3_5"], "model")
    words = (
        "eval",
        "--model",
        "model",
        "--data",
        "drawn:mix,size=tiny,rows=10",
        "--batch-size",
        3,
        *STUDY,
        *small,
    )
    assert run(*words, "--workers", 2, "--out", "two") == run(*words, "--out", "one")

    def records(folder, read_float):
        lines = trajectories(folder).splitlines()
        parsed = [json.loads(line, parse_float=read_float) for line in lines]
        return sorted(parsed, key=lambda record: record["id"])

    # One process refills its slots across batches, so its log-probabilities round otherwise.
    roughly = records("one", lambda text: pytest.approx(float(text), abs=1e-5))
    assert records("two", float) == roughly


@pytest.mark.ray
def test_dead_workers_are_replaced_and_a_workers_mistake_is_a_message(run, model, monkeypatch):
    words = (*model.command, "--batch-size", 2, "--engine-option", "concurrency=1")
    expected = run(*words)
    stdout = sys.stdout
    pools = []
    deaths = []
    with ray_session(cpus=2) as ray, redirect_stdout(stdout):
        pool = ray.util.ActorPool
        monkeypatch.setattr(
            ray.util, "ActorPool", lambda actors: pools.append(actors) or pool(actors)
        )

        def answer(request):
            if number_of(request) == 6 and not deaths:
                deaths.extend(ray.kill(actor, no_restart=False) for actor in pools[0])
            return pupil(request)

        model.answers = [answer]
        assert (run(*words, "--workers", 2), len(deaths)) == (expected, 2)
        model.answers = [refusal(401)]
        error = run(*words, "--workers", 2, "--limit", 1, code=2)
    assert error.splitlines()[-1].startswith("reframe: The endpoint") and "Traceback" not in error


@pytest.mark.parametrize(
    ("player", "cluster", "expected"),
    [
        ({"model": "a/b"}, {"CPU": 8, "GPU": 2}, {"num_gpus": 1, "num_cpus": 0}),
        ({"model": "a/b"}, {"CPU": 8}, {"num_cpus": 1}),
        ({"model": "a/b", "device": "cpu"}, {"CPU": 8, "GPU": 2}, {"num_cpus": 1}),
        ({"model": "oracle"}, {"CPU": 8, "GPU": 1}, {"num_cpus": 1}),
        ({"model": "a/b"}, {"CPU": 8, "GPU": 1}, "need a GPU each, but Ray has 1"),
        ({"model": "a/b", "device": "cuda:1"}, {"CPU": 8, "GPU": 2}, "names one GPU"),
    ],
)
def test_each_worker_gets_a_gpu_if_its_model_can_use_one(player, cluster, expected):
    spec = PolicySpec(**player)
    if isinstance(expected, dict):
        assert actor_needs(spec.runs_here, spec.device, 2, cluster) == expected
    else:
        with pytest.raises(InputError, match=expected):
            actor_needs(spec.runs_here, spec.device, 2, cluster)
