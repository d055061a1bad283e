"""Prefilling: computing what a model holds after a context, from the longest start it has."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from operator import eq

import numpy as np
import torch
from cachetools import LRUCache
from torch import Tensor

from reframe_agents.models.model import Model
from reframe_agents.models.segments import Segment, Visual, num_tokens
from reframe_agents.scoring.forward import Memory, TreePass
from reframe_agents.scoring.rows import Ints, Slots
from reframe_agents.scoring.tree import Tree

PREFILL_TOKENS = 8192  # the most new tokens in a pass, unless one picture alone has more
_OPENINGS = 8  # starts that different contexts share, such as a system prompt, kept at a time
_MIN_OPENING = 64  # tokens that an opening must save to be kept
_RECENT = 4  # contexts with which a new one is compared, to find an opening

Row = tuple[Segment, ...]
"""A context in which no run of ids is empty or follows another, so that it has one spelling."""


@dataclass(frozen=True, slots=True, eq=False)
class Prefix:
    """What a model holds after some tokens.

    Attributes:
        position: That of the next token.
        chunks: Runs of [2 * layers, tokens, heads, size]: the attention layers' keys, and then
            their values. A prefix shares the chunks of the one that it continues.
        tails: [layers, width - 1, channels]: the last inputs of the recurrent layers' convolutions.
        states: [layers, heads, key size, value size]: their states.
        hidden: The last token's final hidden state, if it was prefilled.
    """

    row: Row
    length: int
    position: int
    chunks: tuple[Tensor, ...]
    tails: Tensor
    states: Tensor
    hidden: Tensor | None = None


@dataclass(slots=True, eq=False)
class _Job:
    row: Row
    length: int
    prefix: Prefix | None = None  # as much of the row as has been computed
    is_opening: bool = False

    @property
    def done(self) -> int:
        return self.prefix.length if self.prefix else 0


class Prefiller:
    """Prefills contexts as prefix trees, and keeps what later ones are likely to begin with.

    A recurrent state cannot be cut back to an earlier token. So what can be continued is only a
    whole context, or an opening: a place at which two contexts were seen to part.

    Args:
        questions: How many first turns are kept, for the rest of their groups.
    """

    def __init__(self, model: Model, questions: int) -> None:
        self.model = model
        # By the row's hash, which for a video is too slow to be worked out at every look-up.
        self._questions: LRUCache[int, Prefix] = LRUCache(questions)
        self._openings: LRUCache[Prefix, Prefix] = LRUCache(_OPENINGS)
        self._recent: deque[Row] = deque(maxlen=_RECENT)

    def prefill(self, rows: Sequence[Row], carried: Sequence[Sequence[Prefix]]) -> list[Prefix]:
        """Return each row's prefix. `carried` has what the turn before each left, if any."""
        jobs = []
        questions: dict[int, _Job] = {}
        for row, own in zip(rows, carried, strict=True):
            if own:
                job = _Job(row, num_tokens(row))
                job.prefix = _longest_start(job, own)
            else:
                job = self._question(row, questions)
            jobs.append(job)

        unfinished = [job for job in dict.fromkeys(jobs) if job.done < job.length]
        queue = deque([*self._find_openings(unfinished), *unfinished])
        while queue:
            self._run_pass(queue)
        for key, job in questions.items():
            assert job.prefix is not None
            self._questions[key] = job.prefix
        return [job.prefix for job in jobs if job.prefix]

    def _question(self, row: Row, jobs: dict[int, _Job]) -> _Job:
        """Return a first turn's job, which equal rows share. It is done already if it was kept."""
        key = hash(row)
        if key not in jobs or jobs[key].row != row:
            kept = self._questions.get(key)
            jobs[key] = _Job(row, num_tokens(row), kept if kept and kept.row == row else None)
        return jobs[key]

    def _find_openings(self, jobs: Sequence[_Job]) -> list[_Job]:
        """Return a job for each start that these share with each other or with recent contexts."""
        found: dict[Row, _Job] = {}
        for job in jobs:
            if job.prefix or job.length <= _MIN_OPENING:
                continue
            self._take_opening(job)
            shared = max((shared_length(job.row, other) for other in self._recent), default=0)
            self._recent.append(job.row)
            if shared >= job.done + _MIN_OPENING:
                row = _head(job.row, min(shared, job.length - 1))
                if num_tokens(row) > job.done:
                    found[row] = _Job(row, num_tokens(row), job.prefix, is_opening=True)
        return sorted(found.values(), key=lambda job: job.length)

    def _take_opening(self, job: _Job) -> None:
        longer = [opening for opening in self._openings if opening.length > job.done]
        opening = _longest_start(job, longer)
        if opening:
            job.prefix = self._openings[opening]  # which marks it as used

    def _run_pass(self, queue: deque[_Job]) -> None:
        """Finish as many jobs as fit in one pass, or else compute a part of the first."""
        jobs: list[_Job] = []
        rows = []
        room = PREFILL_TOKENS
        while queue:
            job = queue[0]
            self._take_opening(job)
            room -= job.length - job.done
            if room < 0:
                break
            jobs.append(queue.popleft())
            rows.append(job.row)
        if not jobs:
            jobs.append(queue[0])
            rows.append(_next_part(queue[0]))
            if num_tokens(rows[0]) == queue[0].length:
                queue.popleft()
        prefixes = _compute(self.model, rows, [job.prefix for job in jobs])
        for job, prefix in zip(jobs, prefixes, strict=True):
            job.prefix = prefix
            if job.is_opening and job.done == job.length:
                self._openings[prefix] = prefix


def as_row(segments: Iterable[Segment]) -> Row:
    row: list[Segment] = []
    for segment in segments:
        if isinstance(segment, Visual):
            row.append(segment)
        elif row and isinstance(row[-1], tuple):
            row[-1] += segment
        elif segment:
            row.append(segment)
    return tuple(row)


def layers_by_kind(model: Model) -> tuple[list[int], list[int]]:
    """Return the numbers of the attention layers, and those of the recurrent ones."""
    layers = list(enumerate(model.adapter.decoder.layers))
    attention = [number for number, layer in layers if not hasattr(layer, "linear_attn")]
    recurrent = [number for number, layer in layers if hasattr(layer, "linear_attn")]
    return attention, recurrent


def _compute(model: Model, rows: Sequence[Row], starts: Sequence[Prefix | None]) -> list[Prefix]:
    """Run one pass, in which each row continues its start."""
    anchors = [start for start in dict.fromkeys(starts) if start]
    earlier = _as_memory(model, anchors) if anchors else None
    packed = TreePass(model, rows, earlier=earlier, remember=True)
    paths = packed.tree.paths
    ends = np.array([path[-1] for path in paths])
    hidden = packed.run(model, ends)
    memory = packed.memory

    parents = [_parent(paths[:index], path) for index, path in enumerate(paths)]
    new = []
    for path, start, parent in zip(paths, starts, parents, strict=True):
        if parent is not None:
            new.append(path[len(paths[parent]) :])
        else:
            new.append(path[start.length if start else 0 :])
    numbers = torch.from_numpy(np.concatenate(new)).to(model.device)
    held = [x.index_select(0, numbers) for x in (*memory.keys.values(), *memory.values.values())]
    # A model of recurrent layers alone has chunks too, which give the lengths.
    stacked = torch.stack(held) if held else hidden.new_zeros(0, len(numbers), 1, 1)
    # Copies, since a view would keep the whole pass alive for as long as one of its rows.
    chunks = [part.clone() for part in stacked.split([len(run) for run in new], dim=1)]
    tails = _by_row(memory.tails, len(rows), hidden)
    states = _by_row(memory.states, len(rows), hidden)
    last_hidden = hidden.unbind()
    prefixes: list[Prefix] = []
    for index, parent in enumerate(parents):
        start = starts[index] if parent is None else prefixes[parent]
        prefixes.append(
            Prefix(
                row=rows[index],
                length=len(paths[index]),
                position=int(memory.next_positions[ends[index]]),
                chunks=(*(start.chunks if start else ()), chunks[index]),
                tails=tails[index],
                states=states[index],
                hidden=last_hidden[index],
            )
        )
    return prefixes


def _parent(others: Sequence[Ints], path: Ints) -> int | None:
    """Return the longest of a pass's other rows with which this begins, and shares its chunks."""
    starts = [
        index
        for index, other in enumerate(others)
        if len(other) < len(path) and other[-1] == path[len(other) - 1]
    ]
    return max(starts, key=lambda index: len(others[index]), default=None)


def _by_row(by_layer: dict[int, Tensor], rows: int, like: Tensor) -> Sequence[Tensor]:
    """Return a copy [layers, ...] for each row. They are empty if no layer is recurrent."""
    if not by_layer:
        return [like.new_zeros(0)] * rows
    return [part.clone() for part in torch.stack(list(by_layer.values())).unbind(1)]


def _as_memory(model: Model, prefixes: Sequence[Prefix]) -> Memory:
    """Lay prefixes out as if one pass had computed them, with each shared chunk once."""
    slots = Slots(model.adapter.grid_positions)
    tree = Tree([])
    numbers: dict[Tensor, Ints] = {}
    for prefix in prefixes:
        for chunk in prefix.chunks:
            if chunk not in numbers:
                numbers[chunk] = np.arange(tree.end, tree.end + chunk.shape[1])
                tree.end += chunk.shape[1]
        tree.spellings.append(slots.row(prefix.row).tobytes())
        tree.paths.append(np.concatenate([numbers[chunk] for chunk in prefix.chunks]))
    positions = np.zeros(tree.end, np.int64)  # a later pass reads only those of the rows' ends
    positions[[path[-1] for path in tree.paths]] = [prefix.position for prefix in prefixes]

    attention, recurrent = layers_by_kind(model)
    held = torch.cat(list(numbers), dim=1).unbind()
    tails = torch.stack([prefix.tails for prefix in prefixes], dim=1)
    states = torch.stack([prefix.states for prefix in prefixes], dim=1)
    return Memory(
        tree,
        slots,
        positions,
        keys=dict(zip(attention, held[: len(attention)], strict=True)),
        values=dict(zip(attention, held[len(attention) :], strict=True)),
        tails=dict(zip(recurrent, tails, strict=True)),
        states=dict(zip(recurrent, states, strict=True)),
    )


def _longest_start(job: _Job, prefixes: Iterable[Prefix]) -> Prefix | None:
    """Return the longest of these with which the job's row begins, and which it goes on from."""
    for prefix in sorted(prefixes, key=lambda prefix: -prefix.length):
        if prefix.length < job.length and _head(job.row, prefix.length) == prefix.row:
            return prefix
    return None


def _next_part(job: _Job) -> Row:
    """Return as much of a long row as one more pass can reach."""
    row = _head(job.row, job.done + PREFILL_TOKENS)
    if num_tokens(row) == job.done:  # the next picture is larger than a pass
        return job.row[: len(row) + 1]
    return row


def _head(row: Row, length: int) -> Row:
    """Return a row's first `length` tokens, less any picture that they would cut."""
    for place, segment in enumerate(row):
        size = len(segment)
        if size > length:
            if isinstance(segment, Visual) or not length:
                return row[:place]
            return (*row[:place], segment[:length])
        length -= size
    return row


def shared_length(a: Row, b: Row) -> int:
    """Return how many tokens two rows have in common at their start."""
    length = 0
    for ours, theirs in zip(a, b, strict=False):
        if ours == theirs:
            length += len(ours)
        elif isinstance(ours, Visual) or isinstance(theirs, Visual):
            break
        else:
            return length + sum(takewhile(bool, map(eq, ours, theirs)))
    return length
