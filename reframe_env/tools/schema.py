"""A function's signature as a tool's schema: for the prompt, for checks and for random calls."""

import inspect
import json
import math
import random
from collections.abc import Callable, Mapping
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema

from reframe_env.errors import InputError
from reframe_env.rules.attempt import Refusal

_CONFIG = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)
_NAMED = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
_MOST_COMPLAINTS = 3


class _Untitled(GenerateJsonSchema):
    """A title repeats its field's name, and would cost tokens in every prompt."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class Signature:
    """The arguments of a tool's function: all but the first, which is the context."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = function.__name__
        parameters = list(inspect.signature(function).parameters.values())
        try:
            hints = get_type_hints(function, include_extras=True)
        except NameError as error:
            raise self._complaint(f"has a type that cannot be found ({error}).") from None
        if not parameters or hints.get(parameters[0].name) in (int, float, str, bool):
            raise self._complaint("must take a ToolContext first. Add `context: ToolContext`.")
        # The fields are numbered, since pydantic keeps names such as `json` and `copy` for itself.
        self._names = {f"field_{place}": p.name for place, p in enumerate(parameters[1:])}
        fields: dict[str, Any] = {
            key: self._field(parameter, hints)
            for key, parameter in zip(self._names, parameters[1:], strict=True)
        }
        try:
            self._model: type[BaseModel] = create_model(self._name, __config__=_CONFIG, **fields)
            schema = self._model.model_json_schema(schema_generator=_Untitled)
        except PydanticUserError:
            raise self._complaint(
                "has an argument that a model cannot write in JSON. Use numbers, text, booleans, "
                "Literal, and lists or tuples of them. For a picture, take its number."
            ) from None
        definitions = schema.pop("$defs", {})
        del schema["title"], schema["additionalProperties"]
        try:
            self.schema: dict[str, Any] = _inlined(schema, definitions)
        except RecursionError:
            raise self._complaint("has a type that holds itself. Use a flat list.") from None

    def read(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Return a call's arguments as the function takes them, or refuse them."""
        try:
            # As JSON, in which strict checks accept a list for a tuple and 1 for 1.0.
            model = self._model.model_validate_json(json.dumps(dict(arguments)))
        except ValidationError as error:
            complaints = [
                f"{'.'.join(map(str, item['loc']))[:60] or 'arguments'}: {item['msg'][:200]}."
                for item in error.errors()[:_MOST_COMPLAINTS]
            ]
            raise Refusal("bad_arguments", " ".join(complaints)) from None
        except (TypeError, ValueError, RecursionError):
            raise Refusal("bad_arguments", "Give each argument as a JSON value.") from None
        return {name: getattr(model, key) for key, name in self._names.items()}

    def _field(self, parameter: inspect.Parameter, hints: Mapping[str, Any]) -> tuple[Any, Any]:
        if parameter.kind not in _NAMED or parameter.name not in hints:
            raise self._complaint(
                f"has the argument {parameter.name!r}, which is not a named one with a type. "
                f"Write it as `{parameter.name}: int`, say."
            )
        hint = hints[parameter.name]
        options: dict[str, Any] = {"alias": parameter.name}
        for note in _notes(hint):
            if isinstance(note, str):
                options["description"] = note
        if parameter.default is not parameter.empty:
            options["default"] = parameter.default
        return hint, Field(**options)

    def _complaint(self, text: str) -> InputError:
        return InputError(f"The tool {self._name!r} {text}")


def _notes(hint: Any) -> list[Any]:
    """Return what `Annotated` adds to a type, also where `| None` stands outside it."""
    if get_origin(hint) is Annotated:
        return list(get_args(hint)[1:])
    if get_origin(hint) in (Union, UnionType):
        return [note for choice in get_args(hint) for note in _notes(choice)]
    return []


def _inlined(schema: Any, definitions: Mapping[str, Any]) -> Any:
    """Return a schema with each enum or model written out where it is used.

    The readers of calls and TRL look at one parameter's schema, and could not follow a `$ref`.
    """
    if isinstance(schema, list):
        return [_inlined(item, definitions) for item in schema]
    if not isinstance(schema, dict):
        return schema
    inlined = {key: _inlined(value, definitions) for key, value in schema.items()}
    if "$ref" not in inlined:
        return inlined
    definition = _inlined(definitions[inlined.pop("$ref").rpartition("/")[2]], definitions)
    definition.pop("title", None)
    return definition | inlined


def random_value(schema: Mapping[str, Any], rng: random.Random) -> Any:
    """Return a small JSON value that fits a schema's types, choices and bounds."""
    if "const" in schema:
        return schema["const"]
    if "enum" in schema:
        return rng.choice(schema["enum"])
    if "anyOf" in schema or "oneOf" in schema:
        return random_value(rng.choice(schema.get("anyOf") or schema["oneOf"]), rng)
    match schema.get("type"):
        case "integer" | "number":
            return _draw_number(schema, rng)
        case "boolean":
            return rng.random() < 0.5
        case "string":
            return "".join(rng.choices("abc XYZ", k=_draw_length(schema, "Length", rng)))
        case "array" if "prefixItems" in schema:
            return [random_value(item, rng) for item in schema["prefixItems"]]
        case "array":
            length = _draw_length(schema, "Items", rng)
            return [random_value(schema.get("items", {}), rng) for _ in range(length)]
        case "object":
            return {
                name: random_value(inner, rng)
                for name, inner in schema.get("properties", {}).items()
                if name in schema.get("required", ()) or rng.random() < 0.5
            }
    return None


def _draw_length(schema: Mapping[str, Any], unit: str, rng: random.Random) -> int:
    least = schema.get(f"min{unit}", 0)
    return rng.randint(least, min(least + 4, schema.get(f"max{unit}", least + 4)))


def _draw_number(schema: Mapping[str, Any], rng: random.Random) -> float:
    low = schema.get("minimum", schema.get("exclusiveMinimum"))
    high = schema.get("maximum", schema.get("exclusiveMaximum"))
    reach = rng.choice((4, 1000))  # a count, or a place on the grid
    if low is None:
        low = 0 if high is None or high > 0 else high - reach
    if high is None:
        high = low + reach
    if schema["type"] == "number":
        return rng.uniform(low, high)
    least = math.floor(low) + 1 if "exclusiveMinimum" in schema else math.ceil(low)
    most = math.ceil(high) - 1 if "exclusiveMaximum" in schema else math.floor(high)
    return rng.randint(least, max(least, most))
