"""Run logged assistant turns through the environment again, and score them. Needs no model."""

import argparse
from pathlib import Path
from typing import Any

from reframe_agents.records.replay import replay
from reframe_cli import options
from reframe_cli.output import print_json, print_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", type=Path, help="rows that also hold `turns`, or a run's trajectories"
    )
    options.add_media_root(parser)
    options.add_settings(parser)


def run(arguments: argparse.Namespace) -> None:
    media_root = Path(arguments.media_root) if arguments.media_root else None
    results = replay(arguments.file, options.read_settings(arguments.settings), media_root)
    if arguments.json:
        for result in results:
            print_json(result)
        return
    header = ["id", "answer", "call", "observation", "penalty", "total", "calls"]
    print_table(header, [_row(result) for result in results])


def _row(result: dict[str, Any]) -> list[str | None]:
    terms = [f"{value:.2f}" for value in result["reward"].values()]
    calls = [
        call["error"] or ("repaired" if call["repaired"] else "ok") for call in result["calls"]
    ]
    if "unfinished" in result:
        calls.append("then the turns ran out")
    return [result["id"], *terms, ", ".join(calls) or None]
