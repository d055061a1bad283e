"""The HTML file itself: the data, the scripts and the styles in one, and putting it in place."""

import base64
import hashlib
import itertools
import json
from pathlib import Path
from string import Template
from typing import Any

from reframe_cli.assets import script_of, style_of
from reframe_env import InputError

_ASSETS = Path(__file__).parent / "assets"
_SCRIPTS = (
    "widgets",
    "words",
    "data",
    "address",
    "scores",
    "results",
    "settings",
    "chart",
    "curves",
    "failures",
    "lightbox",
    "pictures",
    "marks",
    "video",
    "tokens",
    "turns",
    "reward",
    "rollouts",
    "episode",
    "filters",
    "questions",
    "browser",
    "main",
)
_STYLES = ("base", "tables", "charts", "pictures", "browser", "rollouts", "episode")
_SIGNATURE = b'<meta name="generator" content="reframe report">'
_DRAWN_PICTURE = b'"src":"data:'  # no run's text can hold this, since JSON escapes its quotes


def embed(data: Any) -> str:
    """Return ASCII JSON that cannot end the element that holds it."""
    return json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")


def html_of(data: dict[str, Any]) -> str:
    """The page's policy lets only its own script and style run, and lets it load nothing."""
    script = script_of(_ASSETS, _SCRIPTS)
    style = style_of(_ASSETS, _STYLES)
    return Template((_ASSETS / "page.html").read_text(encoding="utf-8")).substitute(
        data=embed(data),
        script=script,
        style=style,
        script_hash=_hash(script),
        style_hash=_hash(style),
    )


def require_free(path: Path) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give a file's name, such as {path / 'report.html'}.")
    if path.exists() and not _is_replaceable(path):
        raise InputError(f"{path} exists and is not a report. Give another --out, or remove it.")


def keep_if_fuller(path: Path, html: str) -> Path | None:
    """Put the earlier report aside if it has more pictures than `html`, and return where."""
    if not path.is_file():
        return None
    if path.read_bytes().count(_DRAWN_PICTURE) <= html.encode().count(_DRAWN_PICTURE):
        return None
    names = (path.with_stem(f"{path.stem}-earlier-{number}") for number in itertools.count(1))
    return path.rename(next(name for name in names if not name.exists()))


def _is_replaceable(path: Path) -> bool:
    """Return whether a path is an earlier report, or an empty file."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(1024)
    return not start or _SIGNATURE in start


def _hash(text: str) -> str:
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
