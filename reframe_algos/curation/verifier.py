"""The model that judges rows, and the store of its replies. It loads only if one is missing."""

import json
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from reframe_agents import Context, Policy, Reply, Rollouts, load_policy
from reframe_agents.engines.registry import evaluation_settings
from reframe_agents.engines.spec import PolicySpec
from reframe_agents.jobs import as_completed_apart
from reframe_agents.policy import ReplyOrError, Request, close_policy, replies_in_order, settings_of
from reframe_agents.replies import reply_key
from reframe_agents.runtime.failures import RequestError, describe
from reframe_algos.curation.cache import Cache, digest
from reframe_env import ContextTooLongError, InputError, MediaError, Settings
from reframe_env.files.fingerprint import fingerprint

_RELEASED_MODEL_FILES = ("*config.json", "tokenizer.json", "chat_template.*")


@dataclass(frozen=True)
class Verifier:
    """Any policy, with the name under which its replies are cached.

    Attributes:
        model: What `load_policy` takes. With `policy` it is only a name: change it whenever the
            policy changes.
        settings: By default the evaluation budgets, overridden by those saved with the model.
        options: Further arguments of `load_policy`. The temperature is 1 unless it is given here.
    """

    model: str
    policy: Policy | None = None
    settings: Settings | None = None
    options: Mapping[str, Any] = field(default_factory=dict)

    @property
    def spec(self) -> PolicySpec | None:
        """What is to be loaded, unless the policy was given."""
        given = {key: value for key, value in self.options.items() if value is not None}
        return None if self.policy else PolicySpec(model=str(self.model), **given)

    def resolve_settings(self) -> Settings:
        own = settings_of(self.policy) if self.policy else None
        return self.settings or own or evaluation_settings(str(self.model))

    def load_options(self) -> dict[str, Any]:
        return {"temperature": 1.0, **self.options}

    def identity(self) -> str:
        """Return a fingerprint of what its replies depend on, beside the prompt."""
        if self.spec is None:
            return fingerprint(str(self.model))
        return fingerprint(self.spec.identity(), float(self.load_options()["temperature"]))

    def released_identity(self) -> str:
        """Return the identity under which release 0.1.0 cached its replies."""
        spec = self.spec
        if spec is None:
            return digest(str(self.model))
        files: list[Path] = []
        if spec.folder:
            files = [path for name in _RELEASED_MODEL_FILES for path in spec.folder.glob(name)]
        return digest(
            json.dumps(spec.released_identity(), sort_keys=True, default=str),
            float(self.load_options()["temperature"]),
            *(path.read_bytes() for path in sorted(files)),
        )


class LazyPolicy:
    """A verifier as a policy with no tokenizer, so that stored replies need no model.

    Attributes:
        calls: How many replies the model has given.
    """

    def __init__(self, verifier: Verifier) -> None:
        self.verifier = verifier
        self.settings = verifier.resolve_settings()
        self.calls = 0
        spec = verifier.spec
        self._name = spec.portable().model if spec else ""  # a worker may start elsewhere
        self._model: Rollouts | None = None

    def load(self) -> Rollouts:
        if self._model is None:
            options = self.verifier.load_options()
            policy = self.verifier.policy
            if policy is None:
                policy = load_policy(self._name, settings=self.settings, **options)
            self._model = Rollouts(policy, self.settings)
        return self._model

    def close(self) -> None:
        if self.verifier.policy is None and self._model:
            close_policy(self._model.policy)

    def act(self, contexts: Sequence[Context], *, seeds: Sequence[int]) -> list[Reply]:
        return replies_in_order(self, contexts, seeds)

    def as_completed(
        self, waiting: deque[Request], *, slots: int
    ) -> Iterator[tuple[Request, ReplyOrError]]:
        """Yield replies, and failures that concern one row. Any other failure stops the run."""
        encoded: deque[Request] = deque()
        originals: dict[Request, Request] = {}
        yield from self._encode(waiting, encoded, originals)
        if not encoded:
            return
        with closing(as_completed_apart(self.load().policy, encoded, slots=slots)) as results:
            for request, result in results:
                if isinstance(result, Reply):
                    self.calls += 1
                else:
                    _raise_unless_of_one_row(result)
                yield originals.pop(request), result
                yield from self._encode(waiting, encoded, originals)

    def _encode(
        self, waiting: deque[Request], encoded: deque[Request], originals: dict[Request, Request]
    ) -> Iterator[tuple[Request, ReplyOrError]]:
        """Move requests to `encoded` with their tokens, and yield those that leave no room."""
        while waiting:
            request = waiting.popleft()
            episode = request.context.episode
            messages = request.context.messages
            try:
                context = self.load().context(episode, messages, last=not episode.tools)
            except ContextTooLongError as error:
                yield request, error
                continue
            if context.max_tokens > 0:
                encoded.append(Request(context, request.seed))
                originals[encoded[-1]] = request
            else:
                yield request, Reply("", "length")


def _raise_unless_of_one_row(error: Exception) -> None:
    if isinstance(error, RequestError):
        if error.outage:
            raise error
    elif not isinstance(error, MediaError):
        raise InputError(
            f"The model failed on a single question ({describe(error)}). If memory ran out, lower "
            "env.image_tokens. The replies so far are kept, so run the command again."
        )


class StoredReplies:
    """A verifier's replies. A sample's id names the journal that holds those about it."""

    def __init__(self, verifier: Verifier, settings: Settings, cache: Cache) -> None:
        self.verifier = verifier
        self.cache = cache
        self._reading = (settings.context_tokens, settings.video_reader)
        self._identity = fingerprint(verifier.identity(), self._reading, settings.thinking)
        self._latest: tuple[str, dict[str, Any]] = ("", {})  # a row's rollouts come together

    def get(self, context: Context, seed: int) -> ReplyOrError | None:
        name = context.episode.sample.id
        if self._latest[0] != name:
            self._latest = name, self.cache.read(name)
        stored = self._latest[1].get(self._key(context, seed))
        if stored is None:
            stored = self._take_over(context, seed)
        if stored is None:
            return None
        if isinstance(stored, str):
            return ContextTooLongError(stored)
        text, finish, server_message = stored
        return Reply(text, finish, server_message=server_message)

    def put(self, context: Context, seed: int, result: ReplyOrError) -> None:
        if isinstance(result, Reply):
            self._add(context, seed, (result.text, result.finish, result.server_message))
        elif isinstance(result, ContextTooLongError):  # or each run would load the model for it
            self._add(context, seed, str(result))

    def _add(self, context: Context, seed: int, value: Any) -> None:
        self.cache.add(context.episode.sample.id, self._key(context, seed), value)
        self._latest = "", {}

    def _key(self, context: Context, seed: int) -> str:
        return fingerprint(self._identity, reply_key(context, seed))

    def _take_over(self, context: Context, seed: int) -> Any:
        """Return what release 0.1.0 stored, which it knew by paths and dates, and store it anew."""
        released = self.cache.read_released(context.episode.sample.id)
        if not released:
            return None
        asked = context.messages, context.max_tokens, context.stop, context.answer_start
        stored = released.get(digest(self._released_identity, *asked, seed))
        if isinstance(stored, list):
            stored.append(None)  # it kept no server's message
        if stored is not None:
            self._add(context, seed, stored)
        return stored

    @cached_property
    def _released_identity(self) -> tuple[object, ...]:
        return self.verifier.released_identity(), *self._reading
