"""What a run warns of, and what it stops for."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from reframe_agents import Trajectory
from reframe_agents.runtime.progress import stderr
from reframe_algos.runs.checkpoint import Progress
from reframe_env import InputError

_BAD_STEPS_IN_A_ROW = 3
# A share is taken of at least so many, or one bad row in the first batch would stop a run.
_FEWEST_ROWS = 200
_NAMED = 10


def require_same_count(checkpoint: Path, progress: Progress, rows: int) -> None:
    """Refuse another number of rows. The order would change, and an epoch would miss some."""
    if progress.rows not in (None, rows):
        raise InputError(
            f"{checkpoint} was trained on {progress.rows} rows, and the data now has {rows}. "
            f"Restore the data, or go on as a new run: model={checkpoint / 'model'} out=OTHER."
        )


def check_skipped_rows(
    progress: Progress, usable: int, skipped: Sequence[str], max_share: float, *, say: bool
) -> None:
    """Report a batch's skipped rows, and stop once they are too many to be bad luck."""
    seen = progress.rows_seen + usable + len(skipped)
    lost = progress.rows_skipped + len(skipped)
    if skipped and lost > max_share * max(seen, min(progress.rows or 0, _FEWEST_ROWS)):
        raise InputError(
            f"{skipped[0]} So far {lost} of {seen} rows could not be used: "
            f"mend them, or raise max_skipped_share from {max_share}."
        )
    if say:
        for reason in skipped:
            stderr.print(f"Skipped a row. {reason}")


def check_bad_step(progress: Progress, steps: int, questions: Sequence[str], *, say: bool) -> None:
    """Report a step that is not finite, and stop if several in a row have not been."""
    more = f" and {len(questions) - _NAMED} more" if len(questions) > _NAMED else ""
    rows = ", ".join(map(repr, questions[:_NAMED])) + more
    message = (
        f"The loss or the gradient of step {progress.step + 1} is not finite, "
        f"so it was not applied. Rows: {rows}."
    )
    if progress.bad_steps >= min(_BAD_STEPS_IN_A_ROW, steps):
        raise InputError(
            f"{message} That makes {progress.bad_steps} in a row. "
            "Look at those rows and at the algorithm's loss, or "
            "start a new run from the last checkpoint's model with a lower optimizer.lr."
        )
    if say:
        stderr.print(f"Warning: {message}")


def require_fresh(
    trajectories: Iterable[Trajectory], step: int, engine: str, *, stale: bool = False
) -> None:
    """Refuse episodes that older weights played. A `stale` batch may be one step behind."""
    allowed = {None, step, step - 1} if stale else {None, step}
    for trajectory in trajectories:
        older = {turn.reply.weights_version for turn in trajectory.turns} - allowed
        if older:
            raise InputError(
                f"Question {trajectory.episode.sample.id!r} was played by the weights of "
                f"step {older.pop()}, but "
                f"the model is at step {step}, so the {engine} engine has missed an update. "
                "Run the recipe again to resume from its last checkpoint."
            )
