"""What a model is told before the question: the tools' schemas, and the instructions."""

import json
import re
from collections.abc import Sequence
from typing import Any

from reframe_env.dialects.base import Dialect
from reframe_env.dialects.messages import Markup, Part, ToolGuide
from reframe_env.errors import InputError
from reframe_env.rules.tools import Tool

# Chat templates print schemas themselves, so a tag in one can only be kept from becoming a
# control token by breaking it up. A zero-width space does that.
_TAG = re.compile(r"<(?=[^\s<>]{1,40}>)")
_BROKEN = "<\u200b"


def break_tags(text: str) -> str:
    """Return text of which no tokenizer makes a control token."""
    return _TAG.sub(_BROKEN, text)


def schema_of(tool: Tool, dialect: Dialect) -> str:
    """Return a tool's JSON schema, in the prompt file's words wherever that has any."""
    if f"{tool.name}_schema" in dialect.prompts:
        return json.dumps(read_schema(tool.name, dialect))
    if not tool.wording:
        function = {
            "name": tool.name,
            "description": tool.description,
            "parameters": tool.parameters,
        }
        text = json.dumps({"type": "function", "function": function}, ensure_ascii=False)
        return break_tags(text)
    properties = {
        name: {**schema, "description": dialect.say(tool.wording[name])}
        for name, schema in tool.parameters["properties"].items()
    }
    function = {
        "name": tool.name,
        "description": dialect.say(f"{tool.name}_tool"),
        "parameters": {**tool.parameters, "properties": properties},
    }
    return json.dumps({"type": "function", "function": function})


def read_schema(name: str, dialect: Dialect) -> Any:
    """Return the whole schema that the prompt file gives for a tool."""
    place = f"{dialect.settings.prompts}: {name}_schema"
    try:
        schema = json.loads(dialect.say(f"{name}_schema"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{place} is not JSON ({error}). Mend it, or leave it out.") from None
    function = schema.get("function") if isinstance(schema, dict) else None
    if not isinstance(function, dict) or function.get("name") != name:
        raise InputError(
            f"{place} is not a schema of {name!r}. Lay it out as "
            f'{{"type": "function", "function": {{"name": "{name}", ...}}}}.'
        )
    return schema


def system_parts(
    mode: str, tools: Sequence[Tool], dialect: Dialect, guide: type[ToolGuide]
) -> tuple[Part, ...]:
    """Return the system message: the guide to the tools, then the instructions."""
    settings = dialect.settings
    limits = {
        "max_calls": settings.max_calls,
        "max_boxes": settings.max_boxes,
        "max_area": f"{settings.max_crop_area:.0%}",
        "max_share": f"{settings.max_select_share:.0%}",
    }
    whole = f"{mode}_system" if tools else "direct_system"
    if whole in dialect.prompts:
        keys = [whole]
    else:
        rules = [f"{tool.name}_rules" for tool in tools if tool.wording]
        keys = ["task" if tools else "direct_task", *rules, "answer_format"]
    instructions = "\n".join(filter(None, (dialect.say(key, **limits).strip() for key in keys)))

    parts: list[Part] = []
    schemas = "\n".join(schema_of(tool, dialect) for tool in tools)
    explanation = dialect.say("tool_guide", schemas=schemas)
    if tools and explanation:
        parts.append(guide(explanation + "\n\n"))
    else:
        # Prompts with no guide name crop and select in their rules, and know no other tool.
        lines = [_mention(tool, dialect) for tool in tools if not tool.wording]
        parts += [line + "\n" for line in lines if line]
    if instructions:
        parts.append(Markup(instructions))
    return tuple(parts)


def _mention(tool: Tool, dialect: Dialect) -> str:
    arguments = ", ".join(tool.parameters["properties"])
    return dialect.say(
        "unguided_tool", name=tool.name, arguments=arguments, description=tool.description
    ).strip()
