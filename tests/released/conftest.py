import os
import shutil
from pathlib import Path

import pytest
from filelock import FileLock

FILES = Path(__file__).with_name("files")
WRITTEN_IN = Path("/tmp/reframe-released")
MODIFIED_NS = 10**18


@pytest.fixture
def released(monkeypatch):
    """The current folder becomes a fresh copy of `files/`, at its first path and with its times."""
    with FileLock(WRITTEN_IN.with_suffix(".lock")):
        shutil.rmtree(WRITTEN_IN, ignore_errors=True)
        shutil.copytree(FILES, WRITTEN_IN)
        for path in WRITTEN_IN.rglob("*"):
            os.utime(path, ns=(MODIFIED_NS, MODIFIED_NS))
        monkeypatch.chdir(WRITTEN_IN)
        yield WRITTEN_IN
        monkeypatch.undo()
        shutil.rmtree(WRITTEN_IN, ignore_errors=True)
