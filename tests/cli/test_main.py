"""Whatever a command prints, logs or raises reaches the terminal as text."""

import logging
import sys
import warnings

import pytest

from reframe_cli.commands import compare
from reframe_cli.main import main
from reframe_cli.output import print_table
from reframe_env import InputError

HOSTILE = "a\x1b[2Jb"


def refuse():
    raise InputError(HOSTILE)


def log():
    logger = logging.Logger("without a handler")
    logger.warning(HOSTILE)


def crash():
    sys.excepthook(ValueError, ValueError(HOSTILE), None)


@pytest.mark.filterwarnings("always")
@pytest.mark.parametrize(
    "show",
    [
        lambda: print(HOSTILE),
        lambda: print_table([HOSTILE], [[HOSTILE]], HOSTILE),
        lambda: warnings.warn(HOSTILE, stacklevel=1),
        log,
        refuse,
        crash,
    ],
)
def test_a_terminal_code_is_spelled_out(show, monkeypatch, capsys):
    monkeypatch.setattr(compare, "run", lambda arguments: show())
    main(["compare", "first", "second"])
    shown = "".join(capsys.readouterr())
    assert "a\\x1b[2Jb" in shown and "\x1b" not in shown


def test_an_argument_that_is_not_wanted_is_spelled_out(capsys):
    with pytest.raises(SystemExit):
        main(["compare", "first", "second", HOSTILE])
    assert "a\\x1b[2Jb" in capsys.readouterr().err
