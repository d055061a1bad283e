"""Continuous batching: a finished reply's slot is refilled while the others decode."""

from collections import deque
from collections.abc import Generator, Sequence

import torch
from torch.optim.optimizer import Optimizer, register_optimizer_step_post_hook

from reframe_agents.engines.decoding import Decoding
from reframe_agents.engines.drafts import Draft, Drafter
from reframe_agents.engines.prefixes import Prefiller, Prefix, as_row
from reframe_agents.policy import Request

# However little it computes, a prefill costs as much as several decoding steps. So a freed slot
# waits this many steps for others to share one with, unless nothing is running.
ADMISSION_STEPS = 8


class Scheduler:
    """Runs the requests of one queue. All that it caches ends with it.

    It reads no clock, so the same requests in the same order are batched alike, and round alike.

    Attributes:
        decoding: The running drafts' rows, from the first prefill on.
        carried: What each finished turn left, for as long as a waiting request follows it.
    """

    decoding: Decoding | None
    carried: dict[Request | None, Sequence[Prefix]]

    def __init__(self, drafter: Drafter, waiting: deque[Request], slots: int) -> None:
        self.drafter = drafter
        self.model = drafter.model
        self.waiting = waiting
        self.slots = slots
        self.running: list[Draft] = []  # in the order of `decoding`'s rows
        self.waited = 0  # steps since a request could first have been admitted
        self.weights = set(self.model.network.parameters())
        self.optimizer_steps = 0
        self._forget()

    def run(self) -> Generator[Draft]:
        """Yield each draft as it ends, until nothing waits or runs."""
        with register_optimizer_step_post_hook(self._note_step):
            while self.waiting or self.running:
                # Both are the thread's state, which must not reach the caller at a yield.
                with torch.no_grad(), self.model.running():
                    if self._weights_version() != self.version:
                        self._restart()
                    self._advance()
                for draft in self.running:
                    if draft.finish and not draft.request.cancelled:
                        yield draft
                self._retire()

    def _advance(self) -> None:
        """Admit and decode, until there is something to yield or to retire."""
        while not any(draft.over for draft in self.running):
            can_admit = bool(self.waiting) and len(self.running) < self.slots
            if can_admit and (self.waited >= ADMISSION_STEPS or not self.running):
                self.waited = 0
                self._admit(self._take())
            elif self.running:
                self.waited += can_admit
                assert self.decoding is not None
                hidden = self.decoding.advance([draft.ids[-1] for draft in self.running])
                self.drafter.extend(self.running, self.decoding.head(hidden))
            else:
                return

    def _take(self) -> list[Draft]:
        drafts: list[Draft] = []
        while self.waiting and len(self.running) + len(drafts) < self.slots:
            request = self.waiting.popleft()
            if not request.cancelled:
                drafts.append(Draft(request))
        return drafts

    def _admit(self, drafts: Sequence[Draft]) -> None:
        """Prefill drafts, give each a row, and draw its next token."""
        if not drafts:
            return
        rows = [as_row((*draft.request.context.segments, tuple(draft.ids))) for draft in drafts]
        carried = [self.carried.get(draft.request.follows, ()) for draft in drafts]
        prefixes = self.prefiller.prefill(rows, carried)
        if self.decoding is None:
            self.decoding = Decoding(self.model, prefixes[0])
        self.decoding.add(prefixes)
        self.running += drafts
        hidden = torch.stack([prefix.hidden for prefix in prefixes if prefix.hidden is not None])
        self.drafter.extend(drafts, self.decoding.head(hidden))

    def _retire(self) -> None:
        """Free the rows of what is over, and keep only what a waiting request will continue."""
        # A copy, since another thread may append meanwhile.
        followed = {request.follows for request in self.waiting.copy() if not request.cancelled}
        self.carried = {key: kept for key, kept in self.carried.items() if key in followed}
        for row in reversed(range(len(self.running))):
            draft = self.running[row]
            if draft.over:
                assert self.decoding is not None
                if draft.request in followed:
                    self.carried[draft.request] = self.decoding.carry(row)
                self.decoding.remove(row)
                self.running[row] = self.running[-1]
                self.running.pop()

    def _weights_version(self) -> int:
        """Return a number that rises whenever a weight is written to."""
        return self.optimizer_steps + sum(weight._version for weight in self.weights)

    def _note_step(self, optimizer: Optimizer, *_: object) -> None:
        """Count a step on these weights, since a fused optimizer leaves their versions alone."""
        if any(not self.weights.isdisjoint(group["params"]) for group in optimizer.param_groups):
            self.optimizer_steps += 1

    def _forget(self) -> None:
        self.version = self._weights_version()
        self.prefiller = Prefiller(self.model, questions=self.slots)
        self.decoding = None
        self.carried = {}

    def _restart(self) -> None:
        """Compute what runs afresh, since the caller changed the weights at a yield."""
        drafts = self.running
        self.running = []
        self._forget()
        self._admit(drafts)
