"""The model that judges rows, behind a cache of its replies. It is loaded only when a reply is missing."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from reframe_agents import Context, Policy, Reply, Rollouts, load_policy
from reframe_agents.engines.endpoint_policy import EndpointPolicy
from reframe_agents.engines.registry import evaluation_settings
from reframe_agents.engines.spec import PolicySpec
from reframe_agents.runtime.failures import RequestError, describe
from reframe_algos.curation.cache import Cache, digest
from reframe_env import ContextTooLongError, InputError, Settings

_MODEL_FILES = ("*config.json", "tokenizer.json", "chat_template.*")
_Answer = Reply | RequestError | ContextTooLongError


@dataclass(frozen=True)
class Verifier:
    """Any policy, with the name under which its replies are cached.

    Attributes:
        model: What `load_policy` takes. With `policy` it is only a name: change it whenever the policy changes.
        settings: By default the evaluation budgets, under those saved with the model.
        options: Further arguments of `load_policy`. The temperature is 1 unless it is given here.
    """

    model: str
    policy: Policy | None = None
    settings: Settings | None = None
    options: Mapping[str, Any] = field(default_factory=dict)

    @property
    def player(self) -> PolicySpec | None:
        """What is to be loaded, unless the policy was given."""
        given = {key: value for key, value in self.options.items() if value is not None}
        return None if self.policy else PolicySpec(model=str(self.model), **given)

    def resolve_settings(self) -> Settings:
        return (
            self.settings
            or getattr(self.policy, "settings", None)
            or evaluation_settings(str(self.model))
        )

    def identity(self) -> str:
        """Return a digest of what its replies depend on, beside the prompt. A folder is known by what it holds."""
        if (player := self.player) is None:
            return digest(str(self.model))
        files = (
            sorted(path for name in _MODEL_FILES for path in player.folder.glob(name))
            if player.folder
            else []
        )
        named = json.dumps(player.released_identity(), sort_keys=True, default=str)
        return digest(
            named, float(self.load_options()["temperature"]), *(path.read_bytes() for path in files)
        )

    def load_options(self) -> dict[str, Any]:
        return {"temperature": 1.0, **self.options}


class CachedPolicy:
    """A verifier as a policy with no tokenizer. A sample's id names the file that holds the replies about it.

    Attributes:
        calls: How many replies the model has been asked for.
    """

    def __init__(self, verifier: Verifier, cache: Cache) -> None:
        self.verifier = verifier
        self.cache = cache
        self.calls = 0
        self.settings = verifier.resolve_settings()
        self._identity = (
            verifier.identity(),
            self.settings.context_tokens,
            self.settings.video_reader,
        )
        player = verifier.player
        self._name = str(
            (player and player.folder) or verifier.model
        )  # a worker may start elsewhere
        self._model: Rollouts | None = None

    def load(self) -> Rollouts:
        if self._model is None:
            verifier = self.verifier
            policy = verifier.policy or load_policy(
                self._name, settings=self.settings, **verifier.load_options()
            )
            self._model = Rollouts(policy, self.settings)
        return self._model

    def act(self, contexts: Sequence[Context], *, seeds: Sequence[int]) -> list[Reply]:
        names = [context.episode.sample.id for context in contexts]
        keys = [
            digest(self._identity, c.messages, c.max_tokens, c.stop, c.answer_start, seed)
            for c, seed in zip(contexts, seeds, strict=True)
        ]
        known = {key: value for name in set(names) for key, value in self.cache.read(name).items()}
        missing = list({key: place for place, key in enumerate(keys) if key not in known}.values())
        refusal = None
        for place, reply in self._ask({n: contexts[n] for n in missing}, seeds) if missing else ():
            if not isinstance(reply, RequestError):
                known[keys[place]] = (
                    (reply.text, reply.finish) if isinstance(reply, Reply) else str(reply)
                )
                self.cache.add(names[place], keys[place], known[keys[place]])
                self.calls += isinstance(reply, Reply)
            elif reply.outage:
                raise reply
            else:
                refusal = reply  # it concerns one row, so the others' replies are stored first
        if refusal:
            raise refusal
        if too_long := next((known[key] for key in keys if isinstance(known[key], str)), None):
            raise ContextTooLongError(
                too_long
            )  # it is stored as its message, or each run would load the model for it
        return [Reply(*known[key]) for key in keys]

    def close(self) -> None:
        if self.verifier.policy is None and self._model:
            getattr(self._model.policy, "close", lambda: None)()

    def _ask(
        self, contexts: Mapping[int, Context], seeds: Sequence[int]
    ) -> Iterator[tuple[int, _Answer]]:
        """Yield replies with their places, as they come. Only now are the contexts given the model's tokens."""
        model = self.load()
        encoded = {}
        for place, context in contexts.items():
            try:
                encoded[place] = model.context(
                    context.episode, context.messages, last=not context.episode.tools
                )
            except ContextTooLongError as error:
                yield place, error
        places = [place for place, context in encoded.items() if context.max_tokens > 0]
        yield from ((place, Reply("", "length")) for place in encoded.keys() - places)
        batch = [encoded[place] for place in places], [seeds[place] for place in places]
        policy = model.policy
        replies = (
            policy.as_completed(*batch)
            if isinstance(policy, EndpointPolicy)
            else enumerate(_act(model, *batch))
        )
        yield from ((places[number], reply) for number, reply in replies)


def _act(model: Rollouts, contexts: Sequence[Context], seeds: Sequence[int]) -> list[Reply]:
    try:
        return model.act(contexts, seeds)
    except (RuntimeError, MemoryError) as error:  # torch's out-of-memory error is a RuntimeError
        raise InputError(
            f"The model failed on a batch of {len(contexts)} ({describe(error)}). If memory ran out, lower "
            "--batch-size. The replies so far are kept, so run the command again."
        ) from error
