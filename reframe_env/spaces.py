"""The observation and action spaces.

Gymnasium's own `Text` holds a fixed alphabet, and under shared memory it silently returns the
wrong strings. These spaces hold any text and pictures of any size, and `AsyncVectorEnv` refuses
them unless `shared_memory=False`.
"""

import random
from typing import Any

import gymnasium as gym
import numpy as np

from reframe_env.rules.actions import Action, Answer
from reframe_env.rules.settings import Settings
from reframe_env.rules.tools import known
from reframe_env.rules.view import Source, View


class _Unflattenable(gym.Space[Any]):
    @property
    def is_np_flattenable(self) -> bool:
        return False

    def __eq__(self, other: object) -> bool:
        return repr(self) == repr(other)

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class AnyText(_Unflattenable):
    def contains(self, x: Any) -> bool:
        return isinstance(x, str)

    def sample(self, mask: None = None, probability: None = None) -> str:
        return "".join(map(chr, self.np_random.integers(32, 127, self.np_random.integers(20))))


class Pictures(_Unflattenable):
    """A tuple of uint8 RGB pictures of any sizes, as arrays, as tensors or as views."""

    def __init__(self, views: bool = False, device: str | None = None) -> None:
        super().__init__()
        self.views = views
        self.device = device

    def contains(self, x: Any) -> bool:
        return isinstance(x, tuple) and all(map(self._is_picture, x))

    def _is_picture(self, x: Any) -> bool:
        if self.views:
            return isinstance(x, View)
        dtype = "uint8" if self.device is None else "torch.uint8"
        return str(getattr(x, "dtype", None)) == dtype and x.ndim == 3 and x.shape[2] == 3

    def sample(self, mask: None = None, probability: None = None) -> tuple[Any, ...]:
        width, height = self.np_random.integers(1, 64, 2).tolist()
        if self.views:
            return (
                View(Source("grey", "", (width, height)), (0, 0, width, height), (width, height)),
            )
        pixels = self.np_random.integers(0, 256, (height, width, 3), dtype=np.uint8)
        if self.device is None:
            return (pixels,)
        import torch

        return (torch.from_numpy(pixels).to(self.device),)

    def __repr__(self) -> str:
        return f"Pictures(views={self.views}, device={self.device!r})"


class Actions(_Unflattenable):
    """Typed actions and raw text. A sample is a letter or a call, and may well be a mistake.

    Attributes:
        schemas: The JSON schema of each tool's arguments, by the tool's name.
    """

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.settings = settings
        self.schemas = {name: tool.parameters for name, tool in known(settings).items()}

    def contains(self, x: Any) -> bool:
        return isinstance(x, Action)

    def sample(self, mask: None = None, probability: None = None) -> Action:
        rng = random.Random(int(self.np_random.integers(2**63)))
        tool = rng.choice([*known(self.settings).values(), None])
        return tool.example(rng) if tool else Answer(rng.choice("ABCD"))

    def __repr__(self) -> str:
        return f"Actions({', '.join(self.schemas)})"


def observation_space(settings: Settings, *, views: bool, device: str | None) -> gym.spaces.Dict:
    return gym.spaces.Dict(
        question=AnyText(),
        modality=AnyText(),
        tools=gym.spaces.Sequence(AnyText()),
        calls_left=gym.spaces.Discrete(settings.max_calls + 1),
        feedback=AnyText(),
        originals=Pictures(views, device),
        returned=Pictures(views, device),
        returned_ids=gym.spaces.Sequence(gym.spaces.Discrete(2**31, start=2)),
    )
