"""Every budget and constant of the task, with the paper's training values as defaults."""

from collections.abc import Mapping
from pathlib import PurePath
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    Field,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)

from reframe_env.errors import InputError, explain, suggest

Share = Annotated[float, Field(ge=0, le=1)]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
SHIPPED_DIALECTS = ("qwen", "pixel-reasoner", "deepeyes", "thyme", "deepeyes-v2")
# These belong to one machine and change no result, so models and trajectories do not carry them.
LOCAL_SETTINGS = frozenset({"cache_mb", "disk_cache_mb", "cache_dir"})
_UNCONFIRMED = "unconfirmed "


class Settings(BaseModel, frozen=True, extra="forbid"):
    """The rules' numbers. `docs/environment.md` describes each one."""

    # Visual tokens. One token covers a square of `pixels_per_token` pixels a side.
    pixels_per_token: PositiveInt = 32
    min_tokens: PositiveInt = 3
    image_tokens: PositiveInt = 3920
    frame_tokens: PositiveInt = 128
    crop_tokens: PositiveInt = 1960
    selected_frame_tokens: PositiveInt = 400
    min_selected_frame_tokens: PositiveInt = 4
    select_tokens: PositiveInt = 4096
    video_frames: PositiveInt = 64
    label_fps: float = Field(2.0, gt=0)
    true_times: bool = False
    video_reader: Literal["pyav", "decord"] = "pyav"

    # Text
    dialect: str = "qwen"
    prompts: str = "default"
    context_tokens: PositiveInt = 32768
    turn_tokens: PositiveInt = 2048
    video_turn_tokens: PositiveInt | None = None
    episode_tokens: PositiveInt | None = None

    # Tools
    max_calls: int = Field(2, ge=1, le=4)
    max_boxes: int = Field(3, ge=1, le=4)
    max_crop_area: Share = 0.5
    max_crop_aspect: float = Field(150, gt=1)
    max_select_share: Share = 0.5

    # Reward
    crop_bonus: Amount = 0.3
    select_bonus: Amount = 0.45
    crop_fine: Amount = 1.4
    select_fine: Amount = 1.2
    needless_call_charge: Amount = 0.3
    call_decay: float = Field(5.0, gt=0)
    observation_weight: Amount = 0.4
    later_call_weight: Share = 0.85
    average_instances: bool = False

    # Gate
    crop_gate_iou: Share = 0.25
    select_gate_iou: Share = 0.15
    cut_early_answer: bool = False

    # Evidence in our own rows
    box_expansion: float = Field(1.5, ge=1)
    frame_expansion: int = Field(1, ge=0)
    beneficial_coverage: Share = 0.25
    neutral_coverage: Share = 0.5

    # Limits
    max_image_megapixels: float = Field(256, gt=0)
    max_video_side_px: PositiveInt = 8192
    max_video_hours: float = Field(12, gt=0)
    max_turn_chars: PositiveInt = 2**20

    # Caches
    cache_mb: Amount = 2048
    disk_cache_mb: Amount = 8192
    cache_dir: str | None = Field(None, min_length=1)

    @field_validator("cache_dir", mode="before")
    @classmethod
    def _path_as_text(cls, folder: object) -> object:
        return str(folder) if isinstance(folder, PurePath) else folder

    @field_validator("dialect")
    @classmethod
    def _dialect_can_load(cls, name: str) -> str:
        if name.startswith(_UNCONFIRMED):
            raise ValueError(
                f"a stored file asks for {name.removeprefix(_UNCONFIRMED)!r:.100}, which is not a shipped dialect, and "
                "importing it would run its code. If you trust it, name it yourself with env.dialect=NAME"
            )
        if name not in SHIPPED_DIALECTS and ":" not in name:
            raise ValueError(
                f"there is no {name!r}. {suggest(name, SHIPPED_DIALECTS)} Name your own as module:Class"
            )
        return name

    @model_validator(mode="after")
    def _coverage_is_ordered(self) -> Self:
        if self.beneficial_coverage > self.neutral_coverage:
            raise ValueError(
                "beneficial_coverage is above neutral_coverage. Lower the first or raise the second"
            )
        return self

    @classmethod
    def for_evaluation(cls, **changes: Any) -> "Settings":
        """Return the paper's evaluation budgets, with `changes` on top."""
        budgets = {
            "min_tokens": 4,
            "image_tokens": 5120,
            "turn_tokens": 8192,
            "video_turn_tokens": 16384,
        }
        if "turn_tokens" in changes:
            del budgets["video_turn_tokens"]
        return cls().replace(**budgets | changes)

    def replace(self, **changes: Any) -> "Settings":
        """Return a checked copy with other values."""
        try:
            return Settings.model_validate(self.model_dump() | changes)
        except ValidationError as error:
            raise InputError(f"Settings: {explain(error, known=Settings.model_fields)}") from None


def from_storage(changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return settings read from a model or a trajectory, in a form that cannot cause an import.

    A dialect that is not shipped is marked, so that `Settings` refuses it unless the user's own choice replaces it.
    Nor does a stored file choose where this machine writes.
    """
    changes = {key: value for key, value in changes.items() if key not in LOCAL_SETTINGS}
    name = changes.get("dialect", SHIPPED_DIALECTS[0])
    return (
        {**changes} if name in SHIPPED_DIALECTS else {**changes, "dialect": f"{_UNCONFIRMED}{name}"}
    )
