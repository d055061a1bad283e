"""The gradient of a batch's loss, accumulated over micro-batches of a bounded number of tokens."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from reframe_agents import Mark, Turn
from reframe_agents.models.model import Model
from reframe_agents.scoring.scorer import Scorer
from reframe_algos.algorithm import Algorithm, Target, Tokens


@torch.no_grad()
def score_turns(scorer: Scorer, model: Model, turns: Sequence[Turn], max_tokens: int) -> list[Tensor]:
    """Return a frozen model's log-probabilities for each turn, on the CPU."""
    parts = [scorer(model, turns[run]).cpu() for run in scorer.split(turns, max_tokens)]
    return list(torch.cat(parts).split([len(turn.ids) for turn in turns])) if turns else []


class Update:
    """A batch's targets, ready for one or more optimiser steps.

    The first step's own log-probabilities serve as the old ones, so no pass is spent on them.
    """

    def __init__(self, targets: Sequence[Target], scorer: Scorer, max_tokens: int) -> None:
        targets = [target for target in targets if target.turn.ids]
        self.scorer = scorer
        self.micro_batches = [targets[run] for run in scorer.split([target.turn for target in targets], max_tokens)]
        self._old: dict[int, Tensor] = {}

    def backward(self, model: Model, algorithm: Algorithm) -> dict[str, float]:
        """Add the gradient to the model's, and return each loss term's total and each metric's mean."""
        totals: dict[str, float] = defaultdict(float)
        per_token = defaultdict(list)
        for number, targets in enumerate(self.micro_batches):
            turns = [target.turn for target in targets]
            logprobs = self.scorer(model, turns)
            old = self._old.setdefault(number, logprobs.detach())
            reported = _column([_reported(turn) for turn in turns], turns, old.device)
            tokens = Tokens(
                logprobs=logprobs,
                old_logprobs=old,
                sampler_logprobs=torch.where(reported.isnan(), old, reported),
                turns=_column(range(len(turns)), turns, old.device).long(),
                values={key: _column([t.values[key] for t in targets], turns, old.device) for key in targets[0].values},
            )
            loss = algorithm.loss(tokens)
            torch.stack(list(loss.terms.values())).sum().backward()
            for name, term in loss.terms.items():
                totals[f"loss/{name}"] += term.item()
            for name, values in {**loss.metrics, "sampler_gap": (old - reported)[~reported.isnan()].abs()}.items():
                per_token[name].append(values.detach())
        joined = {name: torch.cat(parts) for name, parts in per_token.items()}
        means = {name: values.mean().item() for name, values in joined.items() if len(values)}
        return {"loss": sum(totals.values()), **totals, **means}


def _reported(turn: Turn) -> list[float]:
    """Return the sampler's log-probability of each id, and NaN where it gave none."""
    known = (turn.reply.logprobs or ())[: turn.marks.count(Mark.SAMPLED)]
    return [*known, *[np.nan] * (len(turn.ids) - len(known))]


def _column(values: Sequence[Tensor | list[float] | float], turns: Sequence[Turn], device: torch.device) -> Tensor:
    column, start = np.empty(sum(len(turn.ids) for turn in turns), np.float32), 0
    for value, turn in zip(values, turns, strict=True):
        column[start : start + len(turn.ids)] = value.numpy(force=True) if isinstance(value, Tensor) else value
        start += len(turn.ids)
    return torch.from_numpy(column).to(device)
