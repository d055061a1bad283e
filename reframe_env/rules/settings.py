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
    "padded_results": False,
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
    """The rules' numbers. The defaults are the paper's for training.

    Attributes:
        pixels_per_token: The side of the square that one visual token covers.
        min_tokens: The least for any picture.
        image_tokens: The most for an original image.
        frame_tokens: The most for a candidate frame.
        frame_sizing: `fit` keeps a candidate frame within `frame_tokens`. `paper` sizes it as
            qwen-vl-utils does, to about that many: 224 x 224 becomes 144 tokens, not 49.
        crop_tokens: The most for a crop, or for a picture from your own tool.
        selected_frame_tokens: The most for a selected frame.
        min_selected_frame_tokens: The least for a selected frame.
        select_tokens: The most for all of an episode's selected frames.
        video_frames: How many candidate frames are taken from a video.
        label_fps: The rate at which frames are labelled where their true times are not used.
        true_times: Label frames with the video's own times. The paper does not.
        video_reader: `decord` matches a pipeline that was built on it, faults included.
        dialect: The text format of calls: `qwen`, `hermes`, `compact`, a rival agent's or
            `module:Class`. A model's family picks it.
        prompts: The wording: `default`, `paper`, `short`, `tiny` or a YAML file.
        box_units: What the model counts boxes in. `pixels` are those of the picture as shown.
        forgiving_calls: Mend the spelling of a call that is nearly right.
        thinking: Open a `<think>` block before each turn, if the chat template has one.
        padded_results: Put newlines inside the tags around a tool's result, as Qwen's chat
            template does. The paper does not.
        lenient_rivals: Read the rival agents' habits as their own harnesses do.
        context_tokens: A longer question is refused, and a result that does not fit truncates the
            episode. It needs a tokenizer.
        turn_tokens: The most that is generated in a turn.
        video_turn_tokens: The same on a video, if it differs.
        episode_tokens: The most that is generated in an episode.
        tools: Those on offer: `crop`, `select`, `rotate`, `zoom` or `module:object`. By default,
            crop on images and select on videos.
        max_calls: Attempts in an episode, up to 64.
        max_boxes: Boxes in one crop, up to 4.
        max_crop_area: The share of a picture that one call's boxes may add up to.
        max_crop_aspect: A box's long side must be under this many times its short one.
        max_select_share: The share of the frames that one call may select.
        zoom_frames: The most frames that one zoom returns.
        zoom_tokens: The tokens that they share.
        tool_chars: Your own tool's text is cut here, and then ends in `[cut]`.
        tool_pictures: Its further pictures are left out, and a line says how many.
        tool_seconds: After this long its call fails with `tool_timeout`.
        grader: `auto`, `standard`, `numeric`, `anls`, `paper`, `judge` or `module:function`.
        judge_model: For the `judge` grader: a folder, a hub id or an endpoint's address. No stored
            file can set it.
        judge_served_model: Its name at that address, if the server has several.
        judge_key_variable: The environment variable that holds that server's key.
        crop_bonus: Paid once for a valid call, on a beneficial row whose evidence is boxes.
        select_bonus: The same where the evidence is frames.
        crop_fine: For each failed or invalid call, and for an invalid final turn.
        select_fine: The same where the evidence is frames.
        needless_call_charge: For each attempt on a non-beneficial row.
        call_decay: How fast the bonus and the charge fall to 0 over training.
        observation_weight: Multiplies the calls' overlap with the evidence.
        later_call_weight: Multiplies the overlap of any call but the first.
        average_instances: Divide the overlap by the number of evidence boxes. The paper sums it.
        crop_gate_iou: The least overlap at which OG-MOPD's gate keeps a crop.
        select_gate_iou: The same for a selection or a zoom.
        tool_gate_iou: The same for your own tool.
        cut_early_answer: Where the gate adds a call after an answer, remove that answer.
        box_expansion: A row's boxes are widened by this factor about their centres.
        min_box: The least width and height of a widened box, in thousandths.
        box_step: The grid that its edges snap to, in thousandths.
        frame_expansion: A run of evidence frames gains this many at each end.
        beneficial_coverage: A row whose widened evidence covers up to this share is beneficial.
        neutral_coverage: Up to this share it is neutral, and above it non-beneficial.
        cpu_bfloat16: Compute in bfloat16 on a CPU that has AVX512-BF16. Any other keeps float32.
        max_image_megapixels: A larger image is refused. Pillow itself refuses over 512.
        max_video_side_px: A video with a longer side is refused.
        max_video_hours: A longer video is refused.
        max_turn_chars: A longer question is refused, and a longer turn is cut off.
        cache_mb: Memory for decoded sources, for views and for vision features, this much each.
        disk_cache_mb: Disk for each folder of the cache. 0 keeps no frames or features there.
        cache_dir: The cache's folder. By default `reframe` in `XDG_CACHE_HOME` or `~/.cache`.
    """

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
    padded_results: OfModel[bool] = True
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
