"""Rows of tokens merged into a prefix tree, and packed into one sequence."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from reframe_agents.scoring.rows import Ints

_NOTHING = np.zeros(0, np.int64)


@dataclass(frozen=True, slots=True)
class Branch:
    """The packed tokens that one row adds: those of `path` from `fork` on, side by side.

    Attributes:
        anchor: The row of the earlier tree that this one continues, or -1.
        anchor_length: That row's length, or 0.
    """

    path: Ints
    fork: int
    anchor: int
    anchor_length: int


class Tree:
    """Each distinct prefix of `rows` is one packed token.

    A tree can continue an earlier one, whose tokens have been computed already. Those keep their
    numbers, and this tree's own are numbered from `start`.

    Attributes:
        tokens: The packed tokens.
        paths: For each row, the numbers of its tokens.
        branches: In packed order, so a parent always comes before its children.
    """

    def __init__(self, rows: Sequence[Ints], earlier: "Tree | None" = None) -> None:
        self.start: int = earlier.end if earlier else 0
        self.end: int = self.start
        self.spellings: list[bytes] = [row.tobytes() for row in rows]
        self.paths: list[Ints] = [_NOTHING] * len(rows)
        self.branches: list[Branch] = []
        runs = [_NOTHING]
        for anchor, members in self._by_anchor(earlier).items():
            previous = _NOTHING
            path = earlier.paths[anchor] if earlier and anchor >= 0 else _NOTHING
            anchor_length = len(path)
            # In sorted order, no earlier row shares more with a row than its neighbour does.
            for index in sorted(members, key=self.spellings.__getitem__):
                row = rows[index]
                fork = max(anchor_length, _shared_length(previous, row))
                path = np.concatenate(
                    [path[:fork], np.arange(self.end, self.end + len(row) - fork)]
                )
                if fork < len(row):
                    self.branches.append(Branch(path, fork, anchor, anchor_length))
                    runs.append(row[fork:])
                    self.end += len(row) - fork
                self.paths[index] = path
                previous = row
        self.tokens = np.concatenate(runs)

    def _by_anchor(self, earlier: "Tree | None") -> dict[int, list[int]]:
        """Group rows by the longest whole earlier row that they continue, whose state is known."""
        known = (
            {spelling: index for index, spelling in enumerate(earlier.spellings)} if earlier else {}
        )
        lengths = sorted({len(spelling) for spelling in known}, reverse=True)
        groups = defaultdict(list)
        for index, spelling in enumerate(self.spellings):
            prefixes = (spelling[:length] for length in lengths if length < len(spelling))
            anchor = next((known[prefix] for prefix in prefixes if prefix in known), -1)
            groups[anchor].append(index)
        return groups

    def running_sum(self, values: Ints, earlier_sums: Ints = _NOTHING) -> Ints:
        """Return the sum of `values` from the root to each token, inclusive.

        The earlier tree's own sums come first.
        """
        sums = np.concatenate([earlier_sums, values])
        for branch in self.branches:
            own = sums[branch.path[branch.fork] : branch.path[-1] + 1]
            np.cumsum(own, out=own)
            own += sums[branch.path[branch.fork - 1]] if branch.fork else 0
        return sums


def _shared_length(a: Ints, b: Ints) -> int:
    length = min(len(a), len(b))
    differs = a[:length] != b[:length]
    first = int(differs.argmax()) if length else 0
    return first if length and differs[first] else length
