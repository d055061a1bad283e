"""Every budget and constant of the task, with the paper's training values as defaults."""

import math
from collections.abc import Mapping
from enum import Enum, auto
from pathlib import PurePath
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    BaseModel,
    Field,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)

from reframe_env.errors import InputError, explain, suggest
from reframe_env.rules import toolbox
from reframe_env.rules.geometry import GRID

Share = Annotated[float, Field(ge=0, le=1)]
Side = Annotated[int, Field(ge=0, le=GRID)]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
SHIPPED_DIALECTS = (
    "qwen",
    "hermes",
    "compact",
    "pixel-reasoner",
    "deepeyes",
    "thyme",
    "deepeyes-v2",
)
SHIPPED_GRADERS = ("auto", "paper", "standard", "numeric", "anls", "judge")
# Marks a name that came from a stored file, and so must not be imported.
UNCONFIRMED = "unconfirmed "
# What a key means when a stored record, recipe or evaluation lacks it. The first release left out
# every default, so each default that has since changed, or is new and alters results, belongs here.
RELEASED_DEFAULTS: Mapping[str, Any] = {
    "grader": "paper",
    "true_times": False,
    # A model's family now chooses the first two, and a benchmark the third.
    "dialect": "qwen",
    "box_units": "thousandths",
    "frame_sizing": "fit",
    "lenient_rivals": False,
}


class Scope(Enum):
    """What a setting belongs to. That decides where it is stored, and whether it may change."""

    MODEL = auto()  # shapes what a model sees, may do or is taught, so it is saved with the model
    RUN = auto()  # changes results, so it is stored with them and holds until a run has ended
    LIMIT = auto()  # decides whether a file is opened at all, and never what a reply is
    MACHINE = auto()  # changes no result, so nothing that is shared carries it


_T = TypeVar("_T")
OfModel = Annotated[_T, Scope.MODEL]
OfRun = Annotated[_T, Scope.RUN]
Limit = Annotated[_T, Scope.LIMIT]
OfMachine = Annotated[_T, Scope.MACHINE]


class Settings(BaseModel, frozen=True, extra="forbid"):
    """The rules' numbers. `docs/environment.md` describes each one."""

    # Visual tokens. One token covers a square of `pixels_per_token` pixels a side.
    pixels_per_token: OfModel[PositiveInt] = 32
    min_tokens: OfModel[PositiveInt] = 3
    image_tokens: OfModel[PositiveInt] = 3920
    frame_tokens: OfModel[PositiveInt] = 128
    frame_sizing: OfModel[Literal["fit", "paper"]] = "fit"
    crop_tokens: OfModel[PositiveInt] = 1960
    selected_frame_tokens: OfModel[PositiveInt] = 400
    min_selected_frame_tokens: OfModel[PositiveInt] = 4
    select_tokens: OfModel[PositiveInt] = 4096
    video_frames: OfModel[PositiveInt] = 64
    label_fps: OfModel[float] = Field(2.0, gt=0)
    true_times: OfModel[bool] = True
    video_reader: OfRun[Literal["pyav", "decord"]] = "pyav"

    # Text
    dialect: OfModel[str] = "qwen"
    prompts: OfRun[str] = "default"
    box_units: OfModel[Literal["thousandths", "pixels"]] = "thousandths"
    forgiving_calls: OfModel[bool] = False
    thinking: OfModel[bool] = False
    lenient_rivals: OfRun[bool] = True
    context_tokens: OfModel[PositiveInt] = 32768
    turn_tokens: OfModel[PositiveInt] = 2048
    video_turn_tokens: OfModel[PositiveInt | None] = None
    episode_tokens: OfRun[PositiveInt | None] = None

    # Tools
    tools: OfModel[tuple[str, ...] | None] = None
    max_calls: OfModel[int] = Field(2, ge=1, le=64)
    max_boxes: OfModel[int] = Field(3, ge=1, le=4)
    max_crop_area: OfModel[Share] = 0.5
    max_crop_aspect: OfModel[float] = Field(150, gt=1)
    max_select_share: OfModel[Share] = 0.5
    zoom_frames: OfModel[PositiveInt] = 16
    zoom_tokens: OfModel[PositiveInt] = 2048
    tool_chars: OfModel[PositiveInt] = 4000
    tool_pictures: OfModel[PositiveInt] = 4
    tool_seconds: OfRun[float] = Field(30, gt=0, le=86400)

    # Reward
    grader: OfRun[str] = "auto"
    judge_model: OfRun[str | None] = None
    judge_served_model: OfRun[str | None] = None
    judge_key_variable: OfRun[str | None] = None
    crop_bonus: OfRun[Amount] = 0.3
    select_bonus: OfRun[Amount] = 0.45
    crop_fine: OfRun[Amount] = 1.4
    select_fine: OfRun[Amount] = 1.2
    needless_call_charge: OfRun[Amount] = 0.3
    call_decay: OfRun[float] = Field(5.0, gt=0)
    observation_weight: OfRun[Amount] = 0.4
    later_call_weight: OfRun[Share] = 0.85
    average_instances: OfRun[bool] = False

    # Gate
    crop_gate_iou: OfRun[Share] = 0.25
    select_gate_iou: OfRun[Share] = 0.15
    tool_gate_iou: OfRun[Share] = 0.25
    cut_early_answer: OfRun[bool] = False

    # Evidence in our own rows
    box_expansion: OfModel[float] = Field(1.5, ge=1)
    min_box: OfModel[tuple[Side, Side]] = (0, 0)
    box_step: OfModel[PositiveInt] = 1
    frame_expansion: OfModel[int] = Field(1, ge=0)
    beneficial_coverage: OfModel[Share] = 0.25
    neutral_coverage: OfModel[Share] = 0.5

    # Precision
    cpu_bfloat16: OfModel[bool] = False

    # Limits
    max_image_megapixels: Limit[float] = Field(256, gt=0)
    max_video_side_px: Limit[PositiveInt] = 8192
    max_video_hours: Limit[float] = Field(12, gt=0)
    max_turn_chars: OfRun[PositiveInt] = 2**20

    # Caches
    cache_mb: OfMachine[Amount] = 2048
    disk_cache_mb: OfMachine[Amount] = 8192
    cache_dir: OfMachine[str | None] = Field(None, min_length=1)

    @field_validator("cache_dir", mode="before")
    @classmethod
    def _path_as_text(cls, folder: object) -> object:
        return str(folder) if isinstance(folder, PurePath) else folder

    @field_validator("dialect")
    @classmethod
    def _dialect_can_load(cls, name: str) -> str:
        if name.startswith(UNCONFIRMED):
            raise ValueError(
                f"a stored file asks for {name.removeprefix(UNCONFIRMED)!r:.100}, which is "
                "not a shipped dialect, and importing it would run its code. If you trust it, name "
                "it yourself with env.dialect=NAME"
            )
        if name not in SHIPPED_DIALECTS and ":" not in name:
            raise ValueError(
                f"there is no {name!r}. {suggest(name, SHIPPED_DIALECTS)} "
                "Name your own as module:Class"
            )
        return name

    @field_validator("tools", mode="before")
    @classmethod
    def _tools_as_text(cls, tools: object) -> object:
        if isinstance(tools, str):
            return [entry.strip() for entry in tools.split(",")]
        if callable(tools):
            tools = [tools]
        if not isinstance(tools, list | tuple):
            return tools
        for entry in tools:
            if callable(entry) and not isinstance(entry, toolbox.Offer):
                raise ValueError(f"{entry!r:.80} is not a tool. Put @reframe_env.tool above it")
        return [toolbox.entry_of(t) if isinstance(t, toolbox.Offer) else t for t in tools]

    @field_validator("tools")
    @classmethod
    def _tools_can_load(cls, entries: tuple[str, ...] | None) -> tuple[str, ...] | None:
        for entry in entries or ():
            if entry.startswith(UNCONFIRMED):
                raise ValueError(
                    f"a stored file asks for {entry.removeprefix(UNCONFIRMED)!r:.100}, which "
                    "is not a shipped tool, and importing it would run its code. If you trust it, "
                    "name the tools yourself with env.tools=[NAME,...]"
                )
            if entry not in toolbox.SHIPPED and ":" not in entry:
                raise ValueError(
                    f"there is no {entry!r}. {suggest(entry, toolbox.SHIPPED)} "
                    "Name your own as module:object"
                )
        return entries

    @field_validator("grader")
    @classmethod
    def _grader_can_load(cls, name: str) -> str:
        if name not in SHIPPED_GRADERS and ":" not in name:
            raise ValueError(
                f"there is no {name!r}. {suggest(name, SHIPPED_GRADERS)} "
                "Name your own as module:function"
            )
        return name

    @field_validator("box_step")
    @classmethod
    def _step_fits_the_grid(cls, step: int) -> int:
        if GRID % step:
            raise ValueError(f"{step} does not divide {GRID}. Give one that does, such as 10 or 50")
        return step

    @model_validator(mode="after")
    def _least_box_can_be_cropped(self) -> Self:
        width, height = (math.ceil(side / self.box_step) * self.box_step for side in self.min_box)
        if width * height > self.max_crop_area * GRID**2:
            raise ValueError(
                f"min_box covers {width * height / GRID**2:.0%} of a picture, which is more than a "
                "crop may. Make it smaller, or raise max_crop_area"
            )
        return self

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


def keys_of(*scopes: Scope) -> set[str]:
    """Return the names of the settings that are tagged with any of `scopes`."""
    return {
        name
        for name, field in Settings.model_fields.items()
        if any(scope in field.metadata for scope in scopes)
    }


def from_storage(changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return settings read from a model or a trajectory, in a form that cannot cause an import.

    A dialect or a tool that is not shipped is marked, so that `Settings` refuses it unless the
    user's own choice replaces it.
    So is a grader, which `load_grader` then refuses: stored grades can be read without it.
    Nor does a stored file choose where this machine writes, or which server gets its answers
    and keys.
    """
    local = {*keys_of(Scope.MACHINE), "judge_model", "judge_served_model", "judge_key_variable"}
    changes = {key: value for key, value in changes.items() if key not in local}
    for key, shipped in (("dialect", SHIPPED_DIALECTS), ("grader", SHIPPED_GRADERS)):
        if key in changes and changes[key] not in shipped:
            changes[key] = f"{UNCONFIRMED}{changes[key]}"
    tools = changes.get("tools")
    if tools is not None:
        entries = map(str, tools if isinstance(tools, list | tuple) else [tools])
        changes["tools"] = [e if e in toolbox.SHIPPED else f"{UNCONFIRMED}{e}" for e in entries]
    return changes
