"""The task for ordinary reinforcement learning: arrays of fixed shapes in, one integer out."""

import re
import zlib
from collections.abc import Mapping, Sequence
from string import ascii_uppercase
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from reframe_env.env import ReframeEnv
from reframe_env.errors import InputError
from reframe_env.graders import standard
from reframe_env.plugins import how_to_install
from reframe_env.rules.actions import Action, Answer
from reframe_env.rules.geometry import GRID
from reframe_env.rules.sample import Sample
from reframe_env.rules.tools import known, preview
from reframe_env.task import Info, Observation
from reframe_env.tools.crop import Crop, CropImage
from reframe_env.tools.select import Select, SelectFrames

__all__ = ["FixedShape", "make_fixed_shape", "register_with_rllib"]

Arrays = dict[str, NDArray[Any]]
_RANGES = {
    "side_px": range(1, 4097),
    "grid": range(2, 101),
    "frames": range(1025),
    "choices": range(1, 27),
    "word_slots": range(1, 2**20),
}


class FixedShape(gym.Wrapper[Arrays, Any, Observation, Action], gym.utils.RecordConstructorArgs):
    """Gives a `Dict` of `Box`es and takes a `Discrete`, under the environment's own rules.

    The actions are the letters from A, then a crop of each cell, row by row, then a selection of
    each frame.

    Args:
        side_px: Every picture is stretched to a square with this side.
        grid: A crop takes one cell of a `grid` x `grid` division of the image, or of the frame
            last selected.
        frames: How many of a video's candidates are shown, evenly spaced. With 0, only the first
            picture is.
        choices: How many letters can be answered.
        word_slots: The question's words are hashed into so many flags.
    """

    def __init__(
        self,
        env: gym.Env[Observation, Action],
        side_px: int = 32,
        grid: int = 4,
        frames: int = 0,
        choices: int = 4,
        word_slots: int = 1024,
    ) -> None:
        shape: dict[str, Any] = {
            "side_px": side_px,
            "grid": grid,
            "frames": frames,
            "choices": choices,
            "word_slots": word_slots,
        }
        gym.utils.RecordConstructorArgs.__init__(self, **shape)
        super().__init__(env)
        for name, value in shape.items():
            allowed = _RANGES[name]
            if not isinstance(value, int) or value not in allowed:
                raise InputError(
                    f"{name} is {value!r}. Give a whole number from {allowed[0]} to {allowed[-1]}."
                )
        base = env.unwrapped
        if not isinstance(base, ReframeEnv) or base.task.renderer is None or base.task.device:
            raise InputError(
                "FixedShape wraps a Reframe-v0 that gives NumPy pixels. "
                "Leave out pictures and device."
            )
        others = set(known(base.task.settings)) - {Crop.name, Select.name}
        if others:
            raise InputError(
                f"FixedShape has numbers for crop and select only, not for {min(others)}. "
                "Take it out of tools, or use the environment unwrapped."
            )
        self._base = base
        self._side_px = side_px
        self._frames = frames
        self._word_slots = word_slots
        self._letters = ascii_uppercase[:choices]
        edges = [round(GRID * place / grid) for place in range(grid + 1)]
        self._cells = [
            (edges[x], edges[y], edges[x + 1], edges[y + 1])
            for y in range(grid)
            for x in range(grid)
        ]
        count = choices + len(self._cells) + frames
        self.action_space = gym.spaces.Discrete(count)
        self.observation_space = gym.spaces.Dict(  # type: ignore[assignment]
            question=gym.spaces.Box(0, 1, (word_slots,), np.float32),
            originals=gym.spaces.Box(0, 255, (max(1, frames), side_px, side_px, 3), np.uint8),
            returned=gym.spaces.Box(0, 255, (side_px, side_px, 3), np.uint8),
            calls_left=gym.spaces.Box(0, base.task.settings.max_calls, (1,), np.float32),
            action_mask=gym.spaces.Box(0, 1, (count,), np.float32),
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Arrays, Info]:
        observation, info = self.env.reset(seed=seed, options=options)
        sample = self._base.episode.sample
        if sample.modality == "video" and not self._frames:
            raise InputError(
                f"Row {sample.id!r} is a video, but frames is 0. "
                "Give frames=8, say, or only images."
            )
        if not self._can_answer(sample):
            raise InputError(
                f"Row {sample.id!r} has the answer {sample.answers[0]!r:.80}, and FixedShape can "
                f"only answer A to {self._letters[-1]}. Give the row options, or raise choices."
            )
        return self._arrays(observation), info

    def step(self, action: int | np.integer[Any]) -> tuple[Arrays, SupportsFloat, bool, bool, Info]:
        observation, reward, terminated, truncated, info = self.env.step(self.action(action))
        return self._arrays(observation), reward, terminated, truncated, info

    def action(self, action: int | np.integer[Any]) -> Answer | CropImage | SelectFrames:
        """Return what a number stands for in the current episode."""
        if not self.action_space.contains(action):
            raise InputError(
                f"The action is {action!r}, which is not in {self.action_space}. "
                "Give one whole number."
            )
        place = int(action) - len(self._letters)
        return Answer(self._letters[int(action)]) if place < 0 else self._call(place)

    def _can_answer(self, sample: Sample) -> bool:
        # A grader that the user chose may read letters in its own way.
        if not sample.answers or self._base.task.settings.grader != "auto":
            return True
        return any(standard.grade(letter, sample) for letter in self._letters)

    def _call(self, place: int) -> CropImage | SelectFrames:
        episode = self._base.episode
        if place < len(self._cells):
            selected = [picture.id for picture in episode.returned if picture.box is None]
            return CropImage(selected[-1] if selected else 1, self._cells[place])
        return SelectFrames((self._picture_in(place - len(self._cells)) + 1,))

    def _picture_in(self, slot: int) -> int:
        """Return which original a slot shows, from 0. A spare slot's is past the last."""
        sample = self._base.episode.sample
        count = len(sample.sources) if sample.modality == "video" else 0
        return (2 * slot + 1) * count // (2 * self._frames) if count > self._frames else slot

    def _arrays(self, observation: Observation) -> Arrays:
        question = np.zeros(self._word_slots, np.float32)
        words = re.findall(r"\w+", observation["question"].casefold())
        question[[zlib.crc32(word.encode()) % self._word_slots for word in words]] = 1
        originals = [
            self._square(observation["originals"], self._picture_in(slot))
            for slot in range(max(1, self._frames))
        ]
        return {
            "action_mask": self._mask(),
            "calls_left": np.array([observation["calls_left"]], np.float32),
            "originals": np.stack(originals),
            "question": question,
            "returned": self._square(observation["returned"][-1:], 0),
        }

    def _square(self, pictures: Sequence[NDArray[np.uint8]], index: int) -> NDArray[np.uint8]:
        if index >= len(pictures):
            return np.zeros((self._side_px, self._side_px, 3), np.uint8)
        return np.array(
            Image.fromarray(pictures[index]).resize((self._side_px,) * 2, Image.Resampling.LANCZOS)
        )

    def _mask(self) -> NDArray[np.float32]:
        """Flag the answers, and the calls that the tools would carry out."""
        episode = self._base.episode
        can_call = episode.calls_left > 0 and not episode.done
        calls = [
            can_call and preview(episode, self._call(place).as_call()).error is None
            for place in range(len(self._cells) + self._frames)
        ]
        return np.array([True] * len(self._letters) + calls, np.float32)


def make_fixed_shape(config: Mapping[str, Any] | None = None) -> FixedShape:
    """Return the wrapped environment. `config` holds `FixedShape`'s options and `Reframe-v0`'s."""
    options = dict(config or {})
    shape = {name: options.pop(name) for name in _RANGES if name in options}
    if options.get("data") is None:
        options["data"] = "drawn:mix" if shape.get("frames") else "drawn:image"
    return FixedShape(gym.make("Reframe-v0", disable_env_checker=True, **options), **shape)


def register_with_rllib(name: str = "reframe") -> str:
    """Register `make_fixed_shape`, and return the name for `AlgorithmConfig.environment`."""
    try:
        from ray.tune import register_env
    except ImportError:
        raise InputError(f"RLlib is not installed. {how_to_install('rllib')}") from None
    register_env(name, make_fixed_shape)
    return name
