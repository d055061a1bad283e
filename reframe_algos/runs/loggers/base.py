"""What a logger is."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, runtime_checkable


@dataclass(frozen=True)
class RunInfo:
    """What a logger is told of a run.

    Attributes:
        id: The same each time that the run is resumed, and no other run's.
        project: The recipe's `project`.
        folder: The run's folder.
        recipe: Its keys, as JSON values, without any secret.
        first_step: The next step to be logged. Any from this one on that were logged before were
            lost to a kill, and come again.
    """

    id: str
    project: str
    folder: Path
    recipe: Mapping[str, Any]
    first_step: int


@runtime_checkable
class Logger(Protocol):
    """Receives a run's metrics, on the first worker. An error here never stops the run."""

    def start(self, run: RunInfo) -> None:
        """Begin a run, or go on with the one of that id."""

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        """Record a step's metrics, which are all finite."""

    def close(self) -> None:
        """Write out what is left. The run has finished, stopped or failed."""
