"""Running the trainer on Ray Train, which starts the workers, and again when one dies."""

import os
import socket
import sys
import tempfile
import threading
from concurrent.futures import Future, wait
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import torch

from reframe_agents.runtime.cluster import ray_session
from reframe_agents.runtime.progress import stderr
from reframe_algos.recipes.schema import Recipe
from reframe_algos.runs.folder import RunFolder
from reframe_algos.training.devices import require_small_model
from reframe_algos.training.loading import start_sampler
from reframe_algos.training.preflight import check
from reframe_algos.training.stopping import deferred_signals
from reframe_algos.training.trainer import Trainer
from reframe_env import InputError

_POLL_S = 0.2
_RAY_TRAIN = {
    # Importing torch from shared storage can take minutes.
    "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "600",
    # It serves only a loop that asks Ray about preemption.
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
}


def train_on_ray(recipe: Recipe) -> None:
    """Train under the caller's lock. Restarted workers resume from the newest checkpoint."""
    check(recipe)  # so that a mistake does not wait for Ray to start
    needed = recipe.workers + recipe.engine_workers
    with (
        ray_session(recipe.ray_address, cpus=needed) as ray,
        tempfile.TemporaryDirectory() as scratch,
    ):
        from ray.util.queue import Queue

        recipe = recipe.model_copy(
            update={"device": _device(recipe, ray.cluster_resources(), needed)}
        )
        here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
        requests = Queue(actor_options={"num_cpus": 0, "label_selector": here})
        config = {
            "recipe": ray.cloudpickle.dumps(recipe),
            "cwd": Path.cwd(),
            "path": sys.path,
            "stop": requests,
            # Read here, since on a worker Ray sets it if the user has not.
            "threads": os.environ.get("OMP_NUM_THREADS"),
        }
        with deferred_signals() as stop:
            fitted = _in_background(recipe, config, scratch)
            while not wait([fitted], _POLL_S).done:
                if stop() and requests.empty():
                    requests.put("stop")
            error = fitted.result()
            if error:
                raise error


def _device(recipe: Recipe, resources: dict[str, float], needed: int) -> str:
    device = recipe.device
    if device == "auto":
        device = "cuda" if resources.get("GPU") else "cpu"
        if device == "cpu":
            require_small_model(recipe)
    kind = "GPU" if device == "cuda" else "CPU"
    found = int(resources.get(kind, 0))
    if found < needed:
        shortage = f"workers and engine_workers need {needed} {kind}s, and Ray has {found}."
        if not recipe.ray_address and "RAY_ADDRESS" not in os.environ:
            raise InputError(f"{shortage} Lower them, or give a cluster as ray_address.")
        stderr.print(f"{shortage} Waiting for more nodes to join.")
    return device


def _in_background(
    recipe: Recipe, config: dict[str, Any], scratch: str
) -> Future[Exception | None]:
    """In the main thread, Ray Train would take Ctrl-C for itself, and abort without saving."""
    fitted: Future[Exception | None] = Future()

    def fit() -> None:
        try:
            fitted.set_result(_fit(recipe, config, scratch))
        except BaseException as error:
            fitted.set_exception(error)

    threading.Thread(target=fit, daemon=True).start()
    return fitted


def _fit(recipe: Recipe, config: dict[str, Any], scratch: str) -> Exception | None:
    """Return the user's mistake that stopped the workers, if one did."""
    from ray import train
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    class Launcher(DataParallelTrainer):  # type: ignore[misc]
        """Not Ray's trainer for torch, since `Ranks` joins the workers itself."""

        def _create_default_callbacks(self) -> list[Any]:
            """Leave out the callback that needs a dashboard: without one it keeps failing.

            It frees the workers' GPUs if Ray's controller dies, as the end of our job also does.
            Ray has no public way to drop it, so pyproject.toml bounds Ray's version.
            """
            callbacks = super()._create_default_callbacks()
            return [c for c in callbacks if "PlacementGroupCleaner" not in type(c).__name__]

    os.environ.update(_RAY_TRAIN | dict(os.environ))
    trainer = Launcher(
        _work,
        train_loop_config=config,
        scaling_config=train.ScalingConfig(
            num_workers=recipe.workers, use_gpu=recipe.device == "cuda"
        ),
        run_config=train.RunConfig(
            storage_path=scratch,  # for Ray's own notes; our checkpoints go to the run's folder
            failure_config=train.FailureConfig(max_failures=recipe.restarts),
            logging_config=train.LoggingConfig(log_level="WARNING"),
        ),
    )
    try:
        return trainer.fit().return_value
    except train.TrainingFailedError as error:
        return InputError(
            f"The workers failed, and had been started again {recipe.restarts} times, "
            "which is what restarts allows. "
            f"The same command resumes from the last checkpoint. The last failure:\n{error}"
        )


def _threads(users_own: str | None, recipe: Recipe) -> int:
    """Return a worker's share of its node's cores, unless the user has given a number."""
    from ray import train

    if users_own and users_own.isdecimal() and int(users_own):
        return int(users_own)
    sharing = train.get_context().get_local_world_size()
    if recipe.overlap:  # the engines then work at the same time
        sharing += recipe.engine_workers
    return max(1, (os.cpu_count() or 1) // sharing)


def _work(config: dict[str, Any]) -> Exception | None:
    from ray import cloudpickle

    from reframe_algos.distributed.ranks import Ranks

    # For the user's own modules.
    sys.path += [entry for entry in config["path"] if entry not in sys.path]
    from reframe_algos.distributed.engines import RemoteEngines

    recipe = cloudpickle.loads(config["recipe"])  # as the driver has just pickled it
    team = Ranks(recipe.device)
    torch.set_num_threads(_threads(config["threads"], recipe))
    folder = RunFolder(recipe)

    def enter() -> None:
        with suppress(OSError):
            os.chdir(config["cwd"])
        if not folder.lock.exists():
            raise InputError(
                f"The node {socket.gethostname()} cannot see {folder.path}. "
                "Put out, and the data and any local model, "
                "on storage that every node has at the same path."
            )

    try:
        team.together(enter)
        if not team.lead(lambda: folder.is_finished):  # a worker may die just after the end
            sampler = RemoteEngines if recipe.engine_workers else start_sampler
            with closing(Trainer(recipe, team, sampler)) as trainer:
                trainer.run(lambda: not config["stop"].empty())
    except (InputError, OSError) as error:
        if team.all_arrive():  # so starting again would not help
            return error
        raise
    return None
