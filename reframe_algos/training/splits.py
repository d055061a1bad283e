"""Grouping rows by their pictures, to keep them together in a batch or on one side of a split."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from reframe_env import InputError, Sample
from reframe_env.errors import StorageError
from reframe_env.files.fingerprint import file_fingerprint

Group = list[int]
"""The indices of rows that share a picture or a video by content, even through other rows."""

_MOST_HELD_OUT = 10  # one row in so many


def media_groups(samples: Sequence[Sample]) -> list[Group]:
    """Return the groups, in the order of their first rows. An unreadable row is a group of one."""
    parents = list(range(len(samples)))  # a union-find forest over the rows

    def root(row: int) -> int:
        while parents[row] != row:
            parents[row] = parents[parents[row]]
            row = parents[row]
        return row

    first_rows: dict[str, int] = {}
    for row in range(len(samples)):
        for location in _locations(samples, row):
            parents[root(row)] = root(first_rows.setdefault(location, row))
    for original, copy in _copies(first_rows):
        parents[root(first_rows[copy])] = root(first_rows[original])
    groups = defaultdict(list)
    for row in range(len(samples)):
        groups[root(row)].append(row)
    return list(groups.values())


def hold_out(groups: Sequence[Group], count: int) -> tuple[list[Group], list[int]]:
    """Return the groups to train on, and up to `count` other rows, but never over a tenth of all.

    The choice does not depend on the run's seed, so every stage and seed holds out the same rows.
    """
    room = min(count, sum(map(len, groups)) // _MOST_HELD_OUT)
    chosen = set()
    held_out: list[int] = []
    for number in np.random.default_rng(0).permutation(len(groups)).tolist():
        if len(held_out) + len(groups[number]) <= room:
            chosen.add(number)
            held_out += groups[number]
    return [group for number, group in enumerate(groups) if number not in chosen], held_out


def _copies(locations: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Yield pairs of files with the same bytes. Only files of one size have to be read."""
    by_size = defaultdict(list)
    for location in locations:
        with suppress(OSError, ValueError):  # a drawn scene is no file
            by_size[Path(location).stat().st_size].append(location)
    for alike in by_size.values():
        if len(alike) == 1:
            continue
        originals: dict[str, str] = {}
        for location in alike:
            with suppress(InputError):
                yield originals.setdefault(file_fingerprint(location), location), location


def _locations(samples: Sequence[Sample], row: int) -> set[str]:
    try:
        return {source.location for source in samples[row].sources}
    except StorageError:
        raise
    except InputError:  # it is reported and counted when its batch comes
        return set()
