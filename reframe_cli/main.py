"""The command line's entry: one parser for all commands, and one place where mistakes become messages."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version

from reframe_cli import play, report
from reframe_cli.commands import (
    ask,
    check,
    compare,
    curate,
    demo,
    evaluate,
    export,
    replay,
    study,
    train,
)
from reframe_cli.output import printable
from reframe_env import InputError

COMMANDS = {
    "demo": demo,
    "train": train,
    "eval": evaluate,
    "compare": compare,
    "export": export,
    "ask": ask,
    "replay": replay,
    "check": check,
    "curate": curate,
    "report": report,
    "play": play,
    "study": study,
}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="reframe", description="Train and score models that look closer before they answer."
    )
    parser.add_argument("--version", action="version", version=version("reframe-gym"))
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, module in COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.add_argument("--json", action="store_true", help="print the result alone, as JSON")
    arguments, rest = parser.parse_known_args(argv)
    if rest and hasattr(arguments, "settings") and not any(word.startswith("-") for word in rest):
        arguments.settings += rest  # argparse takes only those that come before the first option
    elif rest:
        commands.choices[arguments.command].error(f"unrecognized arguments: {' '.join(rest)}")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(
            errors="backslashreplace"
        )  # for a terminal that lacks a user's letters
    try:
        status = COMMANDS[arguments.command].run(arguments)
        sys.stdout.flush()
        return status or 0
    except BrokenPipeError:  # such as from `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except InputError as error:
        return _fail(str(error))
    except OSError as error:
        return _fail(
            f"{error.filename or 'A file'}: {error.strerror or error}. Check the path, its permissions and the disk."
        )
    except KeyboardInterrupt:
        print("reframe: stopped.", file=sys.stderr)
        return 130
    return 0


def _fail(message: str) -> int:
    print(f"reframe: {printable(message)}", file=sys.stderr)
    return 2
