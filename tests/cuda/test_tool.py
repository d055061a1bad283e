"""`tools/gpu`, with a stand-in for Python that notes what it is asked to run."""

import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture
def check(tmp_path):
    def run(*parts, behaviour="", **variables):
        python = tmp_path / "python"
        python.write_text(f'echo "ran $PYTHONPATH $*"\ncase "$*" in {behaviour} esac\n')
        environment = os.environ | {"PYTHON": f"sh {python}", "PYTHONPATH": "/site"} | variables
        done = subprocess.run(
            ["sh", ROOT / "tools" / "gpu", *parts], env=environment, capture_output=True, text=True
        )
        lines = [line.split()[1:] for line in done.stdout.splitlines() if line.startswith("ran ")]
        assert {path for path, *_ in lines} <= {".:/site"}
        return done, [words for _, *words in lines[1:]]  # the first looks for the GPU

    return run


def test_every_part_runs_files_that_exist_and_a_failure_stops_nothing(check):
    passed, commands = check()
    assert passed.returncode == 0
    files = [word for words in commands for word in words if word.endswith(".py")]
    assert {"perf/rollout.py", "perf/decode.py", "tests/env/test_env.py"} < set(files)
    assert [file for file in files if not (ROOT / file).exists()] == []
    failed, again = check(behaviour="*pytest*|*memory*) exit 3;;")
    assert (failed.returncode, again) == (1, commands)
    assert failed.stderr.count("(exit status 3)") == 2


def test_a_part_that_takes_too_long_is_cut_off_and_the_next_runs(check):
    done, commands = check("step", "trl", behaviour="*paper*) exec sleep 60;;", PART_SECONDS="3")
    assert [words[0] for words in commands] == ["perf/paper_step.py", "perf/step_vs_trl.py"]
    assert "perf/paper_step.py --json --device cuda (out of time)" in done.stderr


def test_nothing_runs_without_a_gpu_or_with_an_unknown_part(check):
    for done, commands in (check(behaviour="*find_device*) exit 1;;"), check("step", "stpe")):
        assert done.returncode != 0
        assert commands == []
