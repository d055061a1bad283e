"""What the study runs and what it compares. `docs/results.md` gives the reasons."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, PositiveInt, ValidationError

from reframe_algos.algorithms.registry import dotted_keys
from reframe_env import InputError
from reframe_env.errors import explain
from reframe_env.files.overrides import read_overrides

Task = Literal["crowded", "image"]
BASES = ("plain", "neglect")
_Item = TypeVar("_Item")


def _distinct(items: tuple[_Item, ...]) -> tuple[_Item, ...]:
    if not items or len(set(items)) < len(items):
        raise ValueError("the list is empty or has a repeat. Give one or more, each once")
    return items


class Steps(BaseModel, frozen=True, extra="forbid"):
    """The length of every run on each task. The demo's stops before all methods solve it."""

    crowded: PositiveInt = 60
    image: PositiveInt = 20


class Protocol(BaseModel, frozen=True, extra="forbid"):
    """The defaults are those of the published results.

    Attributes:
        seeds: Each decides a base model, its questions, its rollouts and its held-out questions.
        held_out: How many questions a finished model is scored on.
        curve_questions: How many of those it is scored on as it learns.
        curve_points: How many times that is done, after the start.
    """

    tasks: Annotated[tuple[Task, ...], AfterValidator(_distinct)] = ("crowded", "image")
    seeds: Annotated[tuple[int, ...], AfterValidator(_distinct)] = (21, 22, 23, 24, 25)
    steps: Steps = Steps()
    held_out: PositiveInt = 400
    curve_questions: PositiveInt = 200
    curve_points: PositiveInt = 5


def read_protocol(overrides: Sequence[str]) -> Protocol:
    """Return the published protocol, under `overrides` such as "steps.crowded=120"."""
    keys = read_overrides(overrides)
    for key in ("tasks", "seeds"):
        if isinstance(keys.get(key), str):  # a list needs no brackets, which shells expand
            keys[key] = keys[key].split(",")
    try:
        return Protocol.model_validate(keys)
    except ValidationError as error:
        raise InputError(f"The study: {explain(error, known=dotted_keys(Protocol))}") from None


@dataclass(frozen=True)
class Condition:
    """A shipped recipe, the keys changed in it, and the condition that teaches it, if any."""

    label: str
    recipe: str
    keys: Mapping[str, Any] = field(default_factory=dict)
    teacher: str | None = None


TEACHERS = {"grpo": "GRPO", "both": "GD-GRPO"}
_STUDENTS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "mopd": ("MOPD", "demo/mopd", {}),
    "og_mopd": ("OG-MOPD", "demo/og-mopd", {}),
    "no_nll": ("Repair, no NLL", "demo/og-mopd", {"algorithm": {"nll_weight": 0}}),
    "cut": ("Repair, cut answer", "demo/og-mopd", {"env": {"cut_early_answer": True}}),
}
CONDITIONS = {
    "grpo": Condition("Outcome GRPO", "demo/grpo"),
    "reward": Condition("Reward only", "demo/image-rl", {"algorithm": {"drop_probability": 0}}),
    "dropout": Condition("Dropout only", "demo/image-rl", {"algorithm": {"shaping": False}}),
    "both": Condition("Both (GD-GRPO)", "demo/image-rl"),
    "no_subgroups": Condition(
        "Both, no subgroups", "demo/image-rl", {"algorithm": {"subgroups": False}}
    ),
    **{
        f"{name}_from_{teacher}": Condition(*student, teacher)
        for teacher in TEACHERS
        for name, student in _STUDENTS.items()
    },
    # A repair shows the student the true box. This control has true boxes too, and no teacher.
    "sft": Condition("SFT (control)", "demo/og-mopd", {"algorithm": {"name": "sft"}}),
}

# Each is a label, then two conditions. The second is taken from the first, seed by seed.
CONTRASTS = (
    ("GD-GRPO - GRPO", "both", "grpo"),
    ("Reward only - GRPO", "reward", "grpo"),
    ("Dropout only - GRPO", "dropout", "grpo"),
    ("GD-GRPO - reward only", "both", "reward"),
    ("GD-GRPO - no subgroups", "both", "no_subgroups"),
    *(
        (
            f"{label} ({title} teacher)",
            f"{first}_from_{teacher}",
            f"{second}_from_{teacher}" if second else teacher,
        )
        for label, first, second in (
            ("OG-MOPD - MOPD", "og_mopd", "mopd"),
            ("OG-MOPD - its teacher", "og_mopd", None),
            ("OG-MOPD - no NLL", "og_mopd", "no_nll"),
            ("Cut answer - OG-MOPD", "cut", "og_mopd"),
        )
        for teacher, title in TEACHERS.items()
    ),
    ("MOPD: GD-GRPO teacher - GRPO teacher", "mopd_from_both", "mopd_from_grpo"),
    ("OG-MOPD: GD-GRPO teacher - GRPO teacher", "og_mopd_from_both", "og_mopd_from_grpo"),
    ("OG-MOPD (GD-GRPO teacher) - SFT", "og_mopd_from_both", "sft"),
)
