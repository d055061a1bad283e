"""Putting runs of different lengths side by side, for kernels that take a rectangular batch."""

from collections.abc import Sequence

import numpy as np

from reframe_agents.scoring.rows import Ints


def group_by_size(sizes: Sequence[tuple[int, int]], call_cost: int) -> list[list[int]]:
    """Group rectangles, smallest first, while their padding costs less than another call."""
    groups: list[list[int]] = []
    height = 0
    width = 0
    area = 0
    for index in sorted(range(len(sizes)), key=sizes.__getitem__):
        rows, columns = sizes[index]
        height = max(height, rows)
        width = max(width, columns)
        area = area + rows * columns
        if not groups or (len(groups[-1]) + 1) * height * width - area > call_cost:
            groups.append([])
            height = rows
            width = columns
            area = rows * columns
        groups[-1].append(index)
    return groups


def pad_runs(starts: Ints, lengths: Ints) -> tuple[Ints, Ints]:
    """Return [runs, longest]: each run's numbers, padded with its last, and which are real."""
    steps = np.arange(lengths.max())
    numbers = starts[:, None] + np.minimum(steps, lengths[:, None] - 1)
    real = steps < lengths[:, None]
    return numbers, real.astype(np.int64)


def pad_paths(paths: Sequence[Ints]) -> Ints:
    padded = np.zeros((len(paths), max(map(len, paths))), np.int64)
    for row, path in zip(padded, paths, strict=True):
        row[: len(path)] = path
    return padded


def unpadding(batches: Sequence[tuple[Ints, Ints]]) -> Ints:
    """Return the order that takes `pad_runs` batches, flattened, back to packed tokens."""
    numbers = np.concatenate([padded.ravel() for padded, _ in batches])
    real = np.concatenate([is_real.ravel() for _, is_real in batches])
    places = np.flatnonzero(real)
    return places[np.argsort(numbers[places])]
