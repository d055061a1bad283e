"""The state of an episode: what was asked, and every attempt so far. All else is derived."""

from dataclasses import dataclass, field, replace
from typing import Literal

from reframe_env.errors import InputError, suggest
from reframe_env.rules.actions import Move
from reframe_env.rules.attempt import Attempt, Picture
from reframe_env.rules.frame_sizes import paper_frame_size
from reframe_env.rules.sample import Sample
from reframe_env.rules.settings import Settings
from reframe_env.rules.toolbox import PRESETS, Offer, known
from reframe_env.rules.view import View, view_of

Mode = Literal["image", "video", "mix", "direct"]


def check_mode(mode: Mode | None) -> None:
    if mode is not None and mode not in PRESETS:
        raise InputError(f"There is no mode {mode!r}. {suggest(str(mode), PRESETS)}")


@dataclass(frozen=True, slots=True)
class EpisodeSpec:
    """Which episode to play.

    Attributes:
        mode: Which tools are offered; by default, the one for the sample's modality. "direct"
            offers none. With any other mode, `env.tools` decides if it is set.
        drop_original: Whether the originals vanish after the first successful call.
        progress: The share of training done, which decays the call term.
    """

    sample: Sample
    mode: Mode | None = None
    drop_original: bool = False
    progress: float = 0.0

    def __post_init__(self) -> None:
        check_mode(self.mode)

    def for_own_modality(self) -> "EpisodeSpec":
        """Return this spec, with the row's own tools if its mode is the other modality's."""
        if self.mode in ("image", "video") and self.mode != self.sample.modality:
            return replace(self, mode=None)
        return self

    @property
    def drops(self) -> bool:
        """Whether dropout applies: unannotated rows always keep their originals."""
        return self.drop_original and self.sample.evidence.applicability != "unannotated"


@dataclass(frozen=True, slots=True)
class Episode:
    """An episode so far.

    Attributes:
        final: The last turn, once the episode has ended.
        grade: How right the answer is, from 0 to 1. The rules leave it at 0, and the environment
            fills it in when the episode ends.
    """

    spec: EpisodeSpec
    settings: Settings
    attempts: tuple[Attempt, ...] = ()
    final: Move | None = None
    grade: float = field(default=0.0, compare=False)

    @property
    def sample(self) -> Sample:
        return self.spec.sample

    @property
    def mode(self) -> Mode:
        return self.spec.mode or self.sample.modality

    @property
    def tools(self) -> tuple[str, ...]:
        """The names of the tools on offer."""
        if self.settings.tools is None or self.mode == "direct":
            return PRESETS[self.mode]
        tools = known(self.settings.tools).values()
        return tuple(tool.name for tool in tools if _suits(tool, self.sample))

    @property
    def needs_times(self) -> bool:
        """Whether a tool takes seconds, so that the frames' true times must be shown."""
        tools = known(self.settings.tools)
        return any(tools[name].needs_times for name in self.tools)

    @property
    def done(self) -> bool:
        return self.final is not None

    @property
    def calls_left(self) -> int:
        return self.settings.max_calls - len(self.attempts) if self.tools else 0

    @property
    def returned(self) -> tuple[Picture, ...]:
        return tuple(picture for attempt in self.attempts for picture in attempt.pictures)

    @property
    def dropped_at(self) -> int | None:
        """The place, from 0, of the attempt that removed the originals."""
        if self.spec.drops:
            for place, attempt in enumerate(self.attempts):
                if attempt.shaped and attempt.pictures:
                    return place
        return None

    @property
    def dropped(self) -> bool:
        return self.dropped_at is not None

    @property
    def originals(self) -> tuple[View, ...]:
        """The images or candidate frames as the agent sees them. Empty once dropped."""
        if self.dropped:
            return ()
        settings = self.settings
        sources = self.sample.sources
        if self.sample.modality == "image":
            return tuple(view_of(source, settings.image_tokens, settings) for source in sources)
        first = sources[0]  # a video has one size
        if settings.frame_sizing == "paper":
            unit = settings.pixels_per_token
            size = paper_frame_size(first.size, budget=settings.frame_tokens, unit=unit)
        else:
            size = view_of(first, settings.frame_tokens, settings).size
        return tuple(View(source, (0, 0, *source.size), size) for source in sources)

    @property
    def next_id(self) -> int:
        """The number of the next picture that a tool returns. A whole video takes one number."""
        given = 1 if self.sample.modality == "video" else len(self.sample.sources)
        return given + len(self.returned) + 1


def _suits(tool: Offer, sample: Sample) -> bool:
    if sample.modality not in tool.modalities:
        return False
    first = sample.sources[0]
    # A list of image files may carry times, but has nothing between its frames.
    can_seek = len(sample.sources) > 1 and first.time_s is not None and first.kind != "image"
    return can_seek or not tool.needs_times
