"""Where a run starts: from the recipe's model, a checkpoint, or the model it once ended with."""

from dataclasses import dataclass
from pathlib import Path

from reframe_agents.runtime.progress import stderr
from reframe_algos.runs.checkpoint import Progress, newest_whole
from reframe_algos.runs.folder import RunFolder
from reframe_algos.training.guards import require_same_count


@dataclass(frozen=True)
class Start:
    """The state that a run starts in.

    Attributes:
        weights: The folder that holds `model`, or None for the recipe's own.
        checkpoint: The one that holds the optimiser's state, if any does.
    """

    progress: Progress
    weights: Path | None = None
    checkpoint: Path | None = None


def find_start(folder: RunFolder, rows: int) -> Start:
    """Return where the run in `folder` has come to. It has so many training `rows`."""
    folder.added_steps(rows)
    checkpoint, progress = newest_whole(folder.checkpoints) or (None, Progress(step=0))
    if checkpoint:
        require_same_count(checkpoint, progress, rows)

    steps = folder.recipe.steps_for(rows)
    is_longer = steps > (progress.steps or 0)
    if progress.best and progress.is_out_of(folder.recipe.patience) and is_longer:
        progress.best = progress.best.model_copy(update={"misses": 0})
    progress.rows = rows
    progress.steps = steps

    finished_at = folder.finished_at(rows)
    if finished_at is not None and finished_at > progress.step:
        stderr.print(
            f"Going on from {folder.model}. No checkpoint of its step, {finished_at}, is kept, "
            "so the optimiser starts afresh and warms up again."
        )
        progress.step = finished_at
        progress.optimizer_since = finished_at
        return Start(progress, weights=folder.path)
    if checkpoint:
        stderr.print(f"Resuming from {checkpoint}.")
    return Start(progress, checkpoint, checkpoint)
