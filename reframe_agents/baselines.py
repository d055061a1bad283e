"""Two policies that need no model: the best possible, and chance."""

import random
import re
from collections.abc import Sequence

from reframe_agents.policy import Context
from reframe_env import Answer, Call, Reply
from reframe_env.dialects.base import Dialect
from reframe_env.dialects.registry import load_dialect
from reframe_env.rules.answers import extract_answer
from reframe_env.rules.gate import canonical_call
from reframe_env.rules.tools import known


class OraclePolicy:
    """Makes the canonical calls, then gives the gold answer. It reads both from the row."""

    def act(self, contexts: Sequence[Context], *, seeds: Sequence[int]) -> list[Reply]:
        return [Reply(self._turn(context)) for context in contexts]

    def _turn(self, context: Context) -> str:
        call = canonical_call(context.episode)
        text = call and _write(call, context)
        if text:
            return text
        gold = next(iter(context.episode.sample.answers), "")
        return _write(Answer(extract_answer(gold) or gold), context)


class RandomPolicy:
    """Makes a random well-formed call half of the time, then picks one of the options."""

    def act(self, contexts: Sequence[Context], *, seeds: Sequence[int]) -> list[Reply]:
        return [
            Reply(self._turn(c, random.Random(seed)))
            for c, seed in zip(contexts, seeds, strict=True)
        ]

    def _turn(self, context: Context, rng: random.Random) -> str:
        episode = context.episode
        calls = not episode.attempts and episode.calls_left and rng.random() >= 0.5
        text = calls and _write(self._call(context, rng), context)
        if text:
            return text
        letters = re.findall(r"^\(?([A-Z])[.):]\s", episode.sample.question, re.MULTILINE)
        return _write(Answer(rng.choice(letters or ["A"])), context)

    def _call(self, context: Context, rng: random.Random) -> Call:
        episode = context.episode
        tools = [known(episode.settings)[name] for name in _dialect(context).tools(episode)]
        suitable = [tool for tool in tools if episode.sample.modality in tool.modalities] or tools
        # Drawing among one would still move the generator, and change a seeded baseline's score.
        tool = rng.choice(suitable) if len(suitable) > 1 else suitable[0]
        return tool.example(rng, episode).as_call()


def _dialect(context: Context) -> Dialect:
    return context.dialect or load_dialect(context.episode.settings)


def _write(action: Call | Answer, context: Context) -> str:
    return _dialect(context).write(action, context.episode)
