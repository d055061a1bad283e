"""Handing jobs to Ray actors, each of which holds a copy of a model."""

from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any

from reframe_agents.runtime.cluster import ray_session
from reframe_env import InputError

_MAX_RESTARTS = 2


def actor_needs(
    runs_here: bool, device: str, workers: int, cluster: Mapping[str, float]
) -> dict[str, Any]:
    """Return each actor's resources. Refuse any that the cluster lacks, as Ray would wait for ever.

    Args:
        runs_here: Whether an actor loads a model, unlike one for a baseline or an endpoint.
    """
    on_gpu = runs_here and device != "cpu" and (device != "auto" or "GPU" in cluster)
    if on_gpu and device not in ("auto", "cuda"):
        raise InputError(
            f"--device {device} names one GPU, but each worker gets its own. Leave --device out."
        )
    resource = "GPU" if on_gpu else "CPU"
    available = int(cluster.get(resource, 0))
    if available < workers:
        raise InputError(
            f"{workers} workers need a {resource} each, but Ray has {available}. Lower --workers."
        )
    return {"num_gpus": 1, "num_cpus": 0} if on_gpu else {"num_cpus": 1}


def map_on_ray(
    worker: Callable[[Any], Any],
    jobs: Sequence[Any],
    *,
    workers: int,
    runs_here: bool,
    device: str,
) -> Generator[Any]:
    """Yield `worker(job)` for each job, in the order in which they finish.

    Each actor has its own copy of `worker`. One that dies is replaced, and its job is done again.
    """
    workers = min(workers, len(jobs))
    with ray_session(cpus=workers) as ray:
        from ray.util import ActorPool

        needs = actor_needs(runs_here, device, workers, ray.cluster_resources())
        remote = ray.remote(**needs, max_restarts=_MAX_RESTARTS, max_task_retries=_MAX_RESTARTS)
        actor_class = remote(_Actor)
        actors = [actor_class.remote(worker) for _ in range(workers)]
        try:
            pool = ActorPool(actors)
            yield from pool.map_unordered(lambda actor, job: actor.run.remote(job), jobs)
        except ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, InputError | OSError):
                raise error.cause from None
            raise
        except (ray.exceptions.RayActorError, ray.exceptions.OutOfMemoryError):
            raise InputError(
                "A worker kept dying, most likely for lack of memory. "
                "Lower --workers or --batch-size, and run again."
            ) from None
        finally:
            for actor in actors:
                ray.kill(actor)


class _Actor:
    def __init__(self, worker: Callable[[Any], Any]) -> None:
        self.worker = worker

    def run(self, job: Any) -> Any:
        return self.worker(job)
