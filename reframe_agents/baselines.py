"""Two policies that need no model: the best possible, and chance."""

import random
import re
from collections.abc import Sequence

from reframe_agents.policy import Context
from reframe_env import CropImage, Episode, Reply, SelectFrames
from reframe_env.dialects.qwen_calls import write_block
from reframe_env.rules.answers import boxed, extract_answer
from reframe_env.rules.gate import canonical_call
from reframe_env.rules.geometry import GRID


class OraclePolicy:
    """Makes the canonical calls, then gives the gold answer. It reads both from the row and looks at nothing."""

    def act(self, contexts: Sequence[Context], *, seeds: Sequence[int]) -> list[Reply]:
        return [Reply(self._turn(context.episode)) for context in contexts]

    def _turn(self, episode: Episode) -> str:
        if call := canonical_call(episode):
            return write_block(call)
        gold = next(iter(episode.sample.answers), "")
        return boxed(extract_answer(gold) or gold)


class RandomPolicy:
    """Makes a random well-formed call half of the time, then picks one of the question's options."""

    def act(self, contexts: Sequence[Context], *, seeds: Sequence[int]) -> list[Reply]:
        return [Reply(self._turn(c.episode, random.Random(seed))) for c, seed in zip(contexts, seeds, strict=True)]

    def _turn(self, episode: Episode, rng: random.Random) -> str:
        count = len(episode.sample.sources)
        if episode.attempts or not episode.calls_left or rng.random() < 0.5:
            return boxed(rng.choice(re.findall(r"^\(?([A-Z])[.):]\s", episode.sample.question, re.MULTILINE) or ["A"]))
        if episode.sample.modality == "video" and "select" in episode.tools:
            frames = sorted(rng.sample(range(1, count + 1), rng.randint(1, max(1, count // 2))))
            return write_block(SelectFrames(frames).as_call())
        width, height = rng.randint(100, 700), rng.randint(100, 700)
        x, y = rng.randint(0, GRID - width), rng.randint(0, GRID - height)
        return write_block(CropImage(rng.randint(1, count), (x, y, x + width, y + height)).as_call())
