"""Calls with no names for their arguments, for small models that learn the layout by imitation.

A crop takes under half the tokens that it does in XML, and its numbers come early in the turn,
which is where a small model learns to aim soonest.
"""

import json
from functools import partial

from reframe_env.dialects.messages import ToolGuide
from reframe_env.dialects.qwen import QwenDialect
from reframe_env.dialects.qwen_calls import CLOSE, OPEN, Parameters, find_block, read_json
from reframe_env.dialects.syntax import CallSyntax
from reframe_env.rules.attempt import Call
from reframe_env.rules.settings import Settings
from reframe_env.rules.tools import known


class CompactToolGuide(ToolGuide):
    __slots__ = ()
    mark = "TOOL(VALUE"


class CompactDialect(QwenDialect):
    """Writes `crop(1,[0,300,1000,600])`: JSON values in the schema's order, and null for a gap."""

    variants = ("compact",)

    def __init__(self, settings: Settings) -> None:
        tools = {
            name: tool.parameters.get("properties", {}) for name, tool in known(settings).items()
        }
        self.syntax = CallSyntax(
            find_block, partial(_parse, tools), partial(_write, tools), CompactToolGuide
        )
        super().__init__(settings)


def _parse(tools: Parameters, block: str, parameters: Parameters | None = None) -> Call | None:
    name, _, rest = block[len(OPEN) : -len(CLOSE)].strip().partition("(")
    name = name.strip()
    if not name or not rest.endswith(")"):
        return None
    try:
        values = read_json(f"[{rest[:-1]}]")
    except ValueError:
        return None
    if name not in tools:
        return Call(name, {})  # which the rules answer with the tools that there are
    if len(values) > len(tools[name]):
        return None
    given = zip(tools[name], values, strict=False)
    return Call(name, {key: value for key, value in given if value is not None})


def _write(tools: Parameters, call: Call) -> str:
    values = [call.arguments.get(key) for key in tools.get(call.name, call.arguments)]
    while values and values[-1] is None:
        values.pop()
    listed = json.dumps(values, default=str, ensure_ascii=False, separators=(",", ":"))
    escaped = listed[1:-1].replace("<", "\\u003c")  # so that no text can close the element
    return f"{OPEN}{call.name}({escaped}){CLOSE}"
