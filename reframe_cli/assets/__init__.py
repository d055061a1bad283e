"""The scripts and styles that the report and the playground share, and joining a page's own."""

from collections.abc import Iterable, Sequence
from pathlib import Path

_FOLDER = Path(__file__).parent
_SCRIPTS = ("dom.js", "format.js", "calls.js", "timeline.js")
_STYLES = ("theme.css", "timeline.css")


def script_of(page: Path, names: Sequence[str]) -> str:
    """Return the shared scripts, and then those in a page's `scripts` folder, as one.

    They share one scope. Each may use, while it loads, only what those before it define.
    """
    shared = [_FOLDER / name for name in _SCRIPTS]
    return _join([*shared, *(page / "scripts" / f"{name}.js" for name in names)])


def style_of(page: Path, names: Sequence[str]) -> str:
    """Return the shared styles, and then those in a page's `styles` folder, as one."""
    shared = [_FOLDER / name for name in _STYLES]
    return _join([*shared, *(page / "styles" / f"{name}.css" for name in names)])


def _join(paths: Iterable[Path]) -> str:
    return "\n".join(path.read_text(encoding="utf-8") for path in paths)
