"""Which study is run, and at what size. `docs/results.md` gives the reasons."""

from collections.abc import Sequence
from typing import Annotated, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, PositiveInt, ValidationError

from reframe_algos.algorithms.registry import dotted_keys
from reframe_algos.study.boxes import BOXES
from reframe_algos.study.design import Design
from reframe_algos.study.parts import PARTS
from reframe_env import InputError
from reframe_env.errors import explain
from reframe_env.files.overrides import read_overrides

Task = Literal["crowded", "image"]
_DESIGNS = {"parts": PARTS, "boxes": BOXES}
_Item = TypeVar("_Item")


def _distinct(items: tuple[_Item, ...]) -> tuple[_Item, ...]:
    if not items or len(set(items)) < len(items):
        raise ValueError("the list is empty or has a repeat. Give one or more, each once")
    return items


class Steps(BaseModel, frozen=True, extra="forbid"):
    """The length of every run on each task.

    Attributes:
        crowded: On the hard task.
        image: On the demo's, where it stops before all methods solve it.
    """

    crowded: PositiveInt = 60
    image: PositiveInt = 20


class Protocol(BaseModel, frozen=True, extra="forbid"):
    """The defaults are those of the published results.

    Attributes:
        study: `parts` takes the paper's method apart. `boxes` compares recipes where all, few or
            none of the rows have evidence; by default it runs `crowded` on seeds 31 to 35.
        tasks: The drawn tasks: `crowded`, `image` or both.
        steps: The length of a run.
        seeds: Each decides a base model, its questions, its rollouts and its held-out questions.
        held_out: How many questions a finished model is scored on.
        curve_questions: How many of those it is scored on as it learns.
        curve_points: How many times that is done, after the start.
    """

    study: Literal["parts", "boxes"] = "parts"
    tasks: Annotated[tuple[Task, ...], AfterValidator(_distinct)] = ("crowded", "image")
    seeds: Annotated[tuple[int, ...], AfterValidator(_distinct)] = (21, 22, 23, 24, 25)
    steps: Steps = Steps()
    held_out: PositiveInt = 400
    curve_questions: PositiveInt = 200
    curve_points: PositiveInt = 5

    @property
    def design(self) -> Design:
        return _DESIGNS[self.study]


def read_protocol(overrides: Sequence[str]) -> Protocol:
    """Return the published protocol, under `overrides` such as "steps.crowded=120"."""
    keys = read_overrides(overrides)
    for key in ("tasks", "seeds"):
        if isinstance(keys.get(key), str):  # a list needs no brackets, which shells expand
            keys[key] = keys[key].split(",")
    try:
        design = Protocol.model_validate(keys).design
        return Protocol.model_validate({**design.defaults, **keys})
    except ValidationError as error:
        raise InputError(f"The study: {explain(error, known=dotted_keys(Protocol))}") from None
