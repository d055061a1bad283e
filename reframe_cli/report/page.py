"""Gathering runs into one page, within its limits of size and work."""

import base64
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from string import Template
from typing import Any

from reframe_agents.runtime.progress import progress_bar
from reframe_cli.report.album import Album
from reframe_cli.report.episodes import describe_group
from reframe_cli.report.groups import is_whole, offer_groups, take_turns
from reframe_cli.report.results import result_rows
from reframe_cli.report.runs import Run, find_runs, label, read_curves, read_recipe, read_results
from reframe_env import InputError
from reframe_env.files.privacy import without_home
from reframe_env.files.writing import write_whole

MAX_BYTES = 19_000_000
MAX_EPISODES = 3000
MAX_DECODED_PX = 2 * 10**9
_MAX_POINTS = 150_000
_MAX_READ_BYTES = 2**27
_MAX_MISFITS = 8
_NOTES_BYTES = 4096  # for what is found missing in a run while its episodes are read
_ASSETS = Path(__file__).parent / "assets"
_SCRIPTS = ("dom", "words", "results", "curves", "pictures", "episode", "browser", "main")
_SIGNATURE = b'<meta name="generator" content="reframe report">'


def write_page(folders: Sequence[Path], path: Path) -> None:
    runs = find_runs(folders)
    _require_free(path)
    results = {run.path: read_results(run) for run in runs}
    runs = _in_order_of_training(runs, results)
    data: dict[str, Any] = {
        "title": ", ".join(label(folder.resolve().name) for folder in dict.fromkeys(folders)),
        "results": [row for run in runs for row in result_rows(run, results[run.path])],
        "runs": [
            {
                "name": run.name,
                "recipe": read_recipe(run),
                "curves": read_curves(run, _MAX_POINTS // len(runs)),
                "finished": (run.path / "model").exists() or (run.path / "results.json").exists(),
                "regraded": any(results[run.path].get(key) for key in ("benchmarks", "judge")),
                "notes": run.notes,
            }
            for run in runs
        ],
    }
    data = without_home(data)
    room = MAX_BYTES - len(_html(data).encode()) - _NOTES_BYTES * len(runs)
    if room < 0:
        raise InputError(
            f"These {len(runs)} runs' curves and settings alone overfill a report. "
            "Give fewer folders."
        )
    episodes = _episodes(runs, room)
    for shown, run in zip(data["runs"], runs, strict=True):  # reading the episodes adds notes
        shown["notes"] = without_home(run.notes)
    html = _html(data | episodes)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(path, html)


def _require_free(path: Path) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give a file's name, such as {path / 'report.html'}.")
    if path.exists() and not _is_replaceable(path):
        raise InputError(f"{path} exists and is not a report. Give another --out, or remove it.")


def _is_replaceable(path: Path) -> bool:
    """Return whether a path is an earlier report, or an empty file."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(1024)
    return not start or _SIGNATURE in start


def _in_order_of_training(runs: list[Run], results: dict[Path, dict[str, Any]]) -> list[Run]:
    """Put a demo's stages in the order of its results."""
    order: list[Path] = []
    for run in runs:
        stages = results[run.path].get("models")
        order += [
            run.path,
            *(run.path / name for name in (stages if isinstance(stages, dict) else ())),
        ]
    return sorted(runs, key=lambda run: order.index(run.path))


def _episodes(runs: Sequence[Run], room: int) -> dict[str, Any]:
    """Take groups from each run in turn, until the room or the allowed work is used up."""
    offers = [offer_groups(run, _MAX_READ_BYTES // len(runs)) for run in runs]
    queue = take_turns(
        zip([place] * MAX_EPISODES, offer, strict=False) for place, offer in enumerate(offers)
    )
    album = Album()
    groups = []
    count = 0
    misfits = 0
    with progress_bar("report", MAX_EPISODES) as report:
        for place, group in queue:
            if (
                count >= MAX_EPISODES
                or album.decoded_px > MAX_DECODED_PX
                or misfits >= _MAX_MISFITS
            ):
                break
            report(count, "episodes")
            kept = len(album.pictures)
            try:
                shown = describe_group([json.loads(line) for line in group.lines], album)
                shown |= {
                    "run": place,
                    "step": group.step,
                    "log": group.path.stem,
                    "line": group.number,
                }
                size = len(_embed([shown, album.encode_new()]))
            except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError) as error:
                cause = str(error) if isinstance(error, InputError) else "It is damaged."
                runs[place].note(f"Line {group.number} of {group.path.name} is left out. {cause}")
                album.forget(kept)
                continue
            if size > room:
                misfits += 1
                album.forget(kept)
                continue
            groups.append(shown)
            room = room - size
            count = count + len(group.lines)
    groups.sort(key=lambda group: (group["run"], group["log"], group["line"]))
    counts = [
        sum(len(group["episodes"]) for group in groups if group["run"] == place)
        for place in range(len(runs))
    ]
    return {
        "groups": groups,
        "whole": list(map(is_whole, runs, counts)),
        "pictures": album.pictures,
    }


def _embed(data: Any) -> str:
    """Return ASCII JSON that cannot end the element that holds it."""
    return json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")


def _html(data: dict[str, Any]) -> str:
    """The page's policy lets only its own script and style run, and lets it load nothing."""
    script = "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)
    style = _asset("page.css")
    script_hash, style_hash = (
        base64.b64encode(hashlib.sha256(t.encode()).digest()).decode() for t in (script, style)
    )
    return Template(_asset("page.html")).substitute(
        data=_embed(data),
        script=script,
        style=style,
        script_hash=script_hash,
        style_hash=style_hash,
    )


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")
