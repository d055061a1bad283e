"""Tools as a user would write them."""

from typing import Annotated

from PIL import ImageOps

from reframe_env import Call, ToolContext, tool
from reframe_env.dialects.qwen_calls import write_block

RUNS = []


def call(name, **arguments):
    return write_block(Call(name, arguments))


@tool
def size(context: ToolContext, target_image: Annotated[int, "The picture to measure."]) -> str:
    """Return a picture's size."""
    RUNS.append("size")
    return "{} x {}".format(*context.picture(target_image).size)


@tool
def invert(context: ToolContext, target_image: int = 1) -> list:
    """Return a picture's negative."""
    RUNS.append("invert")
    return ["Negative:", ImageOps.invert(context.picture(target_image)), "Done."]


@tool
def broken(context: ToolContext) -> str:
    """Always raises."""
    raise OSError("no engine")


def _page_of(sample):
    return {"number": sample.extra["page"]} if "page" in sample.extra else None


@tool(overlap=lambda sample, given: float(given == _page_of(sample)), canonical=_page_of)
def page(context: ToolContext, number: int) -> list:
    """Return a page."""
    RUNS.append("page")
    return [f"Page {number}", context.picture(1)]
