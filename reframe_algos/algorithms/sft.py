"""Supervised training on canonical trajectories: a warm-up for models that cannot call tools."""

import random
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import IntEnum
from itertools import combinations, groupby
from os.path import commonprefix
from typing import Self

import torch
from pydantic import Field, NonNegativeInt
from torch import Tensor

from reframe_agents import OraclePolicy, Policy, Trajectory, Turn
from reframe_algos.algorithms.base import Algorithm, Loss, Score, Target, Tokens
from reframe_env import EpisodeSpec, InputError, Sample, Settings
from reframe_env.rules.episode import begin
from reframe_env.rules.state import Mode
from reframe_env.rules.windows import windows

_ROWS_TRIED = 200  # rarer evidence than this finds could not teach a call anyway
_NUMBER = re.compile(r"\b\d+\b")  # but not the digit in a name such as bbox_2d


class Role(IntEnum):
    """What a token is for."""

    FORMAT = 0
    AIM = 1  # a number in a call
    ANSWER = 2


@dataclass(frozen=True)
class _Example:
    """A turn, or a stretch of one, to imitate.

    Attributes:
        roles: [T] each token's `Role`.
        shares: [T] 1 for each token, or less where several calls divide one call's weight.
    """

    turn: Turn
    roles: Tensor
    shares: Tensor


class Sft(Algorithm, frozen=True):
    """Imitates the oracle's turns.

    Attributes:
        other_modes: Modes to draw from beside `mode`, so that the model meets every prompt.
        direct_share: The share of questions that are also answered with no tool. Without these,
            the model forgets how.
        jitter: How many crops to draw for a question, from all those of the canonical size that
            hold its evidence. They share its weight, and the answer follows the first. With 0, the
            crop is the canonical one.
        aim_weight: The weight of a number in a call. Any other token has 1.
        no_call_weight: On a row without evidence, the weight of the token that chooses to answer
            and not to call. Such a row does not show that a call is needless, and at 1 a few rows
            with evidence cannot teach the model to call. If no row has any, it is 1.
        answer_after_calls: If false, an episode with calls teaches those alone. What they return
            is then never encoded, which makes a step much cheaper.
    """

    other_modes: tuple[Mode, ...] = ()
    direct_share: float = Field(0.0, ge=0, le=1)
    jitter: NonNegativeInt = 0
    aim_weight: float = Field(1.0, gt=0, allow_inf_nan=False)
    no_call_weight: float = Field(0.02, gt=0, le=1)
    answer_after_calls: bool = True

    @property
    def demonstrator(self) -> Policy:
        return OraclePolicy()

    def for_rows(self, samples: Sequence[Sample], settings: Settings) -> Self:
        """Where no row has evidence there is no call to protect, and the answer's form to teach."""
        for index in random.Random(0).sample(range(len(samples)), min(len(samples), _ROWS_TRIED)):
            with suppress(InputError):  # a bad row is reported when its batch comes
                episode = begin(EpisodeSpec(samples[index], self.mode), settings)
                if episode.sample.evidence.applicability != "unannotated":
                    return self
        return self.model_copy(update={"no_call_weight": 1.0})

    def episodes(
        self, samples: Sequence[Sample], *, progress: float, rng: random.Random
    ) -> list[EpisodeSpec]:
        specs = []
        for sample in samples:
            mode = rng.choice([self.mode, *self.other_modes])
            for moved in _jittered(sample, self.jitter, rng):
                specs.append(EpisodeSpec(moved, mode, progress=progress))
            if self.direct_share and mode != "direct" and rng.random() < self.direct_share:
                specs.append(EpisodeSpec(sample, "direct", progress=progress))
        return specs

    def targets(self, trajectories: Sequence[Trajectory], score: Score) -> list[Target]:
        examples = []
        for variants in self._by_question(trajectories):
            examples += self._examples(variants)
        weights = [self._weights(example) for example in examples]
        total = sum(weight.sum() for weight in weights)
        return [
            Target(example.turn, {"weight": weight / total, "role": example.roles})
            for example, weight in zip(examples, weights, strict=True)
        ]

    def loss(self, tokens: Tokens) -> Loss:
        nll = -tokens.logprobs
        by_role = {f"nll/{role.name.lower()}": nll[tokens.values["role"] == role] for role in Role}
        return Loss({"nll": tokens.values["weight"] @ nll}, by_role)

    def _by_question(self, trajectories: Sequence[Trajectory]) -> list[list[Trajectory]]:
        """Group the trajectories that differ only in where their crop lies."""
        if not self.jitter:
            return [[trajectory] for trajectory in trajectories]
        groups = groupby(trajectories, lambda one: (one.episode.sample.id, one.episode.mode))
        return [list(group) for _, group in groups]

    def _examples(self, variants: Sequence[Trajectory]) -> list[_Example]:
        """Return what one question teaches: its first variant, and where the others' calls part."""
        first = variants[0]
        num_calls = len(first.episode.attempts)
        answers = [_whole(turn, _answer_roles(turn)) for turn in first.turns[num_calls:]]
        if not num_calls:
            episode = first.episode
            if episode.tools and episode.sample.evidence.applicability == "unannotated":
                answers[0].shares[:1] = self.no_call_weight
            return answers
        opening, *alternatives = _forked([variant.turns[0] for variant in variants])
        later_calls = [_whole(turn, _call_roles(turn)) for turn in first.turns[1:num_calls]]
        if not self.answer_after_calls:
            answers = []
        return [opening, *later_calls, *answers, *alternatives]

    def _weights(self, example: _Example) -> Tensor:
        """Return [T] each token's weight, before the batch's are scaled to add up to 1."""
        emphasis = torch.where(example.roles == Role.AIM, self.aim_weight, 1.0)
        return (example.shares * emphasis).double()


def _jittered(sample: Sample, count: int, rng: random.Random) -> list[Sample]:
    """Return up to `count` copies of a sample whose box is moved, but still holds the evidence.

    A row with several boxes keeps them where they are, since two might land on one place.
    """
    evidence = sample.evidence
    has_one_box = len(evidence.boxes) == len(evidence.original_boxes) == 1
    if not count or not has_one_box or evidence.applicability != "beneficial":
        return [sample]
    x1, y1, x2, y2 = evidence.boxes[0]
    choices = windows(evidence.original_boxes[0], (x2 - x1, y2 - y1), evidence.box_step)
    return [
        replace(sample, evidence=replace(evidence, boxes=(box,)))
        for box in rng.sample(choices, min(count, len(choices)))
    ]


def _whole(turn: Turn, roles: Tensor) -> _Example:
    return _Example(turn, roles, torch.ones(len(turn.ids)))


def _answer_roles(turn: Turn) -> Tensor:
    return torch.full((len(turn.ids),), Role.ANSWER)


def _call_roles(turn: Turn) -> Tensor:
    roles = torch.full((len(turn.ids),), Role.FORMAT)
    owners = [place for place, piece in enumerate(turn.pieces) for _ in piece]  # of each character
    for number in _NUMBER.finditer("".join(turn.pieces)):
        roles[owners[number.start() : number.end()]] = Role.AIM
    return roles


def _forked(calls: Sequence[Turn]) -> list[_Example]:
    """Return the first of some equally good calls whole, and of each other one only the fork."""
    first, *others = calls
    examples = [_whole(first, _call_roles(first))]
    # Moving a box leaves the opening call alone if a plan, a selection or a zoom makes that.
    if all(call.ids == first.ids for call in others):
        return examples
    fork = _fork(calls)
    share = 1 / len(calls)
    examples[0].shares[fork] = share
    for call in others:
        stretch = _cut(call, fork)
        shares = torch.full((len(stretch.ids),), share)
        examples.append(_Example(stretch, _call_roles(call)[fork], shares))
    return examples


def _fork(calls: Sequence[Turn]) -> slice:
    """Return the tokens that choose between calls: from their first difference until all differ.

    Only these are scored for every call. The first call, a random one, stands for all in the rest.
    """
    shared = [len(commonprefix([a.ids, b.ids])) for a, b in combinations(calls, 2)]  # noqa: RUF071
    return slice(min(shared), max(shared) + 1)


def _cut(turn: Turn, stretch: slice) -> Turn:
    """Return a stretch of a turn as a turn of its own, whose context holds what came before."""
    return replace(
        turn,
        context=(*turn.context, turn.ids[: stretch.start]),
        ids=turn.ids[stretch],
        marks=turn.marks[stretch],
        pieces=turn.pieces[stretch],
    )
