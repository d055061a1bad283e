"""Gathering runs into one page, within its limits of size and work."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Any

from reframe_agents.evaluation.manifest import Manifest
from reframe_agents.runtime.progress import stderr
from reframe_cli.output import printable
from reframe_cli.report.album import ENTRY_BYTES, Album
from reframe_cli.report.document import embed, html_of, keep_if_fuller, require_free
from reframe_cli.report.episodes import describe_group
from reframe_cli.report.evaluations import Evaluation, read_evaluation
from reframe_cli.report.failures import count_failures
from reframe_cli.report.groups import DAMAGE, Group, Logs, read_logs, take_turns
from reframe_cli.report.limits import Limits
from reframe_cli.report.playback import play_back
from reframe_cli.report.results import result_rows
from reframe_cli.report.runs import Run, find_runs, read_curves, read_results, unique_names
from reframe_cli.report.settings import conditions_of, read_recipe
from reframe_env import InputError
from reframe_env.files.privacy import without_home
from reframe_env.files.writing import write_whole

MAX_ROLLOUTS = 32
_TEXT_SHARE = 0.5  # of the room for episodes. Their pictures have the rest
_MAX_MISFITS = 8
_NOTES_BYTES = 3000  # for what is found missing in a run while its episodes are read


@dataclass(frozen=True)
class _Contents:
    """What has been read from a run's folder."""

    run: Run
    results: dict[str, Any]
    evaluation: Evaluation | None
    recipe: dict[str, str]
    logs: Logs


def write_page(
    folders: Sequence[Path],
    path: Path,
    limits: Limits,
    *,
    ids: Sequence[str] = (),
    media_root: Path | None = None,
) -> None:
    runs = find_runs(folders)
    require_free(path)
    contents = _in_order_of_training([_read(run, limits, len(runs), ids) for run in runs])
    _require_questions(contents, ids)
    manifests = [each.evaluation.manifest for each in contents if each.evaluation]
    max_points = limits.curve_points // len(runs)
    data: dict[str, Any] = {
        "title": ", ".join(unique_names(list(dict.fromkeys(map(Path.resolve, folders))))),
        "onlyIds": bool(ids),
        "results": [row for each in contents for row in result_rows(each.run, each.results)],
        "runs": [_describe_run(each, manifests, max_points) for each in contents],
    }
    data = without_home(data)
    room = limits.page_bytes - len(html_of(data).encode()) - _NOTES_BYTES * len(runs)
    if room < 0:
        raise InputError(
            f"These {len(runs)} runs' curves, scores and settings alone overfill a report of "
            f"{limits.max_mb} MB. Give fewer folders, or a larger --max-mb."
        )

    album = Album(media_root)
    data["groups"] = _choose_groups(contents, album, _TEXT_SHARE * room, limits, ids)
    room -= len(embed(data["groups"])) + ENTRY_BYTES * len(album)
    data |= album.draw(room, limits.decoded_px)
    for shown, each in zip(data["runs"], contents, strict=True):
        shown["notes"] = without_home(each.run.notes)

    html = html_of(data)
    path.parent.mkdir(parents=True, exist_ok=True)
    if album.missing:
        _tell_of_missing(list(album.missing.values()), keep_if_fuller(path, html))
    write_whole(path, html)


def _read(run: Run, limits: Limits, num_runs: int, ids: Sequence[str]) -> _Contents:
    results = read_results(run)
    evaluation = read_evaluation(run, results)
    recipe = read_recipe(run)
    if ids:  # those questions may be anywhere
        logs = read_logs(run)
    else:
        logs = read_logs(run, max_steps=limits.logs, max_bytes=limits.read_bytes / num_runs)
    return _Contents(run, evaluation.results if evaluation else results, evaluation, recipe, logs)


def _in_order_of_training(contents: list[_Contents]) -> list[_Contents]:
    """Put a demo's stages in the order of its results."""
    order: list[Path] = []
    for each in contents:
        order.append(each.run.path)
        stages = each.results.get("models")
        if isinstance(stages, dict):
            order += [each.run.path / name for name in stages]
    return sorted(contents, key=lambda each: order.index(each.run.path))


def _require_questions(contents: Sequence[_Contents], ids: Sequence[str]) -> None:
    if not ids:
        return
    found = {group.id for each in contents for group in each.logs.offer(ids)}
    for wanted in ids:
        if wanted not in found:
            raise InputError(
                f"--id {wanted}: these runs logged no episode of that question. "
                "Give an id as the report or predictions.jsonl shows it."
            )


def _describe_run(each: _Contents, manifests: list[Manifest], max_points: int) -> dict[str, Any]:
    run = each.run
    shown = {
        "name": run.name,
        "recipe": each.recipe,
        "conditions": {},
        "curves": read_curves(run, max_points),
        "finished": (run.path / "model").exists() or bool(each.results),
        "logged": each.logs.num_episodes if each.logs.is_whole else None,
        "failures": count_failures(run, each.logs, each.evaluation),
    }
    if each.evaluation:
        unasked = each.results.get("unasked", 0)
        shown["conditions"] = conditions_of(each.evaluation.manifest, manifests)
        shown["finished"] = not unasked
        shown["asked"] = each.evaluation.total - unasked
        shown["total"] = each.evaluation.total
        shown["unanswered"] = len(each.evaluation.unanswered)
        shown["benchmark"] = each.evaluation.is_benchmark
        shown["judged"] = each.evaluation.manifest.judge is not None
    return shown


def _choose_groups(
    contents: Sequence[_Contents], album: Album, room: float, limits: Limits, ids: Sequence[str]
) -> list[dict[str, Any]]:
    """Take groups from each run in turn, until there is no room for more."""
    offers = [zip(repeat(place), each.logs.offer(ids)) for place, each in enumerate(contents)]
    groups = []
    count = 0
    misfits = 0
    for place, group in take_turns(offers):
        if count >= limits.episodes or misfits >= _MAX_MISFITS:
            break
        kept = len(album)
        try:
            shown = _describe(group, contents[place], album)
            shown["run"] = place
            size = len(embed(shown)) + ENTRY_BYTES * (len(album) - kept)
        except DAMAGE as error:
            contents[place].run.note(group.why_left_out(error))
            album.forget(kept)
            continue
        if size > room:
            misfits += 1
            album.forget(kept)
            continue
        groups.append(shown)
        room -= size
        count += len(shown["episodes"])
    return sorted(groups, key=lambda group: (group["run"], group["log"], group["line"]))


def _describe(group: Group, contents: _Contents, album: Album) -> dict[str, Any]:
    log = group.path.stem
    records = group.records(MAX_ROLLOUTS)
    episodes = [play_back(record, log, contents.evaluation) for record in records]
    album.expect(records[0], contents.run.path)
    number = partial(
        album.add,
        settings=episodes[0].start.settings,
        run_folder=contents.run.path,
        urgent=any(episode.cause for episode in episodes),
    )
    return {
        **describe_group(episodes, number, contents.recipe),
        "rollouts": len(group.offsets),
        "step": group.step,
        "log": log,
        "line": group.number,
    }


def _tell_of_missing(problems: Sequence[str], earlier: Path | None) -> None:
    text = (
        f"The report has blanks in place of {len(problems):,} file(s). {problems[0]} "
        "If they have moved, run reframe report with --media-root DIR."
    )
    if earlier:
        text += f" The earlier report has more pictures, and is kept as {earlier}."
    stderr.print(printable(text))
