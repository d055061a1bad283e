"""What reaches stderr is text, and holds no secret."""

import io

import pytest

from reframe_agents.runtime import progress
from reframe_agents.runtime.secrets import hide_secrets, without_secrets

HOSTILE = "a\x1b[2J\x9b\r\u202e[red]b"
SHOWN = "a\\x1b[2J\\x9b\\r\\u202e[red]b"


def test_a_message_and_a_logged_note_stay_text(capsys):
    progress.stderr.print(HOSTILE)
    with progress.progress_bar(HOSTILE, 1) as report:
        report(1, HOSTILE)
    assert capsys.readouterr().err == f"{SHOWN}\n{SHOWN} 1/1 {SHOWN}\n"


def test_a_bar_in_a_terminal_stays_text(monkeypatch):
    screen = io.StringIO()
    terminal = type(progress.stderr)(file=screen, force_terminal=True, width=200)
    monkeypatch.setattr(progress, "stderr", terminal)
    monkeypatch.setenv("TERM", "xterm")
    with progress.progress_bar(HOSTILE, 2) as report:
        report(1, f"note {HOSTILE}")
    assert f"note {SHOWN}" in screen.getvalue()
    assert "\x1b[2J" not in screen.getvalue()


@pytest.mark.parametrize("name", ["HF_TOKEN", "JUDGE_API_KEY", "AWS_SECRET_ACCESS_KEY"])
def test_an_exported_secret_is_hidden(name, monkeypatch, capsys):
    monkeypatch.setenv(name, "made-up-0123456789")
    progress.stderr.print("It refused made-up-0123456789.")
    assert capsys.readouterr().err == "It refused [key].\n"


def test_options_lose_their_secrets_and_nothing_else():
    plain = {"max_tokens": 5, "key_variable": "MINE", "eos_token": "</s>"}
    given = {**plain, "hf_token": "hf_madeupmadeup", "request": {"X-Api-Key": "k", "top_k": 1}}
    assert without_secrets(given) == {**plain, "request": {"top_k": 1}}
    assert hide_secrets("k: hf_madeupmadeup") == "k: [key]"
