"""Replies of given lengths, long and uneven, for both trainers.

Random weights cannot be asked for a length, so each side samples every token as it always does,
and is then made to end its turn where the script does, with the script's call or answer.
"""

import math
import random
from collections import deque
from collections.abc import Generator
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any

import torch
import transformers
from workload import quarter_crop

from reframe_agents import Reply, TransformersPolicy
from reframe_agents.models.model import Model
from reframe_agents.policy import Request


@dataclass(frozen=True)
class Script:
    """Each rollout reasons and crops, then reasons and answers.

    The reasoning's lengths are evenly spaced quantiles of a log-normal law, shuffled by the step.
    Step 0 only warms up, and has no reasoning.
    """

    rollouts: int
    median: int
    longest: int

    def text(self, step: int, rollout: int, turn: int) -> str:
        count = 2 * self.rollouts
        scores = [NormalDist().inv_cdf((place + 0.5) / count) for place in range(count)]
        sigma = math.log(self.longest / self.median) / scores[-1]
        random.Random(step).shuffle(scores)
        length = round(self.median * math.exp(sigma * scores[2 * rollout + turn])) if step else 0
        ending = f"\\boxed{{{'AB'[rollout % 2]}}}"
        if turn == 0:
            ending = quarter_crop(random.Random(f"{step} {rollout}"))
        return "0" * length + ending  # each digit is a token


class ScriptedEngine(TransformersPolicy):
    """Our engine. Its replies keep their sampled ids, and are read as the script's text."""

    def __init__(self, model: Model, script: Script) -> None:
        super().__init__(model)
        model.chat.stop_ids = frozenset()  # so that a reply ends only at its given length
        self.script = script

    def as_completed(
        self, waiting: deque[Request], *, slots: int
    ) -> Generator[tuple[Request, Reply]]:
        rollouts = {request: rollout for rollout, request in enumerate(waiting)}
        texts: dict[Request, str] = {}

        def set_lengths() -> None:
            for request in set(waiting) - texts.keys():
                turn = int(request.follows is not None)
                text = self.script.text(self._version, rollouts[request.follows or request], turn)
                # An answer ends with the end of its turn, and a call with its closing tag.
                length = len(self.chat.encode_reply(text)) + turn
                request.context = replace(request.context, max_tokens=length, stop=())
                texts[request] = text

        set_lengths()
        for request, reply in super().as_completed(waiting, slots=slots):
            yield request, replace(reply, text=texts[request], finish="stop")
            set_lengths()


class _Forced(transformers.LogitsProcessor):
    def __init__(self, replies: list[list[int]], start: int) -> None:
        self.replies = replies
        self.start = start

    def __call__(self, ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        place = ids.shape[1] - self.start
        tokens = [[reply[min(place, len(reply) - 1)]] for reply in self.replies]
        return torch.full_like(scores, -torch.inf).scatter_(1, ids.new_tensor(tokens), 0.0)


def script_trl(trainer: Any, script: Script) -> None:
    """Have TRL's model draw the script's tokens. It generates a whole group's turn at a time."""
    tokenizer = trainer.processing_class.tokenizer
    generate = trainer.model.generate
    steps = []

    def scripted(**inputs: Any) -> torch.Tensor:
        step = trainer.state.global_step
        texts = [script.text(step, n, steps.count(step)) for n in range(script.rollouts)]
        steps.append(step)
        replies = [[*tokenizer.encode(text), tokenizer.eos_token_id] for text in texts]
        forced = _Forced(replies, inputs["input_ids"].shape[1])
        return generate(**inputs, logits_processor=transformers.LogitsProcessorList([forced]))

    trainer.model.generate = scripted
