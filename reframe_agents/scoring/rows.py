"""Contexts as flat rows of integers, in which equal prefixes are equal tokens over equal pixels."""

from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from reframe_agents.models.segments import Segment, Visual
from reframe_agents.models.vision import Vision

Ints = NDArray[np.int64]


class Slots:
    """Numbers every token of every visual. In a row, slot n is written ~n, which is negative."""

    def __init__(self, grid_positions: bool) -> None:
        self.grid_positions = grid_positions
        self.count = 0
        self._first: dict[Visual, int] = {}

    def row(self, segments: Iterable[Segment]) -> Ints:
        tokens: list[int] = []
        for segment in segments:
            if isinstance(segment, Visual):
                first = self._first.setdefault(segment, self.count)
                size = len(segment)
                self.count = max(self.count, first + size)
                tokens += range(~first, ~(first + size), -1)
            else:
                tokens += segment
        return np.array(tokens, np.int64)

    def geometry(self, tokens: Ints) -> tuple[Ints, Ints]:
        """Return how far each token moves the position [tokens], and its offsets [3, tokens].

        Text moves on by one. With grid positions, a visual's tokens all start from one position,
        offset by their row and column, and its last token moves on by the grid's longer side.
        """
        advance = np.ones(len(tokens), np.int64)
        offsets = np.zeros((3, len(tokens)), np.int64)
        if self.grid_positions and self._first:
            places, visual, within = self._locate(tokens)
            rows, columns = np.array([(v.rows, v.columns) for v in self._first])[visual].T
            advance[places] = np.maximum(rows, columns) * (within == rows * columns - 1)
            offsets[1:, places] = np.divmod(within, columns)
        return advance, offsets

    def features(self, tokens: Ints, vision: Vision) -> tuple[Ints, Tensor | None]:
        """Return the places of the visual tokens, and their features [places, levels, hidden]."""
        places, visual, within = self._locate(tokens)
        if not len(places):
            return places, None
        needed, which = np.unique(visual, return_inverse=True)
        known = list(self._first)
        features = vision.features([known[index] for index in needed])
        starts = np.cumsum([0, *(block.shape[0] for block in features)])
        bank = torch.cat(features)
        return places, bank.index_select(
            0, torch.from_numpy(starts[which] + within).to(bank.device)
        )

    def _locate(self, tokens: Ints) -> tuple[Ints, Ints, Ints]:
        places = np.flatnonzero(tokens < 0)
        slots = ~tokens[places]
        firsts = np.fromiter(self._first.values(), np.int64)
        visual = np.searchsorted(firsts, slots, side="right") - 1
        return places, visual, slots - firsts[visual]
