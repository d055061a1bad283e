"""Running a script of `perf/`, scaled down."""

import json
import subprocess
import sys
from pathlib import Path


def run(script, *words):
    path = Path(__file__).parents[1] / "perf" / f"{script}.py"
    command = [sys.executable, path, "--quick", "--json", *words]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
