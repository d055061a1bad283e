"""Qwen3.5's XML layout for tool calls, and the `<tool_call>` element that holds a call."""

import json
import re
from collections.abc import Mapping
from typing import Any

from reframe_env.rules.attempt import Call

OPEN = "<tool_call>"
CLOSE = "</tool_call>"
# Deeper JSON could overflow the stack, here or wherever the call is written out again.
MAX_BRACKETS = 200
# The closing quote is optional, so that no text is scanned twice.
_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"?', re.DOTALL)

# For each tool by name, the JSON schema of each of its parameters.
Parameters = Mapping[str, Mapping[str, Mapping[str, Any]]]


def find_block(text: str) -> tuple[int, int] | None:
    """Return the span of the first complete call block, tags included."""
    start = text.find(OPEN)
    if start < 0:
        return None
    end = text.find(CLOSE, start)
    if end < 0:
        return None
    return start, end + len(CLOSE)


def parse_block(block: str, parameters: Parameters | None = None) -> Call | None:
    """Return a block's call, or None if it is not a function element.

    Bad parameters are left to the tools.
    """
    inside = block[len(OPEN) : -len(CLOSE)].strip()
    if not inside.startswith("<function=") or not inside.endswith("</function>"):
        return None
    name, closed, body = inside[len("<function=") : -len("</function>")].partition(">")
    if not closed or not name:
        return None
    name = name.strip()
    schemas = (parameters or {}).get(name, {})
    arguments = {}
    for element in body.split("</parameter>")[:-1]:
        key, closed, value = element.partition("<parameter=")[2].partition(">")
        if closed:
            key = key.strip()
            arguments[key] = read_value(value.strip(), schemas.get(key, {}))
    return Call(name, arguments)


def write_block(call: Call) -> str:
    values = "".join(
        f"<parameter={key}>\n{write_json(value)}\n</parameter>\n"
        for key, value in target_first(call.arguments).items()
    )
    return f"{OPEN}\n<function={call.name}>\n{values}</function>\n{CLOSE}"


def read_value(text: str, schema: Mapping[str, Any]) -> Any:
    """Return a parameter's value. This layout marks no types, so the schema says what is text."""
    types = types_of(schema)
    if text in ("True", "False") and "boolean" in types:  # as Qwen3.5's chat template writes them
        return text == "True"
    if text == "None" and "null" in types:
        return None
    try:
        value = read_json(text)
    except ValueError:
        return text
    if "string" not in types or isinstance(value, str):
        return value
    if value is None:
        return None if "null" in types else text
    return text if types <= {"string", "null"} else value


def types_of(schema: Mapping[str, Any]) -> set[str]:
    """Return the names of the JSON types that a schema admits, or none if it does not say."""
    named = schema.get("type", ())
    types = {named} if isinstance(named, str) else set(named)
    for choice in (*schema.get("anyOf", ()), *schema.get("oneOf", ())):
        types |= types_of(choice)
    return types


def read_json(text: str) -> Any:
    """Return a model's JSON. Raises `ValueError` if it is malformed or has too many brackets."""
    bare = _STRING.sub("", text)
    if bare.count("[") + bare.count("{") > MAX_BRACKETS:
        raise ValueError("too many brackets")
    return json.loads(text)


def write_json(value: Any) -> str:
    """Return JSON in which no text can close the element around it."""
    return json.dumps(value, default=str, ensure_ascii=False).replace("<", "\\u003c")


def target_first(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments as models write them: the picture, then what to do with it."""
    keys = sorted(arguments, key=lambda key: key != "target_image")
    return {key: arguments[key] for key in keys}
