"""The one function from turns to log-probabilities, for the policy, the reference and the teachers alike."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from reframe_agents.models.model import Model
from reframe_agents.scoring.forward import TreePass, embed
from reframe_agents.scoring.rows import Slots
from reframe_agents.segments import Segment
from reframe_agents.trajectory import Turn

_LOGITS_PER_CHUNK = 2**26  # 256 MB in float32: 270 tokens of Qwen3.5's vocabulary


@dataclass(frozen=True)
class Scorer:
    """Scores each turn's ids under the very context that it was sampled from.

    Attributes:
        temperature: The sampler's.
        tree: Compute shared prefixes once. Otherwise each turn is a row of its own, through the stock decoder.
        checkpointing: Recompute each layer in the backward pass, in place of keeping its activations (tree only).
    """

    temperature: float = 1.0
    tree: bool = True
    checkpointing: bool = False

    def __call__(self, model: Model, turns: Sequence[Turn]) -> Tensor:
        """Return the log-probability of every id of every turn, in order, as one flat tensor."""
        turns = [turn for turn in turns if turn.ids]
        if not turns:
            return torch.zeros(0, device=model.device)
        ids = torch.tensor([token for turn in turns for token in turn.ids], device=model.device)
        with model.running():
            return self._logprobs(model, self.hidden_states(model, turns), ids)

    def hidden_states(self, model: Model, turns: Sequence[Turn]) -> Tensor:
        """Return the state from which each id is predicted. The output head sees no other position."""
        if not self.tree:
            return torch.cat([_plain_states(model, _row(turn))[-len(turn.ids) :] for turn in turns])
        packed = TreePass(model, [_row(turn) for turn in turns])
        places = [path[-len(turn.ids) :] for path, turn in zip(packed.tree.paths, turns, strict=True)]
        return packed.run(model, np.concatenate(places), checkpointing=self.checkpointing)

    def split(self, turns: Sequence[Turn], max_tokens: int) -> Iterator[slice]:
        """Cut turns, in order, into runs that each compute at most `max_tokens` tokens, or hold a single turn."""
        seen: dict[Hashable, int] = {}
        start = tokens = 0
        for index, turn in enumerate(turns):
            added = self._new_tokens(turn, seen)
            if tokens and tokens + added > max_tokens:
                yield slice(start, index)
                seen = {}
                start, tokens, added = index, 0, self._new_tokens(turn, seen)
            tokens += added
        if turns:
            yield slice(start, len(turns))

    def _new_tokens(self, turn: Turn, seen: dict[Hashable, int]) -> int:
        """Count a turn's tokens beyond the whole segments that it shares with those `seen`, and add it to them."""
        node, added = -1, 0
        for segment in (*turn.context, turn.ids):
            count = len(seen)
            node = seen.setdefault((node, segment), count)
            added += len(segment) if node == count or not self.tree else 0
        return added

    def _logprobs(self, model: Model, hidden: Tensor, ids: Tensor) -> Tensor:
        def chunk_logprobs(states: Tensor, targets: Tensor) -> Tensor:
            return -functional.cross_entropy(model.logits(states, self.temperature), targets, reduction="none")

        size = max(1, _LOGITS_PER_CHUNK // model.network.lm_head.out_features)
        if len(ids) <= size:
            return chunk_logprobs(hidden, ids)
        chunks = zip(hidden.split(size), ids.split(size), strict=True)
        return torch.cat([checkpoint(chunk_logprobs, *chunk, use_reentrant=False) for chunk in chunks])


def _row(turn: Turn) -> tuple[Segment, ...]:
    return (*turn.context, turn.ids[:-1])  # nothing is predicted from the last token


def _plain_states(model: Model, row: Sequence[Segment]) -> Tensor:
    slots = Slots(model.adapter.grid_positions)
    tokens = slots.row(row)
    advance, offsets = slots.geometry(tokens)
    positions = torch.from_numpy(advance.cumsum() - advance + offsets).to(model.device)
    embeds, _, extras = embed(model, slots, tokens)
    is_visual = torch.from_numpy(tokens < 0).to(model.device)[None]
    return model.adapter.decoder(
        inputs_embeds=embeds[None],
        position_ids=positions[:, None] if model.adapter.grid_positions else positions[:1],
        use_cache=False,
        **({"visual_pos_masks": is_visual, "deepstack_visual_embeds": extras} if extras else {}),
    ).last_hidden_state[0]
