"""The transformers engine: a model in this process, as a policy."""

from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from reframe_agents.engines.drafts import Draft, Drafter
from reframe_agents.engines.generate import generate
from reframe_agents.engines.sampling import Sampling
from reframe_agents.engines.scheduler import Scheduler
from reframe_agents.models.model import Model
from reframe_agents.policy import Context, Request, replies_in_order
from reframe_env import Reply


class TransformersPolicy:
    """Samples from a model in this process, and refills a slot as soon as its reply has ended.

    A group pays for its question once, and a later turn computes only what is new, or what dropout
    has changed. What is cached lasts for one call, and is dropped if the weights change within it.
    A model off the fast path is sampled a reply at a time.
    """

    def __init__(self, model: Model, sampling: Sampling | None = None) -> None:
        self.model = model
        self.chat = model.chat
        self.settings = model.settings
        self.vision = model.vision
        self.sampling = sampling or Sampling()
        self._version: int | None = None

    @contextmanager
    def playing(self, version: int, sampling: Sampling) -> Iterator[None]:
        # the weights are the model's own, so there is no copying
        self._version = version
        self.sampling = sampling
        yield

    def close(self) -> None:
        """Do nothing, since nothing is held between calls."""

    def act(self, contexts: Sequence[Context], *, seeds: Sequence[int]) -> list[Reply]:
        return replies_in_order(self, contexts, seeds)

    def as_completed(
        self, waiting: deque[Request], *, slots: int
    ) -> Generator[tuple[Request, Reply]]:
        """Yield each request with its reply as that ends, with at most `slots` running."""
        drafter = Drafter(self.model, self.sampling)
        if self.model.adapter.fast:
            drafts = Scheduler(drafter, waiting, slots).run()
        else:
            drafts = _one_at_a_time(drafter, waiting)
        for draft in drafts:
            yield draft.request, drafter.reply(draft, self._version)


def _one_at_a_time(drafter: Drafter, waiting: deque[Request]) -> Generator[Draft]:
    while waiting:
        draft = Draft(waiting.popleft())
        if not draft.request.cancelled:
            _generate(drafter, draft)
        if not draft.request.cancelled:
            yield draft


def _generate(drafter: Drafter, draft: Draft) -> None:
    def choose(logits: Tensor) -> tuple[int, bool]:
        drafter.extend([draft], logits)
        return draft.ids[-1], draft.over

    context = draft.request.context
    with torch.no_grad(), drafter.model.running():
        generate(drafter.model, context.segments, context.max_tokens, choose)
