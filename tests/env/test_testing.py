"""The property-test kit passes sound tools, and finds each kind of fault."""

from itertools import count
from typing import Annotated

import pytest
from pydantic import Field

from reframe_env import Refusal, ToolContext, tool
from reframe_env.testing import assert_tool_works

TICKS = count()


@tool
def divides(context: ToolContext, parts: int) -> str:
    return str(10 / parts)


@tool
def divides_safely(context: ToolContext, parts: Annotated[int, Field(ge=1, le=9)]) -> str:
    return str(10 / parts)


@tool
def drifts(context: ToolContext) -> str:
    return str(next(TICKS))


@tool
def rambles(context: ToolContext) -> str:
    return "word " * 1000


@tool
def refuses(context: ToolContext) -> str:
    raise Refusal("never", "No.")


@tool(overlap=lambda sample, arguments: 0.1, canonical=lambda sample: {})
def misses(context: ToolContext) -> str:
    return "Here."


@pytest.mark.parametrize(
    "sound", ["crop", "select", "rotate", "zoom", "tests.own_tools:invert", divides_safely]
)
def test_a_sound_tool_passes(sound):
    assert_tool_works(sound, examples=25)


@pytest.mark.parametrize(
    ("faulty", "complaint"),
    [
        (divides, "Bad arguments: divides failed. ZeroDivisionError"),
        (drifts, "Determinism"),
        (rambles, "its output was cut"),
        (refuses, "No call to refuses succeeded"),
        (misses, "overlap of only 0.1"),
    ],
)
def test_a_fault_is_found(faulty, complaint):
    with pytest.raises(AssertionError, match=complaint):
        assert_tool_works(faulty, "drawn:image,size=tiny,rows=1", examples=25)
