"""One episode at a time, as a Gymnasium environment."""

from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from reframe_env.datasets import Data
from reframe_env.rules.actions import Action
from reframe_env.rules.state import Episode
from reframe_env.task import RENDERING, Info, Observation, Task, check_render_mode


class ReframeEnv(gym.Env[Observation, Action]):
    """Answer a question about an image or a video, with tools. `Task` lists the options."""

    metadata = RENDERING

    def __init__(
        self, data: Data | None = None, *, render_mode: str | None = None, **options: Any
    ) -> None:
        self.metadata = dict(RENDERING)  # Gymnasium's vector environments write to it
        self.render_mode = check_render_mode(render_mode)
        self.task = Task(data, **options)
        self.observation_space = self.task.observation_space()
        self.action_space = self.task.action_space()
        self._episode: Episode | None = None

    @property
    def episode(self) -> Episode:
        """The whole state, gold answer and evidence included."""
        if self._episode is None:
            raise gym.error.ResetNeeded("Call reset first.")
        return self._episode

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, Info]:
        """Start an episode. Options: `index` or `sample`, `mode`, `drop_original`, `progress`."""
        super().reset(seed=seed)
        self._episode = self.task.begin(self.np_random, options or {})
        return self.task.observe([self._episode])[0], self.task.describe(self._episode)

    def step(self, action: Action) -> tuple[Observation, float, bool, bool, Info]:
        [self._episode] = self.task.advance([self.episode], [action])
        reward, terminated, truncated, info = self.task.feedback(self._episode)
        return self.task.observe([self._episode])[0], reward, terminated, truncated, info

    def render(self) -> NDArray[np.uint8] | None:
        return self.task.draw(self.episode) if self.render_mode else None
