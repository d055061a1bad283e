"""Tools by name: those that ship, and a user's own as `module:object`.

`reframe_env.tools` fills the two tables when the package is imported.
"""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from reframe_env.errors import InputError
from reframe_env.plugins import load_object


class Offer:
    """What a model is told of a tool, and on which rows. `rules.tools.Tool` adds what it does.

    Attributes:
        parameters: The JSON schema of a call's arguments.
        modalities: The rows on which `env.tools` offers it.
        needs_times: It takes seconds, so it needs a video whose frames have times, and the
            prompt must show the true ones.
        entry: Its name in `env.tools`.
    """

    name: str
    description: str = ""
    parameters: Mapping[str, Any] = {"type": "object", "properties": {}}
    modalities: tuple[str, ...] = ("image", "video")
    needs_times = False

    @property
    def entry(self) -> str:
        return self.name


SHIPPED: dict[str, Offer] = {}
# What each mode offers when `env.tools` is not set.
PRESETS: dict[str, tuple[str, ...]] = {}
# Tools that were given as objects and cannot be found by an import, such as a notebook's.
_HELD: dict[str, Offer] = {}


def own_tool(modality: str) -> str:
    """Return the name of the tool that a row of this modality gets by default."""
    [name] = PRESETS[modality]
    return name


def entry_of(tool: Offer) -> str:
    """Return the text under which `find` gives this very tool. Settings hold only text."""
    module, _, attribute = tool.entry.partition(":")
    if tool is SHIPPED.get(tool.entry) or tool is getattr(sys.modules.get(module), attribute, None):
        return tool.entry
    return _hold(tool)


def _hold(tool: Offer) -> str:
    entry = f"{tool.entry}#{id(tool):x}"
    _HELD[entry] = tool
    return entry


def find(entry: str) -> Offer:
    """Return the tool that an entry of `env.tools` names, importing it if it is a user's."""
    if entry in SHIPPED:
        return SHIPPED[entry]
    tool = _HELD.get(entry) or load_object(entry, "tool")
    if not isinstance(tool, Offer):
        raise InputError(f"{entry!r} is not a tool. Put @reframe_env.tool above the function.")
    if tool.name in SHIPPED:
        raise InputError(
            f"{entry!r} is called {tool.name!r}, as a shipped tool is. "
            "Give it another name, with @tool(name=...)."
        )
    return tool


def known(entries: Sequence[str] | None) -> dict[str, Offer]:
    """Return the tools of `env.tools` by name. If it is not set, they are those of every mode."""
    if entries is None:
        return {name: SHIPPED[name] for names in PRESETS.values() for name in names}
    tools: dict[str, Offer] = {}
    for entry in entries:
        tool = find(entry)
        if tool.name in tools:
            raise InputError(f"env.tools has two tools called {tool.name!r}. Keep or rename one.")
        tools[tool.name] = tool
    return tools
