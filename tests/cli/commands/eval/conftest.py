"""The command, and its two servers."""

import json

import pytest
from PIL import Image

from reframe_cli.main import main
from tests.cli.commands.eval.rows import (
    NO_RETRIES,
    pupil,
    teacher,
    untimed,
    write_rows,
)
from tests.endpoints import serving


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr("reframe_cli.commands.evaluate.report_on", lambda folder: None)
    Image.new("RGB", (64, 64), "red").save("a.png")
    write_rows(12)

    def run(*words, code=0, text=False):
        """Return the message of a mistake, or else the printed text, or else the results."""
        assert main([*map(str, words), *([] if text else ["--json"])]) == code
        out, err = capsys.readouterr()
        if code == 2:
            return err
        return out if text else untimed(json.loads(out))

    return run


@pytest.fixture
def model():
    with serving() as server:
        server.answers = [pupil]
        server.command = ("eval", "--model", server.url, "--data", "rows.jsonl", *NO_RETRIES)
        yield server


@pytest.fixture
def judge():
    with serving() as server:
        server.answers = [teacher]
        server.models = ["marker"]
        server.flags = ("--judge", server.url, "--judge-option", "retries=0")
        yield server
