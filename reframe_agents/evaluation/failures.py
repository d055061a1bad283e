"""Asking questions so that one's failure costs the others nothing, and no reply is paid for twice."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace

from reframe_agents.engines.endpoint_client import RequestError
from reframe_agents.engines.endpoint_policy import EndpointPolicy
from reframe_agents.evaluation.parts import Part
from reframe_agents.evaluation.predictions import Asker, Prediction
from reframe_agents.policy import Context, Policy
from reframe_agents.records.schema import to_record
from reframe_env import Reply
from reframe_env.files.journal import Journal

ENGINE_ERRORS = (
    RequestError,
    RuntimeError,
    MemoryError,
)  # torch's out-of-memory error is a RuntimeError
MAX_FAILURES_IN_A_ROW = 32


def describe(error: BaseException) -> str:
    text = " ".join(str(error).split())[:600]
    return text if isinstance(error, ValueError) else f"{type(error).__name__}: {text}"


def is_outage(error: BaseException) -> bool:
    """Return whether an error says more about the engine than about the question."""
    return error.outage if isinstance(error, RequestError) else isinstance(error, ENGINE_ERRORS)


@dataclass(frozen=True, slots=True)
class _Kept:
    key: str
    reply: Reply


class Remembering:
    """A policy that keeps each reply as it comes, so that a batch can be played again without asking again."""

    def __init__(self, policy: Policy, journal: Journal) -> None:
        self.policy = policy
        self.journal = journal
        self.chat = getattr(policy, "chat", None)
        self._inherited = {kept.key: kept.reply for kept in journal.read(_Kept)}
        self._known: dict[str, Reply | RequestError] = dict(self._inherited)

    def act(self, contexts: Sequence[Context], *, seeds: Sequence[int]) -> list[Reply]:
        keys = [_key(context, seed) for context, seed in zip(contexts, seeds, strict=True)]
        new = [place for place, key in enumerate(keys) if key not in self._known]
        asked = [contexts[place] for place in new]
        their_seeds = [seeds[place] for place in new]
        if new and isinstance(self.policy, EndpointPolicy):
            for place, reply in self.policy.attempt(asked, their_seeds):
                self._keep({keys[new[place]]: reply})
        elif new:
            self._keep(
                {
                    keys[n]: reply
                    for n, reply in zip(new, self.policy.act(asked, seeds=their_seeds), strict=True)
                }
            )
        replies = []
        for known in map(self._known.__getitem__, keys):
            if isinstance(known, RequestError):
                raise known
            replies.append(known)
        return replies

    def forget(self) -> None:
        self._known = dict(self._inherited)

    def _keep(self, replies: dict[str, Reply | RequestError]) -> None:
        self._known |= replies
        self.journal.append(
            asdict(_Kept(key, reply)) for key, reply in replies.items() if isinstance(reply, Reply)
        )


@dataclass(slots=True)
class Batch:
    """Attributes:
    records: The stored line of each new trajectory, by its question's index.
    outages: How many questions the engine failed on for the first time, through no fault of theirs.
    """

    predictions: list[Prediction] = field(default_factory=list)
    records: dict[int, str] = field(default_factory=dict)
    outages: int = 0


def ask_apart(asker: Asker, part: Part, earlier: Sequence[Prediction]) -> Batch:
    """Ask the questions together. If that fails, ask each half, down to the questions that are to blame."""
    counted: tuple[type[Exception], ...] = (*ENGINE_ERRORS, *part.tolerated)
    try:
        predictions, played = asker.ask([part.samples[known.index] for known in earlier], earlier)
        fresh = [known.index for known in earlier if "tools" not in known.said]
        return Batch(
            predictions,
            {i: json.dumps(to_record(t)) + "\n" for i, t in zip(fresh, played, strict=True)},
        )
    except counted as error:
        if len(earlier) == 1:
            (known,) = earlier
            return Batch(
                [replace(known, failure=describe(error))],
                outages=is_outage(error) and not known.failure,
            )
    # Outside the handler, whose traceback would hold on to the failed batch's GPU memory.
    middle = len(earlier) // 2
    first = ask_apart(asker, part, earlier[:middle])
    second = ask_apart(asker, part, earlier[middle:])
    return Batch(
        first.predictions + second.predictions,
        first.records | second.records,
        first.outages + second.outages,
    )


def _key(context: Context, seed: int) -> str:
    asked = seed, context.episode.mode, context.answer_start, context.max_tokens, context.messages
    return hashlib.sha256(ascii(asked).encode()).hexdigest()
