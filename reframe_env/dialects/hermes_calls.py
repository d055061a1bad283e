"""The Hermes layout for tool calls: one JSON object in a `<tool_call>` element."""

from reframe_env.dialects.qwen_calls import (
    CLOSE,
    OPEN,
    Parameters,
    read_json,
    target_first,
    write_json,
)
from reframe_env.rules.attempt import Call


def parse_block(block: str, parameters: Parameters | None = None) -> Call | None:
    """Return a block's call, or None if it is no JSON object with a name.

    JSON marks its own types, so `parameters` is not needed. Arguments that are no object count as
    none, which the tool then reports to the model.
    """
    try:
        call = read_json(block[len(OPEN) : -len(CLOSE)])
    except ValueError:
        return None
    if not isinstance(call, dict) or not isinstance(call.get("name"), str):
        return None
    arguments = call.get("arguments")
    return Call(call["name"], arguments if isinstance(arguments, dict) else {})


def write_block(call: Call) -> str:
    body = write_json({"name": call.name, "arguments": target_first(call.arguments)})
    return f"{OPEN}\n{body}\n{CLOSE}"
