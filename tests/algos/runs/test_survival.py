"""Runs that are killed, stopped, starved of disk or fed numbers that are not finite."""

import itertools
import multiprocessing
import os
import random
import resource
import shutil
import signal
import time
from pathlib import Path

import pytest
import torch

from reframe_algos import GdGrpo, Loss, Sft, Target, load_recipe, train
from reframe_algos.runs.final import FinalModel
from reframe_algos.runs.folder import RunFolder
from reframe_algos.training.trainer import Trainer
from reframe_algos.training.update import Update
from reframe_env import InputError
from tests.algos.small_runs import metrics_of, same_weights, steady, unfinish, weights_of


@pytest.fixture(scope="module")
def processes():
    """Processes that start at once, from a server that has already imported everything."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.algos.preloaded"])
    return context


def chance(_trajectory):
    """A user's reward, which draws from the global generators."""
    return random.random() + torch.rand(()).item()


def lines_in(run):
    return (
        (run / "metrics.jsonl").read_bytes().count(b"\n") if (run / "metrics.jsonl").exists() else 0
    )


def start(processes, recipe, **keys):
    process = processes.Process(target=train, args=(recipe,), kwargs=keys)
    process.start()
    return process


def wait_for(condition, process):
    while not condition():
        assert process.is_alive()
        time.sleep(0.0005)


def test_a_run_killed_at_twenty_random_moments_ends_as_an_unbroken_one(recipe, processes, tmp_path):
    algorithm = GdGrpo(rollouts=2, reward=f"{__name__}:chance")
    recipe |= {
        "algorithm": algorithm,
        "steps": 30,
        "save_every": 2,
        "keep_checkpoints": 2,
        "trajectories_every": 3,
    }
    recipe["env"]["turn_tokens"] = 4
    unbroken = tmp_path / "unbroken"
    run = recipe["out"]
    rng = random.Random(0)
    mid_save = 0
    start(processes, recipe, out=unbroken).join()
    step_s = min(
        sum(v for k, v in row.items() if k.startswith("seconds/"))
        for row in metrics_of(unbroken / "model")
    )
    for kill in range(20):
        earlier = list(run.glob("checkpoints/.*.partial"))
        process = start(processes, recipe)
        kind = kill % 4
        if kind == 0:  # while it starts up or resumes
            time.sleep(rng.uniform(0, 2 * step_s))
        elif kind == 1:  # within a step
            wait_for(lambda: lines_in(run) > kill, process)  # noqa: B023
            time.sleep(rng.uniform(0, step_s))
        else:  # within a save
            wait_for(lambda: not any(path.exists() for path in earlier), process)  # noqa: B023
            wait_for(lambda: any(run.glob("checkpoints/.*.partial")), process)
            time.sleep(rng.uniform(0, 0.03))
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL
        mid_save += kind > 1 and any(run.glob("checkpoints/.*.partial"))
    start(processes, recipe).join()
    assert mid_save > 0
    assert same_weights(run / "model", unbroken / "model")
    assert [row["step"] for row in metrics_of(run / "model")] == list(range(1, 31))
    assert steady(metrics_of(run / "model")) == steady(metrics_of(unbroken / "model"))
    for part in ("trajectories", "checkpoints"):
        assert sorted(os.listdir(run / part)) == sorted(os.listdir(unbroken / part))  # noqa: PTH208


@pytest.fixture
def in_the_foreground():
    """A shell starts a background job with Ctrl-C ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("in_the_foreground")
@pytest.mark.parametrize("stopped_after", [2, 3], ids=["within an epoch", "between epochs"])
@pytest.mark.parametrize(
    ("number", "error"), [(signal.SIGTERM, SystemExit), (signal.SIGINT, KeyboardInterrupt)]
)
def test_a_signal_saves_and_the_run_goes_on_with_the_same_rows_and_samples(
    recipe, tmp_path, monkeypatch, stopped_after, number, error
):
    recipe |= {
        "algorithm": GdGrpo(rollouts=2, reward=f"{__name__}:chance"),
        "steps": 6,
        "trajectories_every": 1,
    }
    recipe["env"]["turn_tokens"] = 4
    unbroken = train(recipe, out=tmp_path / "unbroken")
    handler = signal.getsignal(number)
    episodes = GdGrpo.episodes

    def interrupted(self, samples, *, progress, rng):
        if progress == stopped_after / 6:
            signal.raise_signal(number)
        return episodes(self, samples, progress=progress, rng=rng)

    with monkeypatch.context() as patch, pytest.raises(error):
        patch.setattr(GdGrpo, "episodes", interrupted)
        train(recipe)
    assert [path.name for path in recipe["out"].glob("checkpoints/*")] == [
        f"step-{stopped_after:07d}"
    ]
    assert signal.getsignal(number) == handler
    assert same_weights(train(recipe), unbroken)
    for path in unbroken.parent.glob("trajectories/*"):
        assert (recipe["out"] / "trajectories" / path.name).read_text() == path.read_text()


@pytest.fixture
def stopped(recipe, tmp_path):
    """A run with checkpoints of steps 1 and 2 out of 3, and the model that it should end with."""
    recipe |= {"steps": 3, "save_every": 1}
    return recipe["out"] / "checkpoints", unfinish(train(recipe), tmp_path / "unbroken")


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[-5] ^= 1
    path.write_bytes(data)


DAMAGE = {
    "optimizer.safetensors": lambda path: os.truncate(path, 1000),
    "model/model.safetensors": flip_a_bit,
    "model/config.json": Path.unlink,
    "state.json": lambda path: path.write_bytes(b"\0" * 50),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_a_damaged_checkpoint_is_set_aside_for_the_one_before(recipe, stopped, name, capsys):
    checkpoints, unbroken = stopped
    DAMAGE[name](checkpoints / "step-0000002" / name)
    assert same_weights(train(recipe), unbroken)
    assert "step-0000002 is damaged" in capsys.readouterr().err
    assert (checkpoints / "step-0000002.damaged").is_dir()


def test_a_run_with_no_whole_checkpoint_or_a_later_format_is_left_as_it_is(recipe, stopped):
    checkpoints, _ = stopped
    for path in checkpoints.glob("*/optimizer.safetensors"):
        flip_a_bit(path)
    with pytest.raises(InputError, match="no whole checkpoint before it"):
        train(recipe)
    (checkpoints / "step-0000002" / "state.json").write_text('{"version": 99}')
    with pytest.raises(InputError, match="Upgrade"):
        train(recipe)
    assert lines_in(recipe["out"]) == 3


@pytest.mark.parametrize("share", [0.5, 1.1], ids=["in the model", "in the optimiser's state"])
def test_a_disk_that_takes_no_more_leaves_the_last_checkpoint_whole(recipe, stopped, share):
    checkpoints, unbroken = stopped
    shutil.rmtree(checkpoints / "step-0000002")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    size = (unbroken / "model.safetensors").stat().st_size
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(share * size), limits[1]))
    try:
        with pytest.raises(InputError, match=r"step-0000002 could not be written.*Make room"):
            train(recipe, keep_checkpoints=1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.name for path in checkpoints.iterdir()] == ["step-0000001"]
    assert same_weights(train(recipe), unbroken)


class Poisoned(Sft, frozen=True):
    rows: tuple[str, ...]

    def targets(self, trajectories, score):
        return [
            Target(
                turn,
                {"weight": float("nan") if trajectory.episode.sample.id[-1] in self.rows else 0.01},
            )
            for trajectory in trajectories
            for turn in trajectory.turns
        ]

    def loss(self, tokens):
        return Loss({"nll": -(tokens.values["weight"] @ tokens.logprobs)})


def test_a_step_that_is_not_finite_is_skipped_with_its_rows_named_until_that_persists(
    recipe, tmp_path, capsys
):
    folder = train(recipe, algorithm=Poisoned(rows=("3",)), steps=6)
    assert sum(row.get("skipped_step", 0) for row in metrics_of(folder)) == 2
    assert capsys.readouterr().err.count("not applied. Rows: 'tiny/video/train-0-3'.") == 2
    assert "NaN" not in (folder.parent / "metrics.jsonl").read_text()
    assert all(weight.isfinite().all() for weight in weights_of(folder).values())
    with pytest.raises(InputError, match=r"step 3 is not finite.*3 in a row"):
        train(recipe, algorithm=Poisoned(rows=tuple("012345")), steps=6, out=tmp_path / "all")


def test_two_runs_cannot_write_one_folder(recipe, processes):
    other = start(processes, recipe, steps=10**6)
    try:
        wait_for(lambda: lines_in(recipe["out"]), other)
        with pytest.raises(InputError, match="Another run is writing"):
            train(recipe, steps=10**6)
    finally:
        other.kill()
        other.join()
    with RunFolder(load_recipe(recipe, steps=10**6)).locked():
        assert lines_in(recipe["out"])


def test_a_run_that_cannot_start_leaves_no_folder(recipe, tmp_path):
    with pytest.raises(InputError, match="missing"):
        train(recipe, data=tmp_path / "missing.jsonl", out=tmp_path / "runs" / "mine")
    assert not (tmp_path / "runs").exists()


def test_a_setting_that_the_stored_recipe_does_not_know_must_keep_its_default(recipe, stopped):
    path = recipe["out"] / "recipe.yaml"
    path.write_text(path.read_text().replace("  cut_early_answer: false\n", ""))
    with pytest.raises(InputError, match=r"env\.cut_early_answer=its default, not True"):
        train(recipe, env={"cut_early_answer": True})
    assert same_weights(train(recipe), stopped[1])


def spoilt(trajectory):
    return float("nan") if trajectory.episode.spec.progress > 0.3 else 0.0


def timed_out(trajectory):
    if trajectory.episode.spec.progress > 0.3:
        raise TimeoutError("no reply")
    return 0.0


@pytest.mark.parametrize(
    ("reward", "message"),
    [("spoilt", "Return a finite number"), ("timed_out", r"TimeoutError: no reply .*line \d+")],
)
def test_a_reward_that_stops_a_run_costs_it_no_step(recipe, reward, message):
    with pytest.raises(InputError, match=message):
        train(recipe, steps=4, algorithm=GdGrpo(rollouts=2, reward=f"{__name__}:{reward}"))
    assert [path.name for path in recipe["out"].glob("checkpoints/*")] == ["step-0000002"]


@pytest.mark.parametrize(
    ("kind", "method", "at_call", "saved"),
    [(Update, "backward", 4, 3), (Trainer, "evaluate", 1, 4), (FinalModel, "replacing", 1, 4)],
    ids=["between a batch's updates", "in the last scores", "in saving the model"],
)
def test_any_error_saves_first_and_the_run_goes_on_to_log_each_step_once(
    recipe, monkeypatch, kind, method, at_call, saved
):
    recipe |= {"steps": 4, "algorithm": {"name": "sft", "updates_per_batch": 2}}
    original = getattr(kind, method)
    calls = itertools.count(1)

    def failing(*arguments):
        if next(calls) == at_call:
            raise ZeroDivisionError
        return original(*arguments)

    monkeypatch.setattr(kind, method, failing)
    with pytest.raises(ZeroDivisionError):
        train(recipe)
    assert [path.name for path in recipe["out"].glob("checkpoints/*")] == [f"step-{saved:07d}"]
    assert [row["step"] for row in metrics_of(train(recipe))] == [1, 2, 3, 4]


def test_tensorboard_shows_each_step_of_a_resumed_run_once(recipe, stopped):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    shutil.rmtree(stopped[0] / "step-0000002")
    log = metrics_of(train(recipe))
    shown = EventAccumulator(str(recipe["out"] / "tensorboard")).Reload().Scalars("loss")
    assert [(event.step, event.value) for event in shown] == [
        (r["step"], pytest.approx(r["loss"])) for r in log
    ]
