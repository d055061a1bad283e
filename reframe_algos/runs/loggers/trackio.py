"""trackio. The run stays in its database on this machine, unless a variable names a server."""

from collections.abc import Mapping

from reframe_algos.runs.loggers.base import RunInfo
from reframe_env.plugins import require_extra


class Trackio:
    def __init__(self) -> None:
        require_extra("trackio", "The logger trackio", "trackio")

    def start(self, run: RunInfo) -> None:
        import trackio

        self._run = trackio.init(
            project=run.project,
            name=run.id,
            config=dict(run.recipe),
            resume="allow",
            private=True,  # of a Space that it creates, which would otherwise be public
            embed=False,  # in Colab, that would give the dashboard a public address
            capture_console=False,  # which may hold a key
        )

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        self._run.log(dict(metrics), step=step)

    def close(self) -> None:
        self._run.finish()
