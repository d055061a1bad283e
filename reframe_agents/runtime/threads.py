"""Keeping torch's threads from stalling each other on a busy machine.

After each operation, a thread of GNU OpenMP spins for some milliseconds before it sleeps. If it
shares a core with the thread that it waits for, every operation costs that long, and a small model
has thousands of short ones. A shorter spin mends this, and changes neither the number of threads
nor any result.
"""

import os
import sys
import threading

_USERS_OWN = ("GOMP_SPINCOUNT", "OMP_WAIT_POLICY")
# Tens of microseconds, which bridges the gap between two operations. The default is 300,000.
_SPINS = 2000
_ELEMENTS_FOR_A_TEAM = 2**17  # torch gives a smaller operation to one thread


def limit_spinning() -> None:
    """Have torch's idle threads sleep soon, unless the user has said how they are to wait."""
    if sys.platform != "linux" or any(name in os.environ for name in _USERS_OWN):
        return
    if "torch" in sys.modules:  # OpenMP read the environment as it was loaded
        _outnumber_the_cores()
    else:
        os.environ["GOMP_SPINCOUNT"] = str(_SPINS)


def _outnumber_the_cores() -> None:
    """Leave teams of threads asleep: OpenMP hardly spins once it has more threads than cores."""
    import torch

    cores = len(os.sched_getaffinity(0))
    threads = torch.get_num_threads()
    if threads == 1 or 2 * threads < cores:  # the user has left room for other work
        return

    def keep_a_team() -> None:
        torch.ones(_ELEMENTS_FOR_A_TEAM, device="cpu")
        threading.Event().wait()  # a team lasts as long as the thread that started it

    for _ in range(cores // (threads - 1)):
        threading.Thread(target=keep_a_team, name="reframe-asleep", daemon=True).start()
