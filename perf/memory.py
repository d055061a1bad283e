"""The memory that `reframe train --dry-run` estimates, over the peak of a real run's second step.

On a GPU the peak is torch's own count. On a CPU it is the tensors held before the step, and the
most that glibc's allocator has handed out on top of them, looked at every millisecond.
"""

import ctypes
import gc
import json
import os
import random
import tempfile
import threading
import time
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import harness
import torch
from workload import write_model, write_rows

from reframe_algos import GdGrpo, load_recipe, train
from reframe_algos.training.preflight import plan
from reframe_env import Call, Episode, EpisodeSpec, Move, Sample
from reframe_env.rules.gate import review

CASES: dict[str, dict[str, Any]] = {
    "full": {},
    "full, checkpointing": {"activation_checkpointing": True},
    "lora, checkpointing": {"activation_checkpointing": True, "lora": {"rank": 16}},
}


class _Usage(ctypes.Structure):
    _fields_ = [
        ("before", ctypes.c_size_t * 4),
        ("mapped", ctypes.c_size_t),
        ("unused", ctypes.c_size_t * 2),
    ]
    _fields_ += [("in_use", ctypes.c_size_t), ("after", ctypes.c_size_t * 2)]


class Meter:
    def start(self) -> None:
        gc.collect()
        if torch.cuda.is_initialized():
            torch.cuda.reset_peak_memory_stats()
            return
        referrers = gc.get_referrers(
            torch.Tensor, *torch.Tensor.__subclasses__()
        )  # an object refers to its class
        tensors = [found for found in referrers if issubclass(type(found), torch.Tensor)]
        storages = [
            getattr(tensor, "_local_tensor", tensor).untyped_storage()
            for tensor in tensors
            if tensor.is_cpu
        ]
        self.held = sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())
        self.mallinfo = ctypes.CDLL(None).mallinfo2
        self.mallinfo.restype = _Usage
        self.first = self.most = self._allocated()
        self.running = True
        threading.Thread(target=self._watch, daemon=True).start()

    def stop(self) -> int:
        self.running = False
        return (
            torch.cuda.max_memory_allocated()
            if torch.cuda.is_initialized()
            else self.held + self.most - self.first
        )

    def _allocated(self) -> int:
        usage = self.mallinfo()
        return usage.mapped + usage.in_use

    def _watch(self) -> None:
        while self.running:
            self.most = max(self.most, self._allocated())
            time.sleep(0.001)


@cache
def meter() -> Meter:
    return Meter()


class Measured(GdGrpo, frozen=True):
    """Step 1 is small, and only fills the optimiser's state.

    Step 3 is empty, and reads the meter in each worker.
    """

    folder: str

    def episodes(
        self, samples: Sequence[Sample], *, progress: float, rng: random.Random
    ) -> list[EpisodeSpec]:
        specs = super().episodes(samples, progress=progress, rng=rng)
        if progress > 0.5:
            Path(self.folder, f"{os.getpid()}.peak").write_text(str(meter().stop()))
            return []
        if progress > 0:
            meter().start()
        return specs if progress or len(samples) == 1 else specs[:1]

    def intervene(self, episode: Episode, move: Move) -> Call | None:
        """Make the longest episode that the estimate allows for.

        Random weights never call, and seldom stop.
        """
        return None if episode.attempts else review(episode, Move("")).replacement


def measure(keys: dict[str, Any], scratch: Path) -> dict[str, float]:
    from memory import Measured  # by its module's name, under which Ray's workers find it too

    out = Path(tempfile.mkdtemp(dir=scratch))
    recipe = load_recipe(
        keys, out=out, algorithm=Measured(rollouts=4, drop_probability=0, folder=str(out))
    )
    estimated = plan(recipe).peak_gb
    train(recipe)
    harness.release_memory()
    measured = max(json.loads(path.read_text()) for path in out.glob("*.peak")) / 1e9
    return {"estimated_gb": estimated, "measured_gb": measured, "ratio": estimated / measured}


def main() -> None:
    parser = harness.parser(__doc__, repeats=1)
    parser.add_argument("--shape", default="8M", help="of workload.py (%(default)s)")
    parser.add_argument(
        "--workers", type=int, default=1, help="above 1, run this under tools/loopback"
    )
    parser.add_argument("--case", choices=CASES, action="append", help="by default, all")
    arguments = harness.start(parser)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        count = 2 * arguments.workers
        keys = {
            "model": write_model(
                scratch / "model", "toy" if arguments.quick else arguments.shape, arguments.device
            ),
            "data": write_rows(scratch, count, (256, 256) if arguments.quick else (640, 640)),
            "env": {"turn_tokens": 8 if arguments.quick else 48, "prompts": "short"},
            "steps": 3,
            "questions": count,
            "workers": arguments.workers,
            "device": arguments.device,
        }
        cases = arguments.case or list(CASES)[: 1 if arguments.quick else None]
        results = {case: measure(keys | CASES[case], scratch) for case in cases}
    harness.report(arguments, results)
    for case, found in results.items():
        if not 0.6 < found["ratio"] < 1.6:
            raise SystemExit(f"The estimate for {case} is {found['ratio']:.2f} times the peak.")


if __name__ == "__main__":
    main()
