"""Two real Ray workers against one process."""

import os
import shutil
import signal
import subprocess
import threading
import time

import psutil
import pytest

from reframe_algos import train
from reframe_env import InputError
from tests.algos.distributed.runs import (
    READABLE,
    Grumpy,
    Lopsided,
    episodes,
    error,
    gradient,
    metrics,
    weights,
)
from tests.checkpoints import write_qwen
from tests.helpers import SMALL

pytestmark = [
    pytest.mark.ray,
    pytest.mark.usefixtures("ray"),
    pytest.mark.filterwarnings("ignore:torch.distributed is disabled"),
]
DATA = "drawn:mix,size=tiny,rows=6"
SAVED = "checkpoints/step-0000001"


@pytest.fixture(scope="module")
def warm(checkpoints, tmp_path_factory):
    """A Qwen3.5 that calls, so that its episodes have several turns and differ in reward."""
    env = SMALL.replace(turn_tokens=64).model_dump(exclude_defaults=True)
    keys = {
        "steps": 70,
        "questions": 3,
        "algorithm": "sft",
        "optimizer": {"lr": 1e-2},
        "device": "cpu",
        "env": env,
    }
    return train(
        {
            "model": checkpoints["qwen3_5"],
            "data": DATA,
            "out": tmp_path_factory.mktemp("warm"),
            **keys,
        }
    )


@pytest.fixture(scope="module")
def recipe(warm):
    keys = {
        "steps": 4,
        "questions": 5,
        "activation_checkpointing": True,
        "micro_batch_tokens": 1500,
    }
    return {"model": warm, "data": DATA, **keys, **READABLE}


def both(recipe, folder, **keys):
    return [
        train(recipe, out=folder / str(workers), workers=workers, **keys).parent
        for workers in (1, 2)
    ]


def assert_same(one, two, steps=(1, 2, 3)):
    assert episodes(two) == episodes(one)
    errors = [error(gradient(two, step), gradient(one, step)) for step in steps]
    print("relative errors", errors)
    assert all(value < 1e-4 for value in errors)
    assert error(weights(two), weights(one)) < 1e-6
    for ours, theirs in zip(metrics(two), metrics(one), strict=True):
        shared = {key: value for key, value in theirs.items() if not key.startswith("seconds/")}
        assert {key: ours[key] for key in shared} == pytest.approx(shared, rel=1e-3, abs=1e-5)


def when_there(path, act):
    def wait():
        while not path.exists():
            time.sleep(0.02)
        act()

    threading.Thread(target=wait, daemon=True).start()


def workers():
    children = psutil.Process().children(recursive=True)
    return [child for child in children if "RayTrainWorker" in "".join(child.cmdline()[:1])]


@pytest.fixture(scope="module")
def gd_grpo(ray, recipe, tmp_path_factory):
    """The runs of one process and of two workers, and what the latter listened on."""
    folder = tmp_path_factory.mktemp("gd-grpo")
    sockets = []
    when_there(
        folder / "2" / SAVED,
        lambda: sockets.append(subprocess.check_output(["ss", "-Hltun"], text=True)),
    )
    keys = {"algorithm": {"rollouts": 4, "token_divisor": 8}, "eval": {"data": DATA, "every": 4}}
    return *both(recipe, folder, **keys), sockets[0]


def test_gd_grpo_gets_the_trajectories_and_gradients_of_one_process(gd_grpo):
    one, two, _ = gd_grpo
    assert_same(one, two)
    assert {(id.split("/")[1], drop) for id, drop, turns in episodes(two) if len(turns) > 1} == {
        (modality, drop) for modality in ("image", "video") for drop in (False, True)
    }


def test_ray_and_torch_listen_on_loopback_alone(gd_grpo):
    hosts = {line.split()[4].rpartition(":")[0] for line in gd_grpo[2].splitlines()}
    assert hosts and hosts <= {"127.0.0.1", "[::ffff:127.0.0.1]", "[::1]"}


def test_a_checkpoint_of_two_workers_resumes_on_one(gd_grpo, tmp_path):
    one, two, _ = gd_grpo
    run = shutil.copytree(two, tmp_path / "run", ignore=shutil.ignore_patterns("step-000000[234]"))
    shutil.rmtree(run / "model")
    train(run / "recipe.yaml", out=run, workers=1)
    assert_same(one, run)


def test_og_mopd_gets_them_too_though_a_worker_is_killed(recipe, tmp_path, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)  # so the workers share out the cores
    teachers = {
        name: write_qwen(tmp_path / name, seed=seed)
        for seed, name in enumerate(("image", "video"), 1)
    }
    killed = []

    def kill():
        killed.append(workers()[-1])
        killed[0].kill()

    when_there(tmp_path / "2" / SAVED, kill)
    one, two = both(
        recipe,
        tmp_path,
        algorithm={"name": "og-mopd", "updates_per_batch": 1, "teachers": teachers},
    )
    assert killed
    assert_same(one, two)
    assert any(row["repair_rate"] for row in metrics(two))


@pytest.mark.parametrize(
    "keys", [{"prefix_tree": False}, {"lora": {"rank": 2}}], ids=["full, row by row", "lora"]
)
def test_a_rank_with_no_picture_fewer_passes_or_nothing_to_learn_does_not_hang(
    recipe, checkpoints, tmp_path, keys
):
    keys |= {
        "model": checkpoints["qwen3_vl"],
        "env": SMALL.model_dump(exclude_defaults=True),
        "train_vision": True,
    }
    assert_same(
        *both(
            recipe, tmp_path, algorithm=Lopsided(), questions=2, **keys | {"micro_batch_tokens": 1}
        )
    )


def test_sigterm_saves_and_a_mistake_on_one_rank_stops_all_with_its_message(
    recipe, tmp_path, monkeypatch
):
    """With LoRA, so that the reference is the same sharded network with its adapter off."""
    keys = {
        "questions": 2,
        "lora": {"rank": 2},
        "optimizer": {"lr": 1e-2, "warmup": 0, "schedule": "constant"},
    }
    keys["algorithm"] = {
        "name": "grpo",
        "rollouts": 2,
        "token_divisor": 8,
        "reward": f"{__name__}:spoilt_on_resuming",
    }
    one = tmp_path / "1"
    two = tmp_path / "2"
    on_two = keys | {"steps": 500, "save_every": 500, "workers": 2, "out": two}
    when_there(
        two / "trajectories" / "step-0000002.jsonl", lambda: os.kill(os.getpid(), signal.SIGTERM)
    )
    with pytest.raises(SystemExit, match="143"):
        train(recipe, **on_two)
    done = metrics(two)[-1]["step"]
    train(recipe, **keys, steps=done + 1, out=one)
    assert error(gradient(two, done), gradient(one, done)) < 1e-4
    assert metrics(two)[0]["kl"] == 0 < metrics(two)[-1]["kl"]
    (tmp_path / "spoil").touch()
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=r"^The reward on .* is nan"):
        train(recipe, **on_two)


def spoilt_on_resuming(trajectory):
    if os.path.exists("spoil"):  # noqa: PTH110
        return float("nan")
    return sum(trajectory.turns[0].reply.logprobs)


def test_a_mistake_that_the_others_cannot_be_told_of_does_not_leave_them_waiting(recipe, tmp_path):
    with pytest.raises(InputError, match=r"(?s)The workers failed.*only the second rank"):
        train(recipe, algorithm=Grumpy(), out=tmp_path, questions=2, workers=2, restarts=0)


def test_too_few_gpus_are_refused_at_once(recipe, tmp_path):
    with pytest.raises(InputError, match="need 64 GPUs, and Ray has"):
        train(recipe, out=tmp_path / "run", workers=64, questions=64, device="cuda")
    assert not (tmp_path / "run").exists()
