"""trackio. The run stays in its database on this machine, unless a variable names a server."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from reframe_algos.runs.loggers.base import RunInfo
from reframe_env.plugins import require_extra


class Trackio:
    def __init__(self) -> None:
        require_extra("trackio", "The logger trackio", "trackio")

    def start(self, run: RunInfo) -> None:
        import trackio

        with _hub_only_if_asked():
            self._run = trackio.init(
                project=run.project,
                name=run.id,
                config=dict(run.recipe),
                resume="allow",
                private=True,  # of a Space that it creates, which would otherwise be public
                embed=False,  # in Colab, that would give the dashboard a public address
                capture_console=False,  # which may hold a key
            )
        # So may the command line. The config is stored only with the first metrics.
        self._run.config.pop("_Command", None)

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        self._run.log(dict(metrics), step=step)

    def close(self) -> None:
        self._run.finish()


@contextmanager
def _hub_only_if_asked() -> Iterator[None]:
    """Even for a local run, trackio would ask the Hugging Face Hub whose token this machine has."""
    from huggingface_hub import constants

    before = constants.HF_HUB_OFFLINE
    constants.HF_HUB_OFFLINE = before or not os.environ.get("TRACKIO_SPACE_ID")
    try:
        yield
    finally:
        constants.HF_HUB_OFFLINE = before
