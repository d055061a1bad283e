"""The one function from turns to log-probabilities, for policy, reference and teachers alike."""

import inspect
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from reframe_agents.models.model import Model
from reframe_agents.models.segments import Segment
from reframe_agents.scoring.forward import TreePass, embed
from reframe_agents.scoring.rows import Slots
from reframe_agents.trajectory import Turn

LOGITS_PER_CHUNK = 2**26  # 256 MB in float32: 270 tokens of Qwen3.5's vocabulary

Reader = Callable[[Tensor, Tensor, slice], Tensor]
"""From [n, vocabulary] logits, their [n] ids and their places among a pass's ids, to [n, ...].

It is given a chunk at a time, and may be called again in the backward pass.
"""


@dataclass(frozen=True)
class Scorer:
    """Scores each turn's ids under the very context that it was sampled from.

    Attributes:
        temperature: The sampler's.
        tree: Compute shared prefixes once, if the model has a fast path. Otherwise each turn is a
            row of its own.
        checkpointing: Recompute each layer of the tree, or each row, in the backward pass, and keep
            no activations.
    """

    temperature: float = 1.0
    tree: bool = True
    checkpointing: bool = False

    def __call__(self, model: Model, turns: Sequence[Turn]) -> Tensor:
        """Return the log-probability of every id of every turn, in order, as one flat tensor."""
        return self.read(model, turns, _logprobs)

    def read(self, model: Model, turns: Sequence[Turn], reader: Reader) -> Tensor:
        """Return [ids, ...] what `reader` makes of the logits from which each id is predicted."""
        turns = [turn for turn in turns if turn.ids]
        return self.one_pass(model, turns, partial(self._read, model, turns, reader))

    def states(self, model: Model, turns: Sequence[Turn]) -> Tensor:
        """Return [ids, hidden] what the head reads to predict each id. It needs a fast path."""
        turns = [turn for turn in turns if turn.ids]
        return self.one_pass(model, turns, partial(self._states, model, turns))

    def one_pass(self, model: Model, turns: Sequence[Turn], work: Callable[[], Tensor]) -> Tensor:
        """Run a model on some turns. A scorer of sharded models keeps the ranks in step here."""
        if not turns:
            return torch.zeros(0, device=model.device)
        with model.running():
            return work()

    def _read(self, model: Model, turns: Sequence[Turn], reader: Reader) -> Tensor:
        ids = torch.tensor([token for turn in turns for token in turn.ids], device=model.device)

        def read_chunk(states: Tensor, start: int) -> Tensor:
            places = slice(start, start + len(states))
            return reader(model.logits(states, self.temperature), ids[places], places)

        def read_row(turn: Turn, start: int) -> Tensor:
            places = slice(start, start + len(turn.ids))
            logits = model.restrict(_stock_logits(model, turn), self.temperature)
            return reader(logits, ids[places], places)

        if not model.adapter.fast:
            starts = accumulate((len(turn.ids) for turn in turns), initial=0)
            rows = zip(turns, starts, strict=False)
            return torch.cat([self._one_row(read_row, *row) for row in rows])

        states = self._states(model, turns)
        size = max(1, LOGITS_PER_CHUNK // model.network.get_output_embeddings().out_features)
        if len(ids) <= size:
            return read_chunk(states, 0)
        chunks = zip(states.split(size), range(0, len(ids), size), strict=True)
        return torch.cat([checkpoint(read_chunk, *chunk, use_reentrant=False) for chunk in chunks])

    def _states(self, model: Model, turns: Sequence[Turn]) -> Tensor:
        if self.tree:
            return self._tree_states(model, turns)
        return torch.cat([self._one_row(_plain_states, model, turn) for turn in turns])

    def _one_row(self, compute: Callable[..., Tensor], *arguments: object) -> Tensor:
        if self.checkpointing and torch.is_grad_enabled():
            return checkpoint(compute, *arguments, use_reentrant=False)
        return compute(*arguments)

    def _tree_states(self, model: Model, turns: Sequence[Turn]) -> Tensor:
        """Return the state from which each id is predicted. The head sees no other position."""
        packed = TreePass(model, [_row(turn) for turn in turns])
        places = [
            path[-len(turn.ids) :] for path, turn in zip(packed.tree.paths, turns, strict=True)
        ]
        return packed.run(model, np.concatenate(places), checkpointing=self.checkpointing)

    def split(self, turns: Sequence[Turn], max_tokens: int) -> Iterator[slice]:
        """Cut turns, in order, into runs that compute at most `max_tokens`, or hold one turn."""
        seen: dict[Hashable, int] = {}
        start = 0
        tokens = 0
        for index, turn in enumerate(turns):
            added = self._new_tokens(turn, seen)
            if tokens and tokens + added > max_tokens:
                yield slice(start, index)
                seen = {}
                start = index
                tokens = 0
                added = self._new_tokens(turn, seen)
            tokens += added
        if turns:
            yield slice(start, len(turns))

    def count(self, turns: Sequence[Turn]) -> int:
        """Return the tokens that scoring these turns in one pass would compute."""
        seen: dict[Hashable, int] = {}
        return sum(self._new_tokens(turn, seen) for turn in turns)

    def _new_tokens(self, turn: Turn, seen: dict[Hashable, int]) -> int:
        """Count a turn's tokens beyond the whole segments `seen` before it, and add it to them."""
        node = -1
        added = 0
        for segment in (*turn.context, turn.ids):
            count = len(seen)
            node = seen.setdefault((node, segment), count)
            added += len(segment) if node == count or not self.tree else 0
        return added


def _logprobs(logits: Tensor, ids: Tensor, places: slice) -> Tensor:
    return -functional.cross_entropy(logits, ids, reduction="none")


def _row(turn: Turn) -> tuple[Segment, ...]:
    return (*turn.context, turn.ids[:-1])  # nothing is predicted from the last token


def stock_logprobs(model: Model, turn: Turn, temperature: float = 1.0) -> Tensor:
    """Score a turn by the model's own processor and forward pass, with no cached features."""
    logits = model.restrict(_stock_logits(model, turn), temperature)
    return _logprobs(logits, torch.tensor(turn.ids, device=logits.device), slice(None))


def _stock_logits(model: Model, turn: Turn) -> Tensor:
    options = {}
    if "logits_to_keep" in inspect.signature(model.network.forward).parameters:
        options["logits_to_keep"] = len(turn.ids)
    output = model.network(**model.inputs(_row(turn)), use_cache=False, **options)
    return output.logits[0, -len(turn.ids) :]


def _plain_states(model: Model, turn: Turn) -> Tensor:
    slots = Slots(model.adapter.grid_positions)
    tokens = slots.row(_row(turn))
    advance, offsets = slots.geometry(tokens)
    positions = torch.from_numpy(advance.cumsum() - advance + offsets).to(model.device)
    embeds, _, extras = embed(model, slots, tokens)
    is_visual = torch.from_numpy(tokens < 0).to(model.device)[None]
    return model.adapter.decoder(
        inputs_embeds=embeds[None],
        position_ids=positions[:, None] if model.adapter.grid_positions else positions[:1],
        use_cache=False,
        **({"visual_pos_masks": is_visual, "deepstack_visual_embeds": extras} if extras else {}),
    ).last_hidden_state[0, -len(turn.ids) :]
