"""Reading calls that are nearly right, for `forgiving_calls`. Every scan is linear in the text.

Only the spelling is mended. No value is guessed, so the tools still judge what was asked for.
"""

import json
import math
import re
from collections.abc import Mapping
from typing import Any

from reframe_env.dialects.qwen_calls import (
    CLOSE,
    OPEN,
    Parameters,
    find_block,
    read_json,
    read_value,
    types_of,
)
from reframe_env.rules.actions import Finish
from reframe_env.rules.answers import BOX_OPENING
from reframe_env.rules.attempt import Call

# An element's name, as in <function=crop>, <function="crop"> or <function name="crop">.
_NAMED = r"""(?: name)?[ ]?=[ ]?["']?([^<>"'\n]{1,100})["']?[ ]?>"""
_FUNCTION = re.compile("<function" + _NAMED)
_PARAMETER = re.compile("<parameter" + _NAMED)
_VALUE_END = re.compile("</(?:parameter|function)>")
_BARE_JSON = re.compile(r"""\{\s*+["']name["']""")
# A string's closing quote is optional, so that no text is scanned twice.
_TOKEN = re.compile(r""""(?:[^"\\]|\\.)*+"?|'(?:[^'\\]|\\.)*+'?|[\w.+-]+|\S""", re.DOTALL)
_IN_SINGLE_QUOTES = re.compile(r'\\.|"', re.DOTALL)
_CLOSERS = {"{": "}", "[": "]", "(": "]"}
_CONSTANTS = {"true": "true", "false": "false", "null": "null", "none": "null"}
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "input")


def find_call(
    text: str, finish: Finish, parameters: Parameters
) -> tuple[tuple[int, int], Call] | None:
    """Return the span and the call of a turn's first call, in either layout."""
    span = find_block(text)
    if span is None:
        # A call that was cut off may have lost digits, and a turn that answers is no call.
        if finish == "length" or BOX_OPENING.search(text):
            return None
        start = _loose_start(text)
        if start is None:
            return None
        span = (start, len(text))
    block = text[slice(*span)]
    body = block.removeprefix(OPEN).removesuffix(CLOSE)
    call = _read_xml(body, parameters) or _read_object(body, parameters)
    if call is None:
        return None
    # Without the tag, only a tool's name shows that the text was meant as a call.
    if not block.startswith(OPEN) and call.name not in parameters:
        return None
    return span, mend(call, parameters)


def mend(call: Call, parameters: Parameters) -> Call:
    """Return a call with its tool's name and its values spelled as the schema has them."""
    name = _tool_name(call.name, parameters)
    schemas = parameters.get(name, {})
    arguments = {key: _typed(value, schemas.get(key, {})) for key, value in call.arguments.items()}
    return Call(name, arguments)


def _loose_start(text: str) -> int | None:
    """Return where a call begins that lacks one of its tags, or both."""
    if OPEN in text:
        return text.index(OPEN)
    found = _FUNCTION.search(text) or _BARE_JSON.search(text)
    return found.start() if found else None


def _tool_name(name: str, parameters: Parameters) -> str:
    """Return the tool that a name means, whatever its case and any prefix such as `functions.`."""
    name = name.strip()
    if name in parameters:
        return name
    plain = name.rpartition(".")[2].casefold()
    return next((tool for tool in parameters if tool.casefold() == plain), name)


def _read_xml(body: str, parameters: Parameters) -> Call | None:
    function = _FUNCTION.search(body)
    if function is None or "{" in body[: function.start()]:
        return None
    name = _tool_name(function[1], parameters)
    inside = body[function.end() :].partition("</function>")[0]
    before, *pieces = _PARAMETER.split(inside)
    if not pieces:  # JSON in place of the parameter elements
        arguments = _read_loosely(before)
        return Call(name, arguments if isinstance(arguments, dict) else {})
    schemas = parameters.get(name, {})
    values = {}
    for key, rest in zip(pieces[::2], pieces[1::2], strict=True):
        text = _VALUE_END.split(rest, maxsplit=1)[0].strip()
        values[key.strip()] = read_value(text, schemas.get(key.strip(), {}))
    return Call(name, values)


def _read_object(body: str, parameters: Parameters) -> Call | None:
    _, brace, rest = body.partition("{")
    call = _read_loosely(brace + rest)
    if isinstance(call, dict) and isinstance(call.get("function"), dict):  # as in OpenAI's API
        call = call["function"]
    if not isinstance(call, dict) or not isinstance(call.get("name"), str):
        return None
    name = _tool_name(call.pop("name"), parameters)
    own_keys = parameters.get(name, {})
    holder = next((key for key in _ARGUMENT_KEYS if key in call and key not in own_keys), None)
    arguments = call[holder] if holder else call
    if isinstance(arguments, str):
        arguments = _read_loosely(arguments)
    return Call(name, arguments if isinstance(arguments, dict) else {})


def _typed(value: Any, schema: Mapping[str, Any]) -> Any:
    """Return a value in the type that its schema asks for, where that is only another spelling."""
    types = types_of(schema)
    if not types or "string" in types:
        return value
    if isinstance(value, str):
        bracketed = value.lstrip().startswith(("[", "("))
        text = f"[{value}]" if "array" in types and not bracketed else value
        read = _read_loosely(text)
        value = value if read is None else read
    if "array" in types and isinstance(value, list):
        choices = (schema, *schema.get("anyOf", ()))
        items: Any = next((choice["items"] for choice in choices if "items" in choice), {})
        nested = [isinstance(item, list) for item in value]
        if "array" in types_of(items):
            if value and not any(nested):  # one box, where a list of boxes belongs
                value = [value]
        elif types_of(items) and nested == [True]:  # the reverse
            value = value[0]
        return [_typed(item, items) for item in value]
    wants_whole = "integer" in types and "number" not in types
    if wants_whole and isinstance(value, float) and math.isfinite(value):
        return round(value)
    return value


def _read_loosely(text: str) -> Any:
    """Return the value at the start of `text`, or None if there is none.

    Beyond JSON, this takes Python's quotes, tuples and constants, bare keys, trailing commas, and
    brackets that are left open. What follows the outermost bracket is ignored.
    """
    tokens: list[str] = []
    closers: list[str] = []
    for found in _TOKEN.finditer(text):
        token = found[0]
        if token in _CLOSERS:
            closers.append(_CLOSERS[token])
            tokens.append(token.replace("(", "["))
        elif token in ("}", "]", ")") and closers:
            if tokens[-1] == ",":
                tokens.pop()
            tokens.append(closers.pop())
            if not closers:
                break
        elif token != "`":  # of a Markdown fence
            tokens.append(_as_json(token))
    try:
        # The spaces keep "1 2" from becoming 12.
        return read_json(" ".join([*tokens, *reversed(closers)]))
    except ValueError:
        return None


def _as_json(token: str) -> str:
    if token.startswith("'"):
        swaps = {'"': '\\"', "\\'": "'"}
        inside = token[1:].removesuffix("'")
        return (
            '"' + _IN_SINGLE_QUOTES.sub(lambda found: swaps.get(found[0], found[0]), inside) + '"'
        )
    if token[0].isalpha() or token[0] == "_":
        return _CONSTANTS.get(token.lower()) or json.dumps(token)
    return token
