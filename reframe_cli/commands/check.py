"""Find what would break a run, before the run."""

import argparse
from dataclasses import asdict
from pathlib import Path
from typing import Any

from reframe_cli import options
from reframe_cli.output import print_json, print_table
from reframe_env import InputError, Settings, load_dataset
from reframe_env.tools.trials import try_tools

_FOR_FILES = ("media_root", "limit", "quick", "sheet")
_ROWS_FOR_TOOLS = 16


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("what", choices=["data", "model"], help="what to check")
    parser.add_argument(
        "name", nargs="?", help="a file of rows or drawn tasks; a model's hub id or folder"
    )
    options.add_settings(parser)
    options.add_loading(parser)
    options.add_media_root(parser)
    parser.add_argument(
        "--limit", type=options.positive, metavar="N", help="check only the first N rows"
    )
    parser.add_argument(
        "--quick", action="store_true", help="decode no media but for the contact sheet"
    )
    parser.add_argument(
        "--sheet", type=Path, metavar="FILE", help="the contact sheet (runs/check/NAME.png)"
    )
    parser.add_argument(
        "--benchmark", metavar="NAME", help="check a benchmark or a suite in place of a file"
    )
    parser.add_argument("--root", metavar="DIR", help="where the benchmark was downloaded to")


def run(arguments: argparse.Namespace) -> int:
    """Exit with 1 if a check fails."""
    words = [arguments.name, *arguments.settings] if arguments.name else arguments.settings
    if arguments.what == "model":
        _refuse(arguments, (*_FOR_FILES, "benchmark", "root"), "check model")
    elif arguments.adapter or arguments.device != "auto":
        raise InputError(
            "check data loads no model, so --adapter and --device do not apply. Leave them out."
        )
    if arguments.benchmark or arguments.root:
        _refuse(arguments, _FOR_FILES, "a benchmark")
        if not (arguments.benchmark and arguments.root) or any("=" not in word for word in words):
            raise InputError("Give either a file, or both --benchmark NAME and --root DIR.")
        return _check_benchmarks(arguments, options.read_settings(words))
    if not words:
        wanted = (
            "a hub id or a folder"
            if arguments.what == "model"
            else "a file, or --benchmark NAME --root DIR"
        )
        raise InputError(f"There is no {arguments.what} to check. Give {wanted}.")
    check = _check_model if arguments.what == "model" else _check_data
    return check(arguments, words[0], options.read_settings(words[1:]))


def _refuse(arguments: argparse.Namespace, flags: tuple[str, ...], subject: str) -> None:
    given = [flag for flag in flags if getattr(arguments, flag)]
    if given:
        raise InputError(
            f"--{given[0].replace('_', '-')} does not apply to {subject}. Leave it out."
        )


def _check_model(arguments: argparse.Namespace, name: str, changes: dict[str, Any]) -> int:
    from reframe_agents.checks import check_model

    checks = check_model(name, adapter=arguments.adapter, device=arguments.device, **changes)
    passed = all(check.passed for check in checks)
    if arguments.json:
        print_json({"model": name, "passed": passed, "checks": list(map(asdict, checks))})
    else:
        for check in checks:
            print(f"{'ok    ' if check.passed else 'FAILED'}  {check.name}: {check.detail}")
    return 0 if passed else 1


def _check_benchmarks(arguments: argparse.Namespace, changes: dict[str, Any]) -> int:
    from reframe_env.benchmarks import load_benchmarks

    benchmarks = load_benchmarks(
        arguments.benchmark, arguments.root, Settings.for_evaluation(**changes)
    )
    found = [benchmark.check() for benchmark in benchmarks]
    counts = ("rows", "published_rows", "missing_media")
    totals = {key: sum(each[key] or 0 for each in found) for key in counts}
    notices = [notice for each in found for notice in each["notices"]]
    passed = not totals["missing_media"]
    if arguments.json:
        several = {"benchmark": arguments.benchmark, **totals, "notices": notices}
        several["benchmarks"] = {each["benchmark"]: each for each in found}
        print_json((found[0] if len(found) == 1 else several) | {"passed": passed})
    else:
        rows = ([each["benchmark"], *(each[key] for key in counts)] for each in found)
        print_table(("benchmark", "rows", "published", "without media"), rows)
        for notice in notices:
            print(notice)
    return 0 if passed else 1


def _check_data(arguments: argparse.Namespace, name: str, changes: dict[str, Any]) -> int:
    from reframe_cli.commands.data_check import check_data

    settings = Settings().replace(**changes)
    result = check_data(
        name,
        settings,
        media_root=arguments.media_root,
        limit=arguments.limit,
        decode=not arguments.quick,
        sheet=arguments.sheet,
    )
    trials = []
    if settings.tools and not result["bad_rows"] and not arguments.quick:
        rows = load_dataset(name, settings, media_root=arguments.media_root)
        trials = try_tools(rows[: min(_ROWS_FOR_TOOLS, result["checked"])], settings)
        result["tools"] = [asdict(trial) | {"passed": trial.passed} for trial in trials]
        result["passed"] = result["passed"] and all(trial.passed for trial in trials)
    if arguments.json:
        print_json(result)
    else:
        for trial in trials:
            print(f"{'tool ' if trial.passed else 'BAD  '} {trial}")
        _print_data(result)
    return 0 if result["passed"] else 1


def _print_data(result: dict[str, Any]) -> None:
    for row in result["bad_rows"]:
        print(f"BAD   {row['error']}")
    for notice in result["notices"]:
        print(f"note  {notice}")
    counts = result["counts"]
    if counts:
        labels = result["applicability"]
        rows = [
            [label, *(by_label.get(label, 0) for by_label in counts.values())] for label in labels
        ]
        print()
        print_table(("rows", *counts), [*rows, ["all", *result["modalities"].values()]])
        print()
        names = {"originals": "prompt", "evidence": "evidence call"}
        costs = (
            [f"{modality} {names[part]}", *(round(cost[key]) for key in ("mean", "max", "total"))]
            for modality, parts in result["visual_tokens"].items()
            for part, cost in parts.items()
        )
        print_table(("visual tokens", "mean", "most", "in all"), costs)
        print()
    if result["sheet"]:
        print(f"The evidence as a picture: {result['sheet']}")
    checked = result["checked"]
    bad = len(result["bad_rows"])
    among = f"the first {checked} of {result['rows']}" if checked < result["rows"] else str(checked)
    print(
        f"{checked - bad} of {among} rows can be used."
        + (f" Correct the other {bad}, listed above." if bad else "")
    )
