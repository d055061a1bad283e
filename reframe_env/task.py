"""What the single and the vector environment share: options, observations and turns."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from reframe_env import spaces
from reframe_env.datasets import Data, load_dataset
from reframe_env.dialects.registry import load_dialect
from reframe_env.drawing.storyboard import storyboard
from reframe_env.errors import InputError, suggest
from reframe_env.graders.registry import load_grader, with_grades
from reframe_env.media.registry import make_renderer
from reframe_env.media.renderer import PillowRenderer
from reframe_env.rules.actions import Action
from reframe_env.rules.episode import begin
from reframe_env.rules.rewards import reward_of
from reframe_env.rules.settings import Settings
from reframe_env.rules.state import Episode, EpisodeSpec, Mode, check_mode
from reframe_env.tools.running import ToolRunner
from reframe_env.turns import play_turn

Observation = dict[str, Any]
Info = dict[str, Any]
RESET_OPTIONS = ("index", "sample", "mode", "drop_original", "progress")
RENDERING: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 1}
_PICTURE_KEYS = ("originals", "returned")


def check_render_mode(render_mode: str | None) -> str | None:
    if render_mode not in (None, "rgb_array"):
        raise InputError(f"render_mode is {render_mode!r}. Give 'rgb_array' or None.")
    return render_mode


class Task:
    """The options of `gym.make` and `gym.make_vec`.

    Args:
        data: A file of rows, drawn tasks by name, a list of samples or rows, or a `Dataset`.
        settings: The rules' numbers. Each, such as `tools`, can also be a keyword of its own.
        mode: Which tools are offered; by default, the one for each row's modality.
        drop_probability: The chance that an episode loses its originals after its first call.
        pictures: "views" puts `View`s in observations and renders nothing.
        device: Render with torch on this device, and give tensors.
        media_root: Where relative media paths start, if not beside the file.
    """

    def __init__(
        self,
        data: Data | None = None,
        *,
        settings: Settings | Mapping[str, Any] | None = None,
        mode: Mode | None = None,
        drop_probability: float = 0.0,
        pictures: Literal["pixels", "views"] = "pixels",
        device: str | None = None,
        media_root: str | os.PathLike[str] | None = None,
        **changes: Any,
    ) -> None:
        if pictures not in ("pixels", "views"):
            raise InputError(f"pictures is {pictures!r}. Give 'pixels' or 'views'.")
        check_mode(mode)
        if not 0 <= drop_probability <= 1:
            raise InputError(f"drop_probability is {drop_probability}. Give a number from 0 to 1.")
        self.settings = Settings().replace(**dict(settings or {}) | changes)
        self.samples = load_dataset(
            "drawn:mix" if data is None else data, self.settings, media_root=media_root
        )
        self.dialect = load_dialect(self.settings)
        self.grader = load_grader(self.settings)
        self.mode = mode
        self.drop_probability = drop_probability
        self.device = device and str(device)
        self.renderer = None if pictures == "views" else make_renderer(self.settings, self.device)
        # Tools and storyboards take Pillow's pixels, whatever the observations hold.
        if isinstance(self.renderer, PillowRenderer):
            self.runner = ToolRunner(self.renderer)
        else:
            self.runner = ToolRunner(PillowRenderer(self.settings))

    def action_space(self) -> spaces.Actions:
        return spaces.Actions(self.settings)

    def observation_space(self) -> gym.spaces.Dict:
        return spaces.observation_space(
            self.settings, views=self.renderer is None, device=self.device
        )

    def begin(self, rng: np.random.Generator, options: Mapping[str, Any]) -> Episode:
        """Start an episode, drawing whatever `options` leaves open."""
        unknown = [key for key in options if key not in RESET_OPTIONS]
        if unknown:
            raise InputError(
                f"reset has no option {unknown[0]!r}. {suggest(str(unknown[0]), RESET_OPTIONS)}"
            )
        count = len(self.samples)
        index = options.get("index", rng.integers(count))
        drop = rng.random() < self.drop_probability
        if not isinstance(index, int | np.integer) or not -count <= index < count:
            raise InputError(
                f"index is {index!r}, but the data has {count} rows. Give 0 to {count - 1}."
            )
        spec = EpisodeSpec(
            sample=options.get("sample") or self.samples[int(index)],
            mode=options.get("mode", self.mode),
            drop_original=bool(options.get("drop_original", drop)),
            progress=options.get("progress", 0.0),
        )
        return begin(spec, self.settings)

    def advance(self, episodes: Sequence[Episode], actions: Sequence[Action]) -> list[Episode]:
        """Play one turn of each episode. Those that end are graded, in one batch."""
        after = [
            play_turn(episode, action, self.dialect, self.runner).after
            for episode, action in zip(episodes, actions, strict=True)
        ]
        graded = iter(with_grades([episode for episode in after if episode.done], self.grader))
        return [next(graded) if episode.done else episode for episode in after]

    def feedback(self, episode: Episode) -> tuple[float, bool, bool, Info]:
        """Return the reward, terminated, truncated and info of the turn that was just played."""
        info = self.describe(episode)
        if episode.final is None:
            return 0.0, False, False, info | {"error": episode.attempts[-1].error}
        outcome = reward_of(episode, episode.grade)
        cut_off = episode.final.finish == "length"
        info |= {
            "reward": outcome.terms(),
            "prediction": outcome.prediction,
            "faults": outcome.faults,
        }
        return outcome.total, not cut_off, cut_off, info

    def describe(self, episode: Episode) -> Info:
        return {"id": episode.sample.id, "dropped": episode.dropped}

    def observe(self, episodes: Sequence[Episode]) -> list[Observation]:
        """Return observations, rendered in one batch. Equal views share one array."""
        observations: list[Observation] = [
            {
                "question": episode.sample.question,
                "modality": episode.sample.modality,
                "tools": self.dialect.tools(episode),
                "calls_left": episode.calls_left,
                "feedback": self.dialect.feedback(episode),
                "originals": episode.originals,
                "returned": tuple(picture.view for picture in episode.returned),
                "returned_ids": tuple(picture.id for picture in episode.returned),
            }
            for episode in episodes
        ]
        if self.renderer is None:
            return observations
        views = [view for seen in observations for key in _PICTURE_KEYS for view in seen[key]]
        views = list(dict.fromkeys(views))
        copies = map(self.renderer.copy, self.renderer.render(views))
        pixels = dict(zip(views, copies, strict=True))
        for seen in observations:
            for key in _PICTURE_KEYS:
                seen[key] = tuple(pixels[view] for view in seen[key])
        return observations

    def draw(self, episode: Episode) -> NDArray[np.uint8]:
        return np.array(storyboard(episode, self.runner.renderer))
