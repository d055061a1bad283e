"""Qwen3.5's XML layout for tool calls."""

import json
from typing import Any

from reframe_env.rules.attempt import Call

OPEN = "<tool_call>"
CLOSE = "</tool_call>"
_MAX_BRACKETS = (
    200  # deeper JSON could overflow the stack, here or wherever the call is written out again
)


def find_block(text: str) -> tuple[int, int] | None:
    """Return the span of the first complete call block, tags included."""
    start = text.find(OPEN)
    end = text.find(CLOSE, start) if start >= 0 else -1
    return (start, end + len(CLOSE)) if end >= 0 else None


def parse_block(block: str) -> Call | None:
    """Return a block's call, or None if it is not a function element. Bad parameters are left to the tools."""
    inside = block[len(OPEN) : -len(CLOSE)].strip()
    if not inside.startswith("<function=") or not inside.endswith("</function>"):
        return None
    name, closed, body = inside[len("<function=") : -len("</function>")].partition(">")
    if not closed or not name:
        return None
    arguments = {}
    for element in body.split("</parameter>")[:-1]:
        key, closed, value = element.partition("<parameter=")[2].partition(">")
        if closed:
            arguments[key.strip()] = _read_value(value.strip())
    return Call(name.strip(), arguments)


def write_block(call: Call) -> str:
    keys = sorted(call.arguments, key=lambda key: key != "target_image")
    values = "".join(
        f"<parameter={key}>\n{json.dumps(call.arguments[key], default=str)}\n</parameter>\n"
        for key in keys
    )
    return f"{OPEN}\n<function={call.name}>\n{values}</function>\n{CLOSE}"


def _read_value(text: str) -> Any:
    if text.count("[") + text.count("{") > _MAX_BRACKETS:
        return text
    try:
        return json.loads(text)
    except ValueError:
        return text
