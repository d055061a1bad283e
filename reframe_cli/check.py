"""Find what would break a run, before the run."""

import argparse
from dataclasses import asdict

from reframe_cli import options
from reframe_cli.output import print_json, printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("what", choices=["model"], help="what to check")
    parser.add_argument("name", help="a hub id or a folder")
    options.add_loading(parser)
    options.add_settings(parser)


def run(arguments: argparse.Namespace) -> int:
    """Exit with 1 if a check fails."""
    from reframe_agents.checks import check_model

    changes = options.read_settings(arguments.settings)
    checks = check_model(arguments.name, adapter=arguments.adapter, device=arguments.device, **changes)
    passed = all(check.passed for check in checks)
    if arguments.json:
        print_json({"model": arguments.name, "passed": passed, "checks": list(map(asdict, checks))})
    else:
        for check in checks:
            print(printable(f"{'ok    ' if check.passed else 'FAILED'}  {check.name}: {check.detail}"))
    return 0 if passed else 1
