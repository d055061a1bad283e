"""Calls with no names for their arguments, for small models that learn the layout by imitation.

A crop takes under half the tokens that it does in XML, and its numbers come early in the turn,
which is where a small model learns to aim soonest.
"""

import json
from collections.abc import Mapping
from functools import partial
from typing import Any

from reframe_env.dialects import forgiving
from reframe_env.dialects.messages import CompactToolGuide
from reframe_env.dialects.qwen import QwenDialect
from reframe_env.dialects.qwen_calls import CLOSE, OPEN, Parameters, find_block, read_json, types_of
from reframe_env.dialects.syntax import CallSyntax
from reframe_env.rules.actions import Finish
from reframe_env.rules.attempt import Call
from reframe_env.rules.settings import Settings
from reframe_env.rules.tools import known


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

    def _find_call(self, text: str, finish: Finish) -> tuple[tuple[int, int] | None, Call | None]:
        # This layout comes first, or an object among its values could pass for a JSON call.
        span = find_block(text)
        call = self.syntax.parse(text[slice(*span)]) if span else None
        if call is None:
            return super()._find_call(text, finish)
        if self.settings.forgiving_calls:
            call = forgiving.mend(call, self._parameters)
        return span, call


def _parse(tools: Parameters, block: str, parameters: Parameters | None = None) -> Call | None:
    name, _, rest = block[len(OPEN) : -len(CLOSE)].strip().partition("(")
    name = name.strip()
    if not name or not rest.endswith(")"):
        return None
    try:
        values = read_json(f"[{rest[:-1]}]")
    except ValueError:
        return None
    schemas = tools.get(name, {})
    # Surplus values get names too, so that the tool can tell the model what is wrong.
    surplus = (f"argument_{place + 1}" for place in range(len(schemas), len(values)))
    arguments = {
        key: value
        for key, value in zip([*schemas, *surplus], values, strict=False)
        if value is not None or _takes_null(schemas.get(key, {}))
    }
    return Call(name, arguments)


def _write(tools: Parameters, call: Call) -> str:
    schemas = tools.get(call.name, {})
    keys = list(dict.fromkeys([*schemas, *call.arguments]))
    while keys and keys[-1] not in call.arguments:
        keys.pop()
    gaps = {key: schema.get("default") for key, schema in schemas.items() if _takes_null(schema)}
    values = [call.arguments.get(key, gaps.get(key)) for key in keys]
    listed = json.dumps(values, default=str, ensure_ascii=False, separators=(",", ":"))
    escaped = listed[1:-1].replace("<", "\\u003c")  # so that no text can close the element
    return f"{OPEN}{call.name}({escaped}){CLOSE}"


def _takes_null(schema: Mapping[str, Any]) -> bool:
    """Return whether null is a value of this parameter, and not the same as leaving it out."""
    defaults_to_null = "default" in schema and schema["default"] is None
    return "null" in types_of(schema) and not defaults_to_null
