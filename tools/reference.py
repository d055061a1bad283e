"""Write docs/reference.md from the code's docstrings and help texts: `make reference`."""

import argparse
import importlib
import inspect
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal, get_args, get_origin

import docstring_parser
from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from reframe_agents.engines.endpoint_client import EndpointOptions
from reframe_algos import Algorithm, Recipe
from reframe_algos.algorithms.registry import ALGORITHMS
from reframe_algos.curation import Criteria
from reframe_algos.study.protocol import Protocol
from reframe_cli.main import COMMANDS, parsers
from reframe_env import Settings
from tests.public import PUBLIC_MODULES

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
_KEYS = ("Key", "Default", "Meaning")
_OPENING = """# Reference

`make reference` writes this page from the code. [The terms](tutorial.md#terms) are defined in the tutorial.

[Commands](#commands) · [Recipe keys](#recipe-keys) · [Algorithms](#algorithms) · [Settings](#settings) ·
[Endpoint options](#endpoint-options) · [Curation keys](#curation-keys) · [Study keys](#study-keys) ·
[Python names](#python-names)"""  # noqa: E501

Row = tuple[str, ...]


def page() -> str:
    parts = [
        _OPENING,
        *_commands(),
        "## Recipe keys",
        "In a recipe's YAML, or after `reframe train RECIPE` as `key=value`.",
        _table(_KEYS, _keys(Recipe)),
        *_algorithms(),
        *_settings(),
        "## Endpoint options",
        "As `--engine-option KEY=VALUE` or `--judge-option KEY=VALUE`.",
        _table(_KEYS, _keys(EndpointOptions)),
        "## Curation keys",
        "After `reframe curate`, as `key=value`. `null` turns a threshold's rule off.",
        _table(_KEYS, _keys(Criteria)),
        "## Study keys",
        "After `reframe study`, as `key=value`.",
        _table(_KEYS, _keys(Protocol)),
        *_names(),
    ]
    return "\n\n".join(parts) + "\n"


def _commands() -> Iterator[str]:
    commands = {f"reframe {name}": parsers()[name] for name in COMMANDS}
    flags = {name: list(_flags(parser)) for name, parser in commands.items()}
    every = [row for rows in flags.values() for row in rows]
    shared = [row for row in dict.fromkeys(every) if every.count(row) > 2]
    yield "## Commands"
    yield "These mean the same in each command that takes them."
    yield _table(("Argument", "Meaning"), shared)
    for name, parser in commands.items():
        yield f"### {name}"
        taken = [f"`{row[0].strip('`').split()[0]}`" for row in flags[name] if row in shared]
        yield f"{parser.description} It takes {', '.join(taken)}."
        own = [row for row in flags[name] if row not in shared]
        if own:
            yield _table(("Argument", "Meaning"), own)


def _flags(parser: argparse.ArgumentParser) -> Iterator[Row]:
    for action in parser._actions:
        if action.dest == "help":
            continue
        value = action.metavar or "|".join(map(str, action.choices or [action.dest.upper()]))
        words = [*action.option_strings[-1:], *([] if action.nargs == 0 else [str(value)])]
        yield f"`{' '.join(words)}`", (action.help or "") % vars(action)


def _algorithms() -> Iterator[str]:
    yield "## Algorithms"
    yield "`algorithm=NAME` chooses one, and `algorithm.KEY=VALUE` sets a key. All take these:"
    yield _table(_KEYS, _keys(Algorithm))
    names = {kind: name for name, kind in ALGORITHMS.items()}
    for name, kind in ALGORITHMS.items():
        parent = next(base for base in kind.__mro__[1:] if base in names or base is Algorithm)
        inherited = list(_keys(parent))
        yield f"### {name}"
        extends = f" It also has the keys of `{names[parent]}`." if parent in names else ""
        yield _summary(kind) + extends
        yield _table(_KEYS, [row for row in _keys(kind) if row not in inherited])


def _settings() -> Iterator[str]:
    evaluation = Settings.for_evaluation()
    rows = []
    for key, default, meaning in _keys(Settings):
        value = _value(getattr(evaluation, key.strip("`")))
        rows.append((key, default if value == default else f"{default} ({value})", meaning))
    yield "## Settings"
    yield (
        "As `env.KEY=VALUE` on a command line, under `env` in a recipe, or as keywords in Python. "
        "Where evaluation has another default, it is in brackets."
    )
    yield _table(_KEYS, rows)


def _names() -> Iterator[str]:
    yield "## Python names"
    yield "These, the commands and the keys above are the public interface. `help()` has the rest."
    for name in PUBLIC_MODULES:
        module = importlib.import_module(name)
        rows = [(f"`{one}`", _summary(getattr(module, one))) for one in module.__all__]
        yield f"### {name}"
        yield _table(("Name", "Is"), rows)


def _keys(model: type[BaseModel], prefix: str = "") -> Iterator[Row]:
    """Yield a row for each field, and for those of the models within that have no table."""
    meanings = {}
    for base in reversed(model.__mro__[: model.__mro__.index(BaseModel)]):
        for attribute in docstring_parser.parse(base.__doc__ or "").params:
            meanings[attribute.arg_name] = attribute.description or ""
    for name, field in model.model_fields.items():
        yield f"`{prefix}{name}`", _default(field), _with_choices(meanings.get(name, ""), field)
        for kind in (field.annotation, *get_args(field.annotation)):
            is_model = inspect.isclass(kind) and issubclass(kind, BaseModel)
            if is_model and kind not in (Settings, Algorithm):
                yield from _keys(kind, f"{prefix}{name}.")


def _with_choices(meaning: str, field: FieldInfo) -> str:
    kinds = (field.annotation, *get_args(field.annotation))
    choices = [one for kind in kinds if get_origin(kind) is Literal for one in get_args(kind)]
    if not meaning or all(f"`{choice}`" in meaning for choice in choices):
        return meaning
    return f"{meaning} One of {', '.join(f'`{choice}`' for choice in choices)}."


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    default = field.get_default(call_default_factory=True, validated_data={})
    return "" if isinstance(default, BaseModel) else _value(default)


def _value(value: object) -> str:
    plain = to_jsonable_python(value)
    if isinstance(plain, str):
        return f"`{plain}`"
    return re.sub(r"\.0\b", "", json.dumps(plain))


def _summary(thing: object) -> str:
    """Return a docstring's first paragraph, or a constant's kind."""
    if get_origin(thing):
        return "A type."
    if not callable(thing) and not inspect.ismodule(thing):
        return f"A constant `{type(thing).__name__}`."
    return inspect.cleandoc(thing.__doc__ or "").split("\n\n")[0]


def _table(header: Sequence[str], rows: Iterable[Row]) -> str:
    def line(cells: Sequence[str]) -> str:
        escaped = [" ".join(cell.split()).replace("|", r"\|") for cell in cells]
        return f"| {' | '.join(escaped)} |"

    return "\n".join([line(header), "|---" * len(header) + "|", *map(line, rows)])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
