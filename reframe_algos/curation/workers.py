"""Running a job over stretches of rows, here or on Ray Data. The entries come back in order."""

import json
import logging
from collections.abc import Callable, Generator, Sequence
from typing import Any

from reframe_agents.runtime.workers import actor_needs
from reframe_algos.curation.layout import Json
from reframe_algos.curation.verifier import Verifier
from reframe_env import InputError

Job = Callable[..., list[Json]]
_MAX_BLOCKS = 20_000


def run_job(
    job: Job, stretches: Sequence[tuple[int, ...]], workers: int | None, gpus: float = 0
) -> Generator[Json, None, None]:
    """Yield the entries of `job(*stretch)` for each stretch. With `workers`, Ray must be up."""
    if workers is None:
        for stretch in stretches:
            yield from job(*stretch)
        return
    from ray import data

    logging.getLogger("ray.data").setLevel(logging.WARNING)
    dataset = data.range(len(stretches), override_num_blocks=min(len(stretches), _MAX_BLOCKS))
    dataset.context.execution_options.preserve_order = True
    dataset.context.enable_progress_bars = False
    dataset.context.print_on_execution_start = False
    results = dataset.map(
        _Actor,
        fn_constructor_args=(job, stretches),
        compute=data.ActorPoolStrategy(size=min(workers, len(stretches))),
        num_cpus=1,
        num_gpus=gpus,
    )
    for result in results.iter_rows():
        if result["error"]:
            raise InputError(result["error"])
        yield from json.loads(result["entries"])


def gpus_each(resources: dict[str, float], workers: int, verifiers: Sequence[Verifier]) -> int:
    """Return the GPUs to give a worker. Refuse too many workers, as Ray would wait for ever."""
    cpus = resources.get("CPU", 0)
    if cpus <= workers:  # one more CPU deals out the rows
        raise InputError(
            f"{workers} workers need {workers + 1} CPUs, and the cluster has {cpus:g}. Use fewer."
        )
    specs = [verifier.spec for verifier in verifiers if verifier.spec]
    needs = [actor_needs(spec.runs_here, spec.device, workers, resources) for spec in specs]
    return max((need.get("num_gpus", 0) for need in needs), default=0)


class _Actor:
    def __init__(self, job: Job, stretches: Sequence[tuple[int, ...]]) -> None:
        self.job = job
        self.stretches = stretches
        self.error = ""

    def __call__(self, row: dict[str, Any]) -> dict[str, str]:
        try:
            if not self.error:
                return {"entries": json.dumps(self.job(*self.stretches[row["id"]])), "error": ""}
        except InputError as error:
            # Raised from here, it would reach the user inside Ray's tracebacks.
            self.error = str(error)
        return {"entries": "", "error": self.error}
