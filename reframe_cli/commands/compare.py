"""Compare two evaluations question by question, with an interval for each difference."""

import argparse
from pathlib import Path

from reframe_agents.evaluation.compare import compare
from reframe_agents.evaluation.results import is_complete
from reframe_cli.commands.score_tables import comparison_page
from reframe_cli.output import INCOMPLETE, markdown, print_json, print_page
from reframe_env.files.privacy import without_home


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "first", type=Path, metavar="FIRST", help="a folder that `reframe eval --out` wrote"
    )
    parser.add_argument(
        "second", type=Path, metavar="SECOND", help="another, whose scores are subtracted"
    )
    parser.add_argument(
        "--root", metavar="DIR", help="where the benchmarks are, if they have moved"
    )
    parser.add_argument("--markdown", action="store_true", help="print Markdown")


def run(arguments: argparse.Namespace) -> int:
    results = compare(arguments.first.expanduser(), arguments.second.expanduser(), arguments.root)
    if arguments.json:
        print_json(results)
    elif arguments.markdown:
        print(markdown(comparison_page(without_home(results))), end="")
    else:
        print_page(comparison_page(results))
    return 0 if is_complete(results["first"]) and is_complete(results["second"]) else INCOMPLETE
