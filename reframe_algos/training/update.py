"""The gradient of a batch's loss, accumulated over micro-batches of a bounded size."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from reframe_agents import Mark, Turn
from reframe_agents.models.model import Model
from reframe_agents.scoring.scorer import Reader, Scorer
from reframe_algos.algorithms.base import Algorithm, Loss, Target, Tokens
from reframe_algos.team import ALONE, Team
from reframe_algos.training.sequences import SequenceRatios
from reframe_algos.training.teachers import Comparison, TeacherModels, with_divergences


@torch.no_grad()
def score_turns(
    scorer: Scorer, model: Model, turns: Sequence[Turn], max_tokens: int
) -> list[Tensor]:
    """Return a frozen model's log-probabilities for each turn, on the CPU."""
    parts = [scorer(model, turns[run]).cpu() for run in scorer.split(turns, max_tokens)]
    pieces = torch.cat(parts).split([len(turn.ids) for turn in turns]) if turns else ()
    # A view would take all the others along to another rank.
    return [piece.clone() for piece in pieces]


class Update:
    """This rank's targets, ready for one or more optimiser steps.

    The first step's own log-probabilities serve as the old ones, so no pass is spent on them.

    Args:
        questions: The id of each target's question.
        stale: Whether the episodes were played before the last optimiser step.
        teachers: The models that the targets' teachers name.
    """

    def __init__(
        self,
        targets: Sequence[Target],
        scorer: Scorer,
        max_tokens: int,
        team: Team = ALONE,
        questions: Sequence[str] = (),
        *,
        stale: bool = False,
        teachers: TeacherModels | None = None,
    ) -> None:
        kept = [place for place, target in enumerate(targets) if target.turn.ids]
        targets = [targets[place] for place in kept]
        questions = [questions[place] if questions else "" for place in kept]
        self.scorer = scorer
        self.team = team
        self.stale = stale
        runs = list(scorer.split([target.turn for target in targets], max_tokens))
        self.micro_batches = [targets[run] for run in runs]
        self._questions = [questions[run] for run in runs]
        self._old: dict[int, Tensor] = {}
        self._suspects: set[str] = set()
        self._ratios = SequenceRatios(self.micro_batches)
        self._comparison = Comparison(self.micro_batches, teachers, scorer, team)
        self._max_tokens = max_tokens

    def backward(self, model: Model, algorithm: Algorithm) -> dict[str, float]:
        """Add the gradient to the model's. Return the loss's terms and metrics, over all ranks."""
        sums: dict[str, float] = defaultdict(float)
        counts: dict[str, float] = defaultdict(float)
        self._suspects = set()
        self._score_split_sequences(model)
        with self._comparison.heads():
            for number in range(len(self.micro_batches)):
                loss = self._backward_one(number, model, algorithm)
                for name, term in loss.terms.items():
                    sums[f"loss/{name}"] += term.item()
                for name, values in loss.metrics.items():
                    sums[name] += values.detach().double().sum().item()
                    counts[name] += values.numel()
        parts = self.team.all_gather((sums, counts))
        sums = _added(part_sums for part_sums, _ in parts)
        counts = _added(part_counts for _, part_counts in parts)
        terms = {name: total for name, total in sums.items() if name not in counts}
        return {
            "loss": sum(terms.values()),
            **terms,
            **{name: sums[name] / n for name, n in counts.items() if n},
        }

    def suspects(self) -> list[str]:
        """Return the questions whose numbers were not finite in the last pass, or else all."""
        suspects = set().union(*self.team.all_gather(self._suspects))
        everyone = set().union(*self.team.all_gather(set().union(*self._questions)))
        return sorted(suspects or everyone)

    def _backward_one(self, number: int, model: Model, algorithm: Algorithm) -> Loss:
        """Add a micro-batch's gradient. Return its loss, with our metrics beside its own."""
        targets = self.micro_batches[number]
        turns = [target.turn for target in targets]
        reader: Reader = _logprobs_and_entropy
        if self._comparison.names:
            reader = partial(with_divergences, reader, self._comparison.stretches(number))
        columns = self.scorer.read(model, turns, reader)
        if not targets:  # this rank only keeps in step with those that have more to do
            columns.sum().backward()
            return Loss({})

        logprobs, entropy, *compared = columns.T.contiguous()
        old = self._old.setdefault(number, logprobs.detach())
        tokens, reported = _tokens(targets, logprobs, old)
        tokens = replace(
            tokens,
            stale=self.stale,
            sequence_log_ratios=self._ratios.of(number, logprobs.detach() - old),
            divergences=compared[0] if compared else None,
        )
        loss = algorithm.loss(tokens)
        logprobs.retain_grad()
        torch.stack(list(loss.terms.values())).sum().backward()
        self._suspects |= {self._questions[number][turn] for turn in _not_finite(tokens)}

        gap = (tokens.old_logprobs - tokens.sampler_logprobs)[reported].abs()
        trained = _column(list(map(_is_trained, turns)), turns, old.device).bool()
        return Loss(loss.terms, {"entropy": entropy[trained], **loss.metrics, "sampler_gap": gap})

    def _score_split_sequences(self, model: Model) -> None:
        """Spend a pass on the sequences that span micro-batches, once the weights have moved."""
        turns = self._ratios.split_turns if self._old else []
        if any(self.team.all_gather(bool(turns))):
            scores = score_turns(self.scorer, model, turns, self._max_tokens)
            self._ratios.note_split(scores, self._old)


def _logprobs_and_entropy(logits: Tensor, ids: Tensor, places: slice) -> Tensor:
    distribution = logits.log_softmax(-1)
    logprobs = -functional.nll_loss(distribution, ids, reduction="none")
    with torch.no_grad():
        entropy = -distribution.exp().mul_(distribution).nansum(-1)  # a banned id gives 0 * -inf
    return torch.stack([logprobs, entropy], dim=1)


def _is_trained(turn: Turn) -> list[float] | float:
    if len(turn.marks) != len(turn.ids):  # an algorithm made this turn
        return 1.0
    return [float(mark != Mark.GLUE) for mark in turn.marks]


def _tokens(targets: Sequence[Target], logprobs: Tensor, old: Tensor) -> tuple[Tokens, Tensor]:
    """Return the loss's input, and which of its tokens have a log-probability from the sampler."""
    turns = [target.turn for target in targets]
    reported = _column([_reported(turn) for turn in turns], turns, old.device)
    tokens = Tokens(
        logprobs=logprobs,
        old_logprobs=old,
        sampler_logprobs=torch.where(reported.isnan(), old, reported),
        turns=_column(range(len(turns)), turns, old.device).long(),
        values={
            key: _column([t.values[key] for t in targets], turns, old.device)
            for key in targets[0].values
        },
    )
    return tokens, ~reported.isnan()


def _not_finite(tokens: Tokens) -> list[int]:
    columns = [tokens.logprobs.detach(), *tokens.values.values(), tokens.logprobs.grad]
    columns.append(tokens.divergences)
    finite = torch.stack([column for column in columns if column is not None]).isfinite().all(0)
    return tokens.turns[~finite].unique().tolist()


def _added(parts: Iterable[Mapping[str, float]]) -> dict[str, float]:
    total: dict[str, float] = defaultdict(float)
    for part in parts:
        for name, value in part.items():
            total[name] += value
    return total


def _reported(turn: Turn) -> list[float]:
    """Return the sampler's log-probability of each id, and NaN where it gave none."""
    known = (turn.reply.logprobs or ())[: turn.marks.count(Mark.SAMPLED)]
    return [*known, *[np.nan] * (len(turn.ids) - len(known))]


def _column(
    values: Sequence[Tensor | list[float] | float], turns: Sequence[Turn], device: torch.device
) -> Tensor:
    column = np.empty(sum(len(turn.ids) for turn in turns), np.float32)
    start = 0
    for value, turn in zip(values, turns, strict=True):
        column[start : start + len(turn.ids)] = (
            value.numpy(force=True) if isinstance(value, Tensor) else value
        )
        start += len(turn.ids)
    return torch.from_numpy(column).to(device)
