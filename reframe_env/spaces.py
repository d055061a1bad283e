"""The observation and action spaces.

Gymnasium's own `Text` holds a fixed alphabet, and under shared memory it silently returns the wrong strings. These
spaces hold any text and pictures of any size, and `AsyncVectorEnv` refuses them unless `shared_memory=False`.
"""

from typing import Any

import gymnasium as gym
import numpy as np

from reframe_env.rules.actions import Action, Answer, CropImage, SelectFrames
from reframe_env.rules.geometry import GRID
from reframe_env.rules.settings import Settings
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
    """A tuple of uint8 RGB pictures of any sizes, as arrays or tensors, or of the views that stand for them."""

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
    """Typed actions and raw text. A sample is a crop, a selection or a letter, and may well be a mistake."""

    def contains(self, x: Any) -> bool:
        return isinstance(x, Action)

    def sample(self, mask: None = None, probability: None = None) -> Action:
        rng = self.np_random
        kind = rng.integers(3)
        if kind == 0:
            x, y, width, height = rng.integers(1, GRID // 2, 4).tolist()
            return CropImage(target_image=1, bbox_2d=(x, y, x + width, y + height))
        if kind == 1:
            first, count = rng.integers(1, 5, 2).tolist()
            return SelectFrames(target_frames=tuple(range(first, first + count)))
        return Answer(text="ABCD"[rng.integers(4)])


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
