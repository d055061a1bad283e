"""Many episodes in lockstep, over the same rules, with their pictures rendered in one batch."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils import seeding
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from reframe_env.datasets import Data
from reframe_env.errors import InputError
from reframe_env.rules.actions import Action
from reframe_env.rules.episode import begin
from reframe_env.rules.state import Episode
from reframe_env.task import RENDERING, Info, Observation, Task, check_render_mode


class ReframeVectorEnv(VectorEnv[Observation, Sequence[Action | None], NDArray[Any]]):
    """Gives what Gymnasium's `SyncVectorEnv` would for the same seed. `Task` lists the options.

    Attributes:
        episodes: Each slot's whole state.
    """

    def __init__(
        self,
        num_envs: int = 1,
        data: Data | None = None,
        *,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        render_mode: str | None = None,
        **options: Any,
    ) -> None:
        self.num_envs = num_envs
        self.autoreset_mode = AutoresetMode(autoreset_mode)
        self.metadata = RENDERING | {"autoreset_mode": self.autoreset_mode}
        self.render_mode = check_render_mode(render_mode)
        self.task = Task(data, **options)
        self.single_observation_space = self.task.observation_space()
        self.single_action_space = self.task.action_space()
        self.episodes: list[Episode] = []
        self._rngs: dict[int, np.random.Generator] = {}

    # Batching a space copies it for every slot, which takes longer than a step.
    @cached_property
    def observation_space(self) -> gym.Space[Any]:  # type: ignore[override]
        return batch_space(self.single_observation_space, self.num_envs)

    @cached_property
    def action_space(self) -> gym.Space[Any]:  # type: ignore[override]
        return batch_space(self.single_action_space, self.num_envs)

    def reset(
        self,
        *,
        seed: int | Sequence[int | None] | None = None,
        options: dict[str, Any] | None = None,
    ) -> tuple[Observation, Info]:
        """Start episodes.

        Beside a single environment's options, which apply to every slot, there are `reset_mask`, to
        restart only some slots, and `episodes`, one `EpisodeSpec` for each slot that restarts.
        """
        options = dict(options or {})
        mask = options.pop("reset_mask", None)
        specs = options.pop("episodes", None)
        slots = list(range(self.num_envs))
        if mask is not None and self.episodes:
            slots = np.flatnonzero(mask).tolist()
        if specs is not None and len(specs) != len(slots):
            raise InputError(
                f"episodes has {len(specs)} items for {len(slots)} slots. Give one for each."
            )
        if isinstance(seed, int | np.integer):
            super().reset(seed=int(seed))
            seed = range(seed, seed + self.num_envs)

        episodes = dict(enumerate(self.episodes))
        infos = dict[str, Any]()
        for place, slot in enumerate(slots):
            if seed is not None and seed[slot] is not None:
                self._rngs[slot] = seeding.np_random(seed[slot])[0]
            if specs:
                episodes[slot] = begin(specs[place], self.task.settings)
            else:
                episodes[slot] = self._begin(slot, options)
            self._add_info(infos, self.task.describe(episodes[slot]), slot)
        self.episodes = list(episodes.values())
        return self._observe(), infos

    def step(
        self, actions: Sequence[Action | None]
    ) -> tuple[Observation, NDArray[np.float64], NDArray[np.bool_], NDArray[np.bool_], Info]:
        """Play a turn in every slot. A finished one restarts, or without autoreset takes None."""
        self._check(actions)
        rewards = np.zeros(self.num_envs)
        infos = dict[str, Any]()
        terminated = np.zeros(self.num_envs, bool)
        truncated = np.zeros(self.num_envs, bool)
        episodes = list(self.episodes)
        playing = {
            slot: action
            for slot, action in enumerate(actions)
            if action is not None and not episodes[slot].done
        }
        after = self.task.advance([episodes[slot] for slot in playing], list(playing.values()))
        advanced = dict(zip(playing, after, strict=True))
        for slot, episode in enumerate(self.episodes):
            if episode.done and self.autoreset_mode is AutoresetMode.DISABLED:
                continue
            if episode.done:
                episode = self._begin(slot, {})
                info = self.task.describe(episode)
            else:
                episode = advanced[slot]
                rewards[slot], terminated[slot], truncated[slot], info = self.task.feedback(episode)
            if episode.done and self.autoreset_mode is AutoresetMode.SAME_STEP:
                [observation] = self.task.observe([episode])
                self._add_info(infos, {"final_obs": observation, "final_info": info}, slot)
                episode = self._begin(slot, {})
                info = self.task.describe(episode)
            episodes[slot] = episode
            self._add_info(infos, info, slot)
        self.episodes = episodes
        return self._observe(), rewards, terminated, truncated, infos

    def render(self) -> tuple[NDArray[np.uint8], ...] | None:
        return tuple(map(self.task.draw, self.episodes)) if self.render_mode else None

    def _check(self, actions: Sequence[Action | None]) -> None:
        if not self.episodes:
            raise gym.error.ResetNeeded("Call reset first.")
        if isinstance(actions, str) or len(actions) != self.num_envs:
            raise InputError(f"step takes a list of {self.num_envs} actions, one for each slot.")
        restarts = self.autoreset_mode is not AutoresetMode.DISABLED
        for slot, (episode, action) in enumerate(zip(self.episodes, actions, strict=True)):
            if action is None and not episode.done:
                raise InputError(
                    f"Slot {slot} is still playing, but its action is None. Give it an action."
                )
            if action is not None and episode.done and not restarts:
                raise InputError(
                    f"Slot {slot} has finished and autoreset is disabled. "
                    "Give it None, or reset it."
                )

    def _begin(self, slot: int, options: dict[str, Any]) -> Episode:
        if slot not in self._rngs:
            self._rngs[slot] = self.np_random.spawn(1)[0]
        return self.task.begin(self._rngs[slot], options)

    def _observe(self) -> Observation:
        observations = self.task.observe(self.episodes)
        batch: Observation = {
            key: tuple(seen[key] for seen in observations) for key in observations[0]
        }
        return batch | {"calls_left": np.array(batch["calls_left"], np.int64)}
