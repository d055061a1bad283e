"""A finished demo, for the slow tests that need a trained student."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def finished_demo():
    """Return the folder that $REFRAME_DEMO names, or that `make demo` wrote. Skip without one."""
    folder = Path(os.environ.get("REFRAME_DEMO") or ROOT / "runs" / "demo-0")
    if not (folder / "og_mopd" / "model").is_dir():
        pytest.skip(f"there is no finished demo in {folder}: run `make demo`")
    return folder.absolute()
