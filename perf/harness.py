"""What the benchmarks share: their arguments, side-by-side timing, and their report."""

import argparse
import gc
import json
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image


def parser(description: str | None, repeats: int) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=description)
    made.add_argument("--json", action="store_true", help="print one JSON object")
    made.add_argument("--device", default="cpu")
    made.add_argument(
        "--threads", type=int, default=1, help="torch's threads, for every contender (1)"
    )
    made.add_argument("--repeats", type=int, default=repeats, help="timed rounds (%(default)s)")
    made.add_argument(
        "--quick", action="store_true", help="shrink the work, only to check that the script runs"
    )
    return made


def start(made: argparse.ArgumentParser) -> argparse.Namespace:
    arguments = made.parse_args()
    arguments.repeats = 1 if arguments.quick else arguments.repeats
    torch.set_num_threads(arguments.threads)
    return arguments


def clock() -> float:
    """Return the time once the GPU has finished what it was given."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def release_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()


def interleave(contenders: Mapping[str, Callable[[int], object]], repeats: int) -> dict[str, float]:
    """Return each contender's median seconds.

    They take turns, and are given the round's number; round 0 warms up.
    """
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for number in range(repeats + 1):
        for name, contender in contenders.items():
            began = clock()
            contender(number)
            seconds[name].append(clock() - began)
    return {name: statistics.median(found[1:]) for name, found in seconds.items()}


def report(arguments: argparse.Namespace, results: Mapping[str, Any]) -> None:
    device = (
        torch.cuda.get_device_name(arguments.device)
        if arguments.device.startswith("cuda")
        else arguments.device
    )
    results = {
        **results,
        "device": device,
        **{key: getattr(arguments, key) for key in ("threads", "repeats", "quick")},
    }
    rounded = json.loads(json.dumps(results), parse_float=lambda text: float(f"{float(text):.4g}"))
    print(
        json.dumps(rounded)
        if arguments.json
        else "\n".join(f"{key}: {value}" for key, value in rounded.items())
    )


def write_photo(path: Path, size: tuple[int, int], seed: int) -> Path:
    """Save a JPEG with detail at every scale, which decodes about as slowly as a photograph."""
    rng = np.random.default_rng(seed)
    pixels = np.full((size[1], size[0], 3), 128.0, np.float32)
    for shrink, strength in ((128, 40), (16, 16), (2, 6)):
        noise = rng.integers(
            0, 256, (size[1] // shrink + 1, size[0] // shrink + 1, 3), dtype=np.uint8
        )
        pixels += (
            np.asarray(Image.fromarray(noise).resize(size, Image.Resampling.BILINEAR), np.float32)
            - 128
        ) * (strength / 64)
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path, quality=90)
    return path
