"""Answering batches, in this process or on Ray actors. A batch holds the same questions wherever it runs."""

import gc
from collections.abc import Generator, Sequence
from functools import cached_property
from typing import Any

from reframe_agents.evaluation.failures import Batch, Remembering, ask_apart
from reframe_agents.evaluation.plan import Plan, Player
from reframe_agents.evaluation.predictions import Asker, Prediction
from reframe_agents.rollout import Rollouts
from reframe_agents.runtime.cluster import ray_session
from reframe_env import InputError
from reframe_env.files.journal import Journal

Job = Sequence[Prediction]  # what is known so far of each question in a batch


class Worker:
    """It loads the model with its first batch, so that a mistake there comes back as that batch's error."""

    def __init__(self, plan: Plan, in_flight: Journal | None = None) -> None:
        self.plan = plan
        self.in_flight = in_flight or Journal()

    @cached_property
    def _policy(self) -> Remembering:
        return Remembering(self.plan.player.load(self.plan.settings), self.in_flight)

    @cached_property
    def _asker(self) -> Asker:
        plan = self.plan
        rollouts = Rollouts(self._policy, plan.settings, batch_size=plan.batch_size)
        return Asker(rollouts, tool_gain=plan.tool_gain, dependence=plan.dependence, seed=plan.seed)

    def answer(self, job: Job) -> Batch:
        self._policy.forget()
        return ask_apart(
            self._asker, next(part for part in self.plan.parts if part.name == job[0].part), job
        )

    def close(self) -> None:
        """Give back the model's memory, which a judge may need."""
        self.__dict__.pop("_asker", None)
        policy = self.__dict__.pop("_policy", None)
        if policy and hasattr(policy.policy, "close"):
            policy.policy.close()
            del policy
            gc.collect()


def answer_here(plan: Plan, jobs: Sequence[Job], in_flight: Journal) -> Generator[Batch]:
    worker = Worker(plan, in_flight)
    try:
        yield from map(worker.answer, jobs)
    finally:
        worker.close()


def answer_on_ray(plan: Plan, jobs: Sequence[Job], workers: int) -> Generator[Batch]:
    """Yield batches as they finish. Each goes to whichever actor is free, and an actor that dies is replaced."""
    workers = min(workers, len(jobs))
    with ray_session(cpus=workers) as ray:
        from ray.util import ActorPool

        needs = actor_needs(plan.player, workers, ray.cluster_resources())
        kind = ray.remote(**needs, max_restarts=2, max_task_retries=2)(Worker)
        actors = [kind.remote(plan.portable()) for _ in range(workers)]
        try:
            yield from ActorPool(actors).map_unordered(
                lambda actor, job: actor.answer.remote(job), jobs
            )
        except ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, InputError | OSError):
                raise error.cause from None
            raise
        except (ray.exceptions.RayActorError, ray.exceptions.OutOfMemoryError):
            raise InputError(
                "A worker kept dying, most likely for lack of memory. Lower --workers or --batch-size, and run again."
            ) from None
        finally:
            for actor in actors:
                ray.kill(actor)


def actor_needs(player: Player, workers: int, cluster: dict[str, float]) -> dict[str, Any]:
    """Return each actor's resources. Ray would wait for ever for any that the cluster lacks."""
    on_gpu = (
        player.runs_here
        and player.device != "cpu"
        and (player.device != "auto" or "GPU" in cluster)
    )
    if on_gpu and player.device not in ("auto", "cuda"):
        raise InputError(
            f"--device {player.device} names one GPU, but each worker gets its own. Leave --device out."
        )
    resource = "GPU" if on_gpu else "CPU"
    if (count := int(cluster.get(resource, 0))) < workers:
        raise InputError(
            f"{workers} workers need a {resource} each, but Ray has {count}. Lower --workers."
        )
    return {"num_gpus": 1, "num_cpus": 0} if on_gpu else {"num_cpus": 1}
