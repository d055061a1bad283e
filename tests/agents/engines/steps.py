"""A few given tokens, decoded step by step or scored row by row."""

import torch

from reframe_agents import Reply, Turn
from reframe_agents.engines.decoding import Decoding
from reframe_agents.engines.prefixes import Prefiller
from reframe_agents.scoring.scorer import Scorer

ROWS = [(tuple(range(20, 20 + length)),) for length in (3, 62, 9)]
TOKENS = [[40, 41, 42], [50, 51, 52], [60, 61, 62], [70, 71, 72]]  # by step, and by row


def started(model, rows=ROWS):
    prefixes = Prefiller(model, 4).prefill(rows, [()] * len(rows))
    decoding = Decoding(model, prefixes[0])
    decoding.add(prefixes)
    return decoding


@torch.no_grad()
def decoded(model, prepare=lambda decoding: None):
    """Return the log-probabilities [rows, steps - 1] of `TOKENS`, each given those before it."""
    with model.running():
        decoding = started(model)
        prepare(decoding)
        logits = [decoding.head(decoding.advance(tokens)) for tokens in TOKENS[:-1]]
    logprobs = model.restrict(torch.stack(logits), 1).log_softmax(-1).cpu()
    return logprobs.gather(2, torch.tensor(TOKENS[1:])[..., None])[..., 0].T


@torch.no_grad()
def scored(model, tree=False):
    replies = zip(*TOKENS, strict=True)
    turns = [Turn(Reply(""), "", context=r, ids=ids) for r, ids in zip(ROWS, replies, strict=True)]
    return Scorer(tree=tree)(model, turns).view(len(ROWS), -1)[:, 1:]
