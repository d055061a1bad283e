"""Weights & Biases. The run stays in `wandb/` in its folder, unless WANDB_MODE says otherwise."""

import os
from collections.abc import Mapping

from reframe_algos.runs.loggers.base import RunInfo
from reframe_env.plugins import require_extra

_FINISH_S = 120  # or an outage would keep a finished run from ending


class WeightsAndBiases:
    def __init__(self) -> None:
        require_extra("wandb", "The logger wandb", "wandb")

    def start(self, run: RunInfo) -> None:
        # Its reports of errors and usage are on by default, and it reads this as it is imported.
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        # It would record the command line, the output and the code, any of which may hold a key.
        settings = wandb.Settings(
            mode=os.environ.get("WANDB_MODE") or "offline",
            x_disable_meta=True,
            console="off",
            disable_git=True,
            disable_code=True,
            save_code=False,
            finish_timeout=_FINISH_S,
        )
        self._run = wandb.init(
            project=run.project,
            id=run.id,
            name=run.id,
            dir=run.folder,
            config=dict(run.recipe),
            resume="allow",
            reinit="create_new",  # beside any run of the caller's own
            settings=settings,
        )

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        self._run.log(dict(metrics), step=step, commit=True)

    def close(self) -> None:
        self._run.finish()
