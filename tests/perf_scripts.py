"""Running a script of `perf/`, scaled down."""

import io
import json
import os
import runpy
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path
from unittest.mock import patch

import torch

PERF = Path(__file__).parents[1] / "perf"


def run(script, *words):
    """Run it in this process, where torch and transformers have already been imported."""
    command = _command(script, words)
    threads = torch.get_num_threads()
    try:
        with (
            patch.object(sys, "argv", command),
            patch.object(sys, "path", [str(PERF), *sys.path]),
            patch.dict(os.environ),
            redirect_stdout(io.StringIO()) as printed,
        ):
            runpy.run_path(command[0], run_name="__main__")
    finally:
        torch.set_num_threads(threads)
    return json.loads(printed.getvalue())


def run_apart(script, *words):
    """Run it in a process of its own. One that this process starts inherits its peak memory."""
    command = [sys.executable, *_command(script, words)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def _command(script, words):
    return [str(PERF / f"{script}.py"), "--quick", "--json", *map(str, words)]
