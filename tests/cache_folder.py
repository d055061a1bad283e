"""A pytest plugin that keeps the tests and their processes out of the user's own media cache."""

import os
import shutil
from pathlib import Path

import pytest


@pytest.fixture(scope="session", autouse=True)
def cache_folder(tmp_path_factory):
    home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
    folder = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        for name, library in {
            "HF_HOME": "huggingface",
            "VLLM_CACHE_ROOT": "vllm",
        }.items():  # these stay where they are
            patch.setenv(name, os.environ.get(name, str(home / library)))
        patch.setenv("XDG_CACHE_HOME", str(folder))
        yield folder / "reframe"
    shutil.rmtree(folder, ignore_errors=True)
