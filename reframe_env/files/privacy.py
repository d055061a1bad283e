"""Keeping a user's name out of files that are made to be shared."""

import re
from pathlib import Path
from typing import Any

# Where the usual systems keep home folders, for a run that was made on another machine.
_USUAL_HOMES = (r"/(?:home|Users)/[\w.@-]+", r"[A-Za-z]:\\Users\\[^\\]+")


def without_home(value: Any) -> Any:
    """Return a text, or JSON that holds texts, with `~` in place of any home folder.

    >>> without_home({"data": ["/home/ada/rows.jsonl", "/srv/home/rows.jsonl"]})
    {'data': ['~/rows.jsonl', '/srv/home/rows.jsonl']}
    """
    home = Path.home()
    # A resolved path has the folder that a linked home leads to.
    own = {str(path) for path in (home, home.resolve()) if path.name}
    homes = [*map(re.escape, sorted(own, key=len, reverse=True)), *_USUAL_HOMES]
    return _replace(value, re.compile(rf"(?<![\w.~/+-])(?:{'|'.join(homes)})(?![\w-]|\.\w)"))


def _replace(value: Any, home: re.Pattern[str]) -> Any:
    if isinstance(value, str):
        return home.sub("~", value)
    if isinstance(value, dict):
        return {_replace(key, home): _replace(item, home) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_replace(item, home) for item in value]
    return value
