"""Comparing the student with its teachers over the whole vocabulary.

A teacher's logits would take a megabyte a token. So its pass keeps only the states that its head
reads, and the head is applied beside the student's own, a chunk at a time.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from reframe_agents import Turn
from reframe_agents.models.model import Model
from reframe_agents.models.precision import uses_bfloat16
from reframe_agents.scoring.scorer import Reader, Scorer
from reframe_algos.algorithms.base import AVERAGE, Target
from reframe_algos.algorithms.divergences import Divergence, divergence
from reframe_algos.team import Team
from reframe_algos.training.average import MovingAverage
from reframe_env import InputError
from reframe_env.errors import suggest

# A divergence holds about ten tensors the size of its input. With a chunk cut into this many
# blocks, and half of the teacher's logits at a time, it takes about what log_softmax does.
_BLOCKS_PER_CHUNK = 16
_SMALLEST_BLOCK = 2**18  # logits; below this, more blocks would only cost time

_Block = tuple[slice, Callable[[Tensor], Tensor]]


class TeacherModels:
    """The models that an algorithm may name: its frozen ones, and the student's moving average."""

    def __init__(
        self, student: Model, frozen: Mapping[str, Model], average: MovingAverage | None = None
    ) -> None:
        self._models = {**frozen, AVERAGE: student} if average else dict(frozen)
        self._average = average

    def moves(self, name: str) -> bool:
        """Return whether a model changes with every optimiser step."""
        return name == AVERAGE and self._average is not None

    @contextmanager
    def use(self, name: str) -> Iterator[Model]:
        if name not in self._models:
            raise InputError(
                f"The algorithm asks for the model {name!r}, which neither its `frozen_models` nor "
                f"its `moving_average` provides. {suggest(name, self._models)}"
            )
        if self._average and self.moves(name):
            with self._average.applied():
                yield self._models[name]
        else:
            yield self._models[name]


@dataclass(frozen=True)
class _Head:
    """What turns a teacher's kept rows into logits. With no `weight`, they are logits already."""

    model: Model
    temperature: float
    weight: Tensor | None = None
    bias: Tensor | None = None

    def project(self, rows: Tensor) -> Tensor:
        rows = rows.to(self.model.device)
        if self.weight is None:
            return rows
        return functional.linear(rows.to(self.weight.dtype), self.weight, self.bias)

    def restrict(self, projected: Tensor) -> Tensor:
        if self.weight is None:
            return projected
        return self.model.restrict(projected, self.temperature)


@dataclass(frozen=True)
class Stretch:
    """A run of a micro-batch's tokens that have one teacher, or none, and a row for each."""

    start: int
    rows: Tensor
    head: _Head | None = None
    kind: Divergence | None = None


class Comparison:
    """The teachers' side of a rank's micro-batches. Every rank must make the same calls."""

    def __init__(
        self,
        micro_batches: Sequence[Sequence[Target]],
        models: TeacherModels | None,
        scorer: Scorer,
        team: Team,
    ) -> None:
        own = {t.teacher.name for targets in micro_batches for t in targets if t.teacher}
        self.names = sorted(set().union(*team.all_gather(own)))
        self._micro_batches = micro_batches
        self._models = models
        self._scorer = scorer
        self._team = team
        self._heads: dict[str, _Head] = {}
        self._states: dict[tuple[int, str], Tensor] = {}

    @contextmanager
    def heads(self) -> Iterator[None]:
        """Hold each teacher's head, whole, for as long as one update lasts."""
        try:
            for name in self.names:
                assert self._models
                with self._models.use(name) as model:
                    self._heads[name] = self._head_of(model)
            yield
        finally:
            self._heads.clear()

    def stretches(self, number: int) -> list[Stretch]:
        """Run the teachers on a micro-batch, unless an earlier update has."""
        targets = self._micro_batches[number]
        rows = {name: self._rows(number, name) for name in self.names}
        stretches = []
        start = 0
        for teacher, run in groupby(targets, _teacher_of):
            count = sum(len(target.turn.ids) for target in run)
            if teacher:
                name, kind = teacher
                stretches.append(Stretch(start, rows[name][:count], self._heads[name], kind))
                rows[name] = rows[name][count:]
            else:
                stretches.append(Stretch(start, torch.empty(count, 0)))
            start += count
        return stretches

    def _head_of(self, model: Model) -> _Head:
        head = model.network.get_output_embeddings()
        temperature = self._scorer.temperature
        # Another family may rescale its logits after the head, and LoRA may lie on the head.
        if not model.adapter.fast or not isinstance(head, nn.Linear):
            return _Head(model, temperature)

        # Cast here, since the backward pass applies the head again, outside autocast.
        dtype = torch.bfloat16 if uses_bfloat16(model.device, model.settings) else head.weight.dtype

        def whole(weight: Tensor) -> Tensor:
            # A weight that is being trained is the average's only until that is swapped out.
            return self._team.layout.full(weight.detach().to(dtype, copy=weight.requires_grad))

        bias = None if head.bias is None else whole(head.bias)
        return _Head(model, temperature, whole(head.weight), bias)

    @torch.no_grad()
    def _rows(self, number: int, name: str) -> Tensor:
        """Return, on the CPU, a row for each token of a micro-batch that this teacher scores."""
        if (number, name) in self._states:
            return self._states[number, name]
        assert self._models
        targets = self._micro_batches[number]
        turns = [_as_shown(t) for t in targets if t.teacher and t.teacher.name == name]
        with self._models.use(name) as model:
            if self._heads[name].weight is None:  # too large to keep for the next update
                return self._scorer.read(model, turns, lambda logits, *_: logits.cpu())
            states = self._scorer.states(model, turns).cpu()
        if not self._models.moves(name):
            self._states[number, name] = states
        return states


def with_divergences(
    reader: Reader, stretches: Sequence[Stretch], logits: Tensor, ids: Tensor, places: slice
) -> Tensor:
    """A `Reader` that adds a last column to `reader`'s: the divergence, or 0 with no teacher."""
    num_rows, width = logits.shape
    block_rows = max(math.ceil(num_rows / _BLOCKS_PER_CHUNK), _SMALLEST_BLOCK // width)
    projected_rows = max(math.ceil(num_rows / 2), block_rows)

    def columns(stretch: Stretch, projected: Tensor, rows: slice, block: Tensor) -> Tensor:
        own = reader(block, ids[rows], slice(places.start + rows.start, places.start + rows.stop))
        if stretch.head is None or stretch.kind is None:
            return functional.pad(own, (0, 1))
        found = divergence(stretch.kind, block, stretch.head.restrict(projected))
        return torch.cat([own, found[:, None]], dim=1)

    def blocks() -> Iterator[_Block]:
        for stretch in stretches:
            first = max(stretch.start, places.start)
            stop = min(stretch.start + len(stretch.rows), places.stop)
            if first >= stop:
                continue
            start = first - places.start
            kept = stretch.rows[first - stretch.start : stop - stretch.start]
            for part in kept.split(projected_rows):
                projected = stretch.head.project(part) if stretch.head else part
                for piece in projected.split(block_rows):
                    rows = slice(start, start + len(piece))
                    yield rows, partial(columns, stretch, piece, rows)
                    start = rows.stop

    return _Blockwise.apply(logits, blocks)


class _Blockwise(torch.autograd.Function):
    """Applies a function to each block of rows, and holds one block's intermediates at a time."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, blocks: Callable[[], Iterator[_Block]]) -> Tensor:
        ctx.blocks = blocks
        ctx.save_for_backward(logits)
        # Written in place: small results that outlive each block would fragment the CPU's heap.
        result = None
        for rows, function in blocks():
            found = function(logits[rows])
            if result is None:
                result = found.new_empty(len(logits), found.shape[1])
            result[rows] = found
        assert result is not None
        return result

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        (logits,) = ctx.saved_tensors
        gradient = torch.empty_like(logits)
        for rows, function in ctx.blocks():
            with torch.enable_grad():
                block = logits[rows].detach().requires_grad_()
                (gradient[rows],) = torch.autograd.grad(function(block), block, upstream[rows])
        return gradient, None


def _teacher_of(target: Target) -> tuple[str, Divergence] | None:
    if target.teacher is None:
        return None
    return target.teacher.name, target.teacher.divergence


def _as_shown(target: Target) -> Turn:
    assert target.teacher
    context = target.teacher.context
    return target.turn if context is None else replace(target.turn, context=context)
