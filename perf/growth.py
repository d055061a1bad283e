"""Ten times the questions, steps or rows: what that does to an episode's time and peak memory."""

import json
import multiprocessing
import resource
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import harness
import torch
from workload import write_model, write_rows

from reframe_algos import GdGrpo, load_recipe
from reframe_algos.training.trainer import Trainer
from reframe_env import Call, CropImage, Episode, Move


class AlwaysCrops(GdGrpo, frozen=True):
    """Give each first turn a crop of its own, since random weights never call.

    That keeps the caches turning over.
    """

    def intervene(self, episode: Episode, move: Move) -> Call | None:
        x, y = torch.randint(400, (2,)).tolist()
        return None if episode.attempts else CropImage(1, (x, y, x + 500, y + 500)).as_call()


def measure(keys: dict[str, Any], threads: int) -> dict[str, float]:
    """Train in this new process.

    The time is the whole loop's, logs included, and the memory is the process's peak.
    """
    torch.set_num_threads(threads)
    began = time.perf_counter()
    recipe = load_recipe(keys, algorithm=AlwaysCrops())
    trainer = Trainer(recipe)
    ready = harness.clock()
    trainer.run()
    seconds = harness.clock() - ready
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    on_gpu = torch.cuda.max_memory_allocated() if torch.cuda.is_initialized() else 0
    last = json.loads(
        Path(recipe.out, "metrics.jsonl").read_text(encoding="utf-8").splitlines()[-1]
    )
    episode_ms = 1000 * seconds / (last["step"] * recipe.questions * 8)
    return {"episode_ms": episode_ms, "peak_mb": (peak + on_gpu) / 2**20, "start_s": ready - began}


def main() -> None:
    arguments = harness.start(harness.parser(__doc__, repeats=3))
    questions, steps, rows = (1, 1, 100) if arguments.quick else (8, 4, 100_000)
    with tempfile.TemporaryDirectory() as scratch:
        few, many = (
            write_rows(Path(scratch), count, (256, 256), photos=min(rows, 400))
            for count in (rows, 10 * rows)
        )
        base = {
            "model": write_model(Path(scratch, "model"), "toy"),
            "data": few,
            "questions": questions,
            "steps": steps,
            "device": arguments.device,
            "micro_batch_tokens": 2048,
            "env": {
                "prompts": "short",
                "image_tokens": 16,
                "crop_tokens": 4,
                "turn_tokens": 4,
                "cache_mb": 16,
            },
        }
        grown = {
            "questions": {"questions": 10 * questions},
            "steps": {"steps": 10 * steps},
            "rows": {"data": many},
        }
        cases = {"base": {}, **({"rows": grown["rows"]} if arguments.quick else grown)}
        runs: dict[str, list[dict[str, float]]] = {name: [] for name in cases}
        for number in range(arguments.repeats):
            for name, changes in cases.items():
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                    keys = base | changes | {"out": Path(scratch, f"{name}-{number}")}
                    runs[name].append(process.submit(measure, keys, arguments.threads).result())

    medians = {
        name: {key: statistics.median(run[key] for run in found) for key in found[0]}
        for name, found in runs.items()
    }
    first, *others = medians.values()
    results = {
        "time_growth": max(case["episode_ms"] for case in others) / first["episode_ms"],
        "memory_growth": max(case["peak_mb"] for case in others) / first["peak_mb"],
        **medians,
    }
    harness.report(arguments, results)


if __name__ == "__main__":
    main()
