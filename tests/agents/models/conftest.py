import shutil
from functools import partial

import pytest
from huggingface_hub import constants

from tests.agents.models.saved import publish


@pytest.fixture
def base(checkpoints, tmp_path, monkeypatch):
    """A tiny model's folder within a project, on a machine that has seen it nowhere else."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return shutil.copytree(checkpoints["qwen3_vl"], tmp_path / "project" / "base")


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Takes the hub offline, and returns a function that puts a model in its cache."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    return partial(publish, tmp_path / "hub")
