"""A model at work: load it once, then ask it about pictures and videos."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from reframe_agents.engines.engine import EngineName
from reframe_agents.engines.registry import DEFAULT_MODEL, evaluation_settings, load_policy
from reframe_agents.policy import Policy
from reframe_agents.rollout import Rollouts
from reframe_agents.trajectory import Trajectory
from reframe_env import EpisodeSpec, InputError, Sample, Settings
from reframe_env.datasets.own_rows import IMAGE_SUFFIXES, read_row
from reframe_env.media.embedded import store_embedded
from reframe_env.media.images import is_still
from reframe_env.rules.attempt import Picture
from reframe_env.rules.geometry import Box

Media = str | os.PathLike[str] | bytes | Image.Image | NDArray[np.uint8]


@dataclass(frozen=True, slots=True)
class Look:
    """A part of the user's file that a tool showed to the model.

    Attributes:
        box_px: Left, top, right and bottom, in pixels of the upright picture or frame.
        image: Which of the question's pictures it is, from 1. None for a video.
        time_s: When the frame appears. None for a picture, or a frame from a folder.
        frame_file: The name of a frame from a folder.
    """

    tool: str
    box_px: Box
    image: int | None = None
    time_s: float | None = None
    frame_file: str | None = None

    def as_json(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}


@dataclass(frozen=True, slots=True, repr=False)
class AgentResult:
    """What an agent made of one question."""

    trajectory: Trajectory

    @property
    def answer(self) -> str:
        """The answer. It is empty if the model marked none, and `reply` then says why."""
        return self.trajectory.outcome.prediction

    @property
    def reply(self) -> str:
        """The whole of the model's last turn."""
        return self.trajectory.turns[-1].text

    @property
    def looks(self) -> list[Look]:
        """Where the model looked, in order."""
        episode = self.trajectory.episode
        return [
            _look(attempt.call.name, picture, episode.sample)
            for attempt in episode.attempts
            for picture in attempt.pictures
            if picture.root  # one that a tool drew is no part of the file
        ]

    def __repr__(self) -> str:
        return f"AgentResult(answer={self.answer!r}, looks={self.looks!r})"


class Agent:
    """A model with the tools, prompts and budgets that it was saved with.

    Args:
        model: A folder, a hub id, an http(s) address, or a policy of your own.
        settings: Changes to the saved settings, such as `max_calls=4`.

    The other arguments are those of `load_policy`.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | Policy = DEFAULT_MODEL,
        *,
        temperature: float = 0.0,
        device: str = "auto",
        adapter: str | None = None,
        engine: EngineName = "transformers",
        engine_options: Mapping[str, Any] | None = None,
        served_model: str | None = None,
        **settings: Any,
    ) -> None:
        if isinstance(model, str | os.PathLike):
            self.settings = evaluation_settings(os.fspath(model), **settings)
            policy = load_policy(
                os.fspath(model),
                settings=self.settings,
                temperature=temperature,
                device=device,
                adapter=adapter,
                engine=engine,
                engine_options=engine_options,
                served_model=served_model,
            )
        else:
            self.settings = Settings.for_evaluation(**settings)
            policy = model
        self.rollouts = Rollouts(policy, self.settings)

    def ask(self, media: Media | Sequence[Media], question: str, *, seed: int = 0) -> AgentResult:
        """Answer a question about a picture, a list of pictures, a video or a folder of frames.

        A picture is a path, a file's bytes, a PIL image or an RGB array.
        """
        sample = sample_about(media, question, self.settings)
        [trajectory] = self.rollouts.play([EpisodeSpec(sample)], seed=seed)
        return AgentResult(trajectory)


def sample_about(media: Media | Sequence[Media], question: str, settings: Settings) -> Sample:
    """Return a question about the user's own media, whose headers are read and checked now."""
    if not isinstance(question, str) or not question.strip():
        raise InputError(f"The question is {question!r:.60}. Give it as text, after the file.")
    if len(question) > settings.max_turn_chars:
        raise InputError(
            f"The question is over {settings.max_turn_chars} characters (max_turn_chars)."
        )
    items = media if isinstance(media, list | tuple) else [media]
    if not items:
        raise InputError("The list of pictures is empty. Give at least one.")
    names = [_as_file(item, settings) for item in items]
    first = Path(names[0]).expanduser()
    modality = _modality_of(first) if len(names) == 1 else "image"
    return read_row({"question": question, modality: names}, first.name, Path.cwd(), settings)


def _as_file(media: Any, settings: Settings) -> str:
    if isinstance(media, str | os.PathLike):
        return os.fspath(media)
    is_array = isinstance(media, np.ndarray) and media.dtype == np.uint8
    if is_array and media.ndim == 3 and media.shape[2] in (3, 4):
        media = Image.fromarray(media)
    if not isinstance(media, bytes | Image.Image):
        raise InputError(
            f"This {type(media).__name__} is not a picture or a video. Give a path, a file's "
            "bytes, a PIL image, or a uint8 array of height x width x 3."
        )
    return str(store_embedded(media, settings))


def _modality_of(path: Path) -> str:
    suffix = path.suffix.lower()
    if suffix in (".mjpeg", ".mjpg"):  # JPEGs end to end, which would pass for the first of them
        return "video"
    return "image" if suffix in IMAGE_SUFFIXES or is_still(path) else "video"


def _look(tool: str, picture: Picture, sample: Sample) -> Look:
    view = picture.view
    if sample.modality == "image":
        return Look(tool, view.pixel_box, image=picture.root)
    if view.source.kind == "image":
        return Look(tool, view.pixel_box, frame_file=Path(view.source.location).name)
    return Look(tool, view.pixel_box, time_s=view.source.time_s)
