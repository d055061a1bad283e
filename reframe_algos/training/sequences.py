"""The mean log-ratio of each sequence of turns, wherever micro-batches happen to cut it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from reframe_algos.algorithms.base import Target

_Place = tuple[int, int]  # a micro-batch, and a target in it


class SequenceRatios:
    """A sequence within one micro-batch needs no more than that micro-batch's own pass.

    Attributes:
        split_turns: The turns of the other sequences, which have to be scored beforehand.
    """

    def __init__(self, micro_batches: Sequence[Sequence[Target]]) -> None:
        self._micro_batches = micro_batches
        self._members: dict[int, list[_Place]] = defaultdict(list)
        for number, targets in enumerate(micro_batches):
            for index, target in enumerate(targets):
                if target.sequence is not None:
                    self._members[target.sequence].append((number, index))
        self._split = [
            place
            for places in self._members.values()
            if len({number for number, _ in places}) > 1
            for place in places
        ]
        self.split_turns = [micro_batches[number][index].turn for number, index in self._split]
        # Until the weights move, every log-ratio is 0.
        self._split_sums = dict.fromkeys(self._split, 0.0)

    def note_split(self, logprobs: Sequence[Tensor], old: Mapping[int, Tensor]) -> None:
        """Take the present log-probabilities of `split_turns`, and each micro-batch's old ones."""
        by_turn = {number: flat.cpu().split(self._sizes(number)) for number, flat in old.items()}
        for (number, index), now in zip(self._split, logprobs, strict=True):
            self._split_sums[number, index] = (now - by_turn[number][index]).sum().item()

    def of(self, number: int, log_ratios: Tensor) -> Tensor | None:
        """Return, for each token of a micro-batch, the mean log-ratio of its whole sequence."""
        if not self._members:
            return None
        sizes = self._sizes(number)
        own = log_ratios.cpu().split(sizes)
        sums = {(number, index): part.sum().item() for index, part in enumerate(own)}
        sums |= self._split_sums
        means = []
        for index, target in enumerate(self._micro_batches[number]):
            alone = [(number, index)]
            places = alone if target.sequence is None else self._members[target.sequence]
            count = sum(len(self._micro_batches[n][i].turn.ids) for n, i in places)
            means.append(sum(sums[place] for place in places) / count)
        return torch.tensor(means).repeat_interleave(torch.tensor(sizes)).to(log_ratios)

    def _sizes(self, number: int) -> list[int]:
        return [len(target.turn.ids) for target in self._micro_batches[number]]
