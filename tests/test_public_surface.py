"""Programs are written against these names and signatures, so they may grow but not change.

After adding a name, or a parameter with a default, run `python -m tests.test_public_surface`.
"""

import importlib
import inspect
import json
from pathlib import Path

import pytest

from tests.public import PUBLIC_MODULES

PINNED = Path(__file__).with_name("public_surface.json")
# The methods that the docs tell users to call or to write.
METHODS = {
    "reframe_env.Dialect": "read write conversation feedback inject say",
    "reframe_env.ReframeEnv": "reset step",
    "reframe_env.Settings": "for_evaluation replace",
    "reframe_env.ToolContext": "picture",
    "reframe_agents.Adapter": "encode",
    "reframe_agents.Agent": "ask",
    "reframe_agents.Policy": "act",
    "reframe_agents.Rollouts": "play",
    "reframe_agents.Scorer": "__call__",
    "reframe_algos.Algorithm": "episodes intervene targets loss",
}


def parameters_of(thing):
    """Return each parameter as `name`, or `name=default`, with a `*` before those given by name."""
    if not inspect.isroutine(thing) and not inspect.isclass(thing):
        return []
    if inspect.isclass(thing) and issubclass(thing, Exception | int | str):  # Python's own
        return []
    words = []
    for name, parameter in inspect.signature(thing).parameters.items():
        default = parameter.default
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            word = f"{name}=..."
        elif default is parameter.empty:
            word = name
        elif isinstance(default, bool | int | float | str | None):
            word = f"{name}={default!r}"
        else:
            word = f"{name}=..."
        by_name = parameter.kind in (parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD)
        words.append(f"*{word}" if by_name else word)
    return words


def surface(module_name):
    module = importlib.import_module(module_name)
    found = {}
    for name in module.__all__:
        thing = getattr(module, name)
        found[name] = parameters_of(thing)
        for method in METHODS.get(f"{module_name}.{name}", "").split():
            found[f"{name}.{method}"] = parameters_of(getattr(thing, method))
    return found


def still_works(pinned, now):
    """Return whether every call that fitted the `pinned` parameters means the same `now`."""
    in_order = [word for word in pinned if not word.startswith("*")]
    added = [word for word in now if word not in pinned]
    return (
        now[: len(in_order)] == in_order
        and set(pinned) <= set(now)
        and all("=" in word for word in added)
    )


@pytest.mark.parametrize("module", PUBLIC_MODULES)
def test_the_public_names_and_their_signatures(module):
    pinned = json.loads(PINNED.read_text(encoding="utf-8"))[module]
    now = surface(module)
    assert sorted(now) == sorted(pinned)
    assert {name: now[name] for name in now if not still_works(pinned[name], now[name])} == {}


@pytest.mark.parametrize(
    ("now", "works"),
    [
        (lambda a, b=1, new=0, *, other=0, c=2: None, True),
        (lambda b, a=1, *, c=2: None, False),
        (lambda a, new=0, b=1, *, c=2: None, False),
        (lambda a, b=5, *, c=2: None, False),
        (lambda a, b=1: None, False),
        (lambda a, b=1, *, c=2, needed: None, False),
    ],
)
def test_only_an_optional_parameter_at_the_end_may_be_added(now, works):
    pinned = parameters_of(lambda a, b=1, *, c=2: None)
    assert still_works(pinned, parameters_of(now)) == works


if __name__ == "__main__":
    modules = []
    for module_name in PUBLIC_MODULES:
        names = surface(module_name).items()
        lines = [f"    {json.dumps(name)}: {json.dumps(words)}" for name, words in names]
        modules.append(f'  "{module_name}": {{\n' + ",\n".join(lines) + "\n  }")
    PINNED.write_text("{\n" + ",\n".join(modules) + "\n}\n", encoding="utf-8")
