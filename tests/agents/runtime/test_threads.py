"""torch's idle threads sleep, and so leave a busy machine's cores to those with work."""

import os
import subprocess
import sys

import pytest

from reframe_agents.runtime.threads import limit_spinning

# It prints the CPU time that is burnt between operations, while nothing is to be done.
IDLE = """
import {}, time, torch
numbers = torch.ones(2**17)
burnt = 0
for _ in range(30):
    numbers.add_(1)
    start = time.process_time()
    time.sleep(0.02)
    burnt += time.process_time() - start
print(burnt)
"""
VARIABLES = ("GOMP_SPINCOUNT", "OMP_WAIT_POLICY", "OMP_NUM_THREADS")

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only GNU OpenMP is limited")


@pytest.mark.parametrize(
    ("own", "expected"),
    [({}, "2000"), ({"GOMP_SPINCOUNT": "7"}, "7"), ({"OMP_WAIT_POLICY": "ACTIVE"}, None)],
)
def test_a_users_own_setting_stands(monkeypatch, own, expected):
    monkeypatch.setattr(os, "environ", own)
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    limit_spinning()
    assert own.get("GOMP_SPINCOUNT") == expected


@pytest.mark.slow
def test_idle_threads_do_not_spin_whichever_is_imported_first():
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("one core has one thread")
    plain = {name: value for name, value in os.environ.items() if name not in VARIABLES}

    def burnt(imports):
        return float(
            subprocess.check_output([sys.executable, "-c", IDLE.format(imports)], env=plain)
        )

    without = burnt("torch")
    assert burnt("reframe_agents") < without / 4
    assert burnt("torch, reframe_agents") < without / 4
