"""The command line's entry: one parser, and one place where mistakes become messages."""

import argparse
import atexit
import gc
import io
import logging
import os
import sys
import traceback
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from importlib.metadata import version
from typing import Any, NoReturn

from reframe_agents.runtime.progress import StderrHandler, stderr
from reframe_agents.runtime.secrets import hide_secrets
from reframe_cli import play, report, serve
from reframe_cli.commands import (
    ask,
    check,
    compare,
    curate,
    demo,
    evaluate,
    export,
    ground,
    mcp,
    predict,
    replay,
    study,
    train,
)
from reframe_cli.output import MISTAKE, PlainStream
from reframe_env import InputError
from reframe_env.files.terminal import printable

COMMANDS = {
    "demo": demo,
    "train": train,
    "eval": evaluate,
    "compare": compare,
    "export": export,
    "ask": ask,
    "predict": predict,
    "serve": serve,
    "mcp": mcp,
    "ground": ground,
    "replay": replay,
    "check": check,
    "curate": curate,
    "report": report,
    "play": play,
    "study": study,
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """The message may quote an argument, such as a file's name that the shell filled in."""
        super().error(printable(hide_secrets(message)))


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parse(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # For a terminal that lacks a user's letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.excepthook = _show_crash
    # Or Python takes seconds to leave, searching torch's and transformers' objects for garbage.
    atexit.register(gc.freeze)
    try:
        with redirect_stdout(PlainStream(sys.stdout)), _warnings_as_text():
            status = COMMANDS[arguments.command].run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # such as from `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except InputError as error:
        return _fail(str(error))
    except OSError as error:
        return _fail(
            f"{error.filename or 'A file'}: {error.strerror or error}. "
            "Check the path, its permissions and the disk."
        )
    except KeyboardInterrupt:
        stderr.print("reframe: stopped.")
        return 130
    return status or 0


def parsers() -> dict[str, argparse.ArgumentParser]:
    """Return each command's parser by its name, and the whole program's as "reframe"."""
    parser = _Parser(
        prog="reframe", description="Train and score models that look closer before they answer."
    )
    parser.add_argument("--version", action="version", version=version("reframe-gym"))
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, module in COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.add_argument("--json", action="store_true", help="print the result alone, as JSON")
    return {"reframe": parser, **commands.choices}


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    by_name = parsers()
    arguments, rest = by_name["reframe"].parse_known_args(argv)
    if rest and hasattr(arguments, "settings") and not any(word.startswith("-") for word in rest):
        arguments.settings += rest  # argparse takes only those that come before the first option
    elif rest:
        by_name[arguments.command].error(f"unrecognized arguments: {' '.join(rest)}")
    return arguments


@contextmanager
def _warnings_as_text() -> Iterator[None]:
    """Send warnings, and the logs that have no handler, through `stderr`: they may quote a row."""
    last_resort = logging.lastResort
    show_warning = warnings.showwarning
    logging.lastResort = StderrHandler(logging.WARNING)
    warnings.showwarning = _show_warning
    try:
        yield
    finally:
        logging.lastResort = last_resort
        warnings.showwarning = show_warning


def _show_warning(
    message: Warning | str,
    category: type[Warning],
    filename: str,
    lineno: int,
    file: Any = None,
    line: str | None = None,
) -> None:
    stderr.print(warnings.formatwarning(message, category, filename, lineno, line).rstrip())


def _show_crash(kind: type[BaseException], error: BaseException, trace: Any) -> None:
    stderr.print("".join(traceback.format_exception(kind, error, trace)).rstrip())


def _fail(message: str) -> int:
    stderr.print(f"reframe: {message}")
    return MISTAKE
