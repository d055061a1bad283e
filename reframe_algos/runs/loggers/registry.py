"""A run's loggers, found by name and kept from harming it."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout

from reframe_agents.runtime.failures import describe
from reframe_agents.runtime.progress import stderr
from reframe_algos.runs.loggers.base import Logger, RunInfo
from reframe_algos.runs.loggers.tensorboard import TensorBoard
from reframe_algos.runs.loggers.trackio import Trackio
from reframe_algos.runs.loggers.wandb import WeightsAndBiases
from reframe_env import InputError
from reframe_env.errors import suggest
from reframe_env.plugins import load_object

LOGGERS: Mapping[str, Callable[[], Logger]] = {
    "tensorboard": TensorBoard,
    "trackio": Trackio,
    "wandb": WeightsAndBiases,
}


def load_logger(name: str) -> Logger:
    """Return a logger that ships, or a user's `module:object`: a logger, or a class of them."""
    if name in LOGGERS:
        return LOGGERS[name]()
    if ":" not in name:
        raise InputError(
            f"There is no logger {name!r}. {suggest(name, LOGGERS)} Name your own as module:object."
        )
    found = load_object(name, "logger")
    if not isinstance(found, Logger):
        raise InputError(f"{name!r} is not a logger. Give it the methods start, log and close.")
    try:
        return found() if isinstance(found, type) else found
    except Exception as error:
        raise InputError(
            f"The logger {name!r} cannot be made without arguments ({describe(error)}). "
            "Mend it, or name an instance."
        ) from None


class Loggers:
    """Several loggers as one. Each one's first failure is reported, and none is raised."""

    def __init__(self, names: Sequence[str]) -> None:
        self._loggers = {name: load_logger(name) for name in names}
        self._started: dict[str, Logger] = {}
        self._failed: set[str] = set()

    def start(self, run: RunInfo) -> None:
        for name, logger in self._loggers.items():
            with self._guarded(name):
                logger.start(run)
                self._started[name] = logger

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        for name, logger in self._started.items():  # even one that has failed, as outages pass
            with self._guarded(name):
                logger.log(step, dict(metrics))

    def close(self) -> None:
        while self._started:
            name, logger = self._started.popitem()
            with self._guarded(name):
                logger.close()

    @contextmanager
    def _guarded(self, name: str) -> Iterator[None]:
        try:
            with redirect_stdout(sys.stderr):  # stdout is for the command's result
                yield
        except Exception as error:
            if name not in self._failed:
                stderr.print(
                    f"Warning: the logger {name} failed ({describe(error)}). "
                    "Training goes on, and metrics.jsonl has every step."
                )
            self._failed.add(name)
