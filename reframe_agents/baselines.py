"""Two policies that need no model: the best possible, and chance."""

import random
import re
from collections.abc import Sequence

from reframe_agents.policy import Context
from reframe_env import Answer, Call, CropImage, Reply, SelectFrames
from reframe_env.dialects.base import Dialect
from reframe_env.dialects.registry import load_dialect
from reframe_env.rules.answers import extract_answer
from reframe_env.rules.gate import canonical_call
from reframe_env.rules.geometry import GRID


class OraclePolicy:
    """Makes the canonical calls, then gives the gold answer. It reads both from the row and looks at nothing."""

    def act(self, contexts: Sequence[Context], *, seeds: Sequence[int]) -> list[Reply]:
        return [Reply(self._turn(context)) for context in contexts]

    def _turn(self, context: Context) -> str:
        if (call := canonical_call(context.episode)) and (text := _write(call, context)):
            return text
        gold = next(iter(context.episode.sample.answers), "")
        return _write(Answer(extract_answer(gold) or gold), context)


class RandomPolicy:
    """Makes a random well-formed call half of the time, then picks one of the question's options."""

    def act(self, contexts: Sequence[Context], *, seeds: Sequence[int]) -> list[Reply]:
        return [
            Reply(self._turn(c, random.Random(seed)))
            for c, seed in zip(contexts, seeds, strict=True)
        ]

    def _turn(self, context: Context, rng: random.Random) -> str:
        episode = context.episode
        calls = not episode.attempts and episode.calls_left and rng.random() >= 0.5
        if calls and (text := _write(self._call(context, rng), context)):
            return text
        letters = re.findall(r"^\(?([A-Z])[.):]\s", episode.sample.question, re.MULTILINE)
        return _write(Answer(rng.choice(letters or ["A"])), context)

    def _call(self, context: Context, rng: random.Random) -> Call:
        episode = context.episode
        count = len(context.episode.sample.sources)
        if (
            episode.sample.modality == "video"
            and "select" in episode.tools
            and _dialect(context).selects
        ):
            return SelectFrames(
                sorted(rng.sample(range(1, count + 1), rng.randint(1, max(1, count // 2))))
            ).as_call()
        width = rng.randint(100, 700)
        height = rng.randint(100, 700)
        x = rng.randint(0, GRID - width)
        y = rng.randint(0, GRID - height)
        return CropImage(rng.randint(1, count), (x, y, x + width, y + height)).as_call()


def _dialect(context: Context) -> Dialect:
    return context.dialect or load_dialect(context.episode.settings)


def _write(action: Call | Answer, context: Context) -> str:
    return _dialect(context).write(action, context.episode)
