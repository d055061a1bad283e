"""Keeping a run's results as it goes: metrics, episodes, checkpoints, the best and the last model.

Every rank calls each method, in the same order. Only weights are written by more than the leader.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass

import torch

from reframe_agents.models.chat import Chat
from reframe_agents.models.model import Model
from reframe_agents.runtime.progress import stderr
from reframe_algos.algorithms.base import Target
from reframe_algos.recipes.schema import Evaluation
from reframe_algos.runs.best import Best, best_of
from reframe_algos.runs.checkpoint import Progress, save_checkpoint, save_model
from reframe_algos.runs.folder import RunFolder
from reframe_algos.runs.inputs import Inputs
from reframe_algos.runs.loggers.registry import Loggers
from reframe_algos.team import Team
from reframe_algos.training.batches import Batch
from reframe_algos.training.metrics import Metrics, progress_note
from reframe_algos.training.rows import ScoredRows
from reframe_algos.training.sharing import Gathered
from reframe_env import InputError, Reply

_GOES_ON = "The same command goes on from there."


@dataclass(frozen=True)
class State:
    """A run between two steps. `save_checkpoint` describes the parts."""

    progress: Progress
    model: Model
    optimizer: torch.optim.Optimizer
    replies: Mapping[int, Reply]


class Recorder:
    """Writes a run's folder, and tells its loggers.

    Args:
        saved: The step that the run starts at, which needs no checkpoint.
    """

    def __init__(
        self, folder: RunFolder, team: Team, saved: int, scored_rows: ScoredRows | None
    ) -> None:
        self.folder = folder
        self.recipe = folder.recipe
        self.team = team
        self._saved = saved
        self._latest: Metrics = {}
        self._loggers = team.together(lambda: Loggers(self.recipe.loggers if team.leads else ()))
        self._keeps_best = (self.recipe.eval or Evaluation()).keep_best
        self._held_out = ""
        if scored_rows and scored_rows.held_out:
            self._held_out = team.lead(scored_rows.fingerprint)
            if self._keeps_best:
                team.lead(folder.best.read)  # which refuses a user's own folder of that name

    @contextmanager
    def open(self, done: int, inputs: Inputs) -> Iterator[None]:
        with closing(self._loggers):
            self.team.lead(lambda: self._loggers.start(self.folder.start(done, inputs)))
            yield

    def log(self, state: State, metrics: Mapping[str, float]) -> str:
        """Record a step's metrics, and return the latest figures as a note for the progress bar."""
        step = state.progress.step
        # JSON cannot write the others.
        finite = {name: value for name, value in metrics.items() if math.isfinite(value)}
        self.team.lead(lambda: self.folder.log(step, finite))
        self._loggers.log(step, finite)
        if "eval/accuracy" in finite:
            self._note_score(state, finite["eval/accuracy"])
        self._latest |= metrics
        return progress_note(self._latest)

    def note_rows(self, batch: Batch) -> None:
        parts = self.team.gather((batch.fingerprints, len(batch.skipped)))
        rows = {index: row for fingerprints, _ in parts for index, row in fingerprints.items()}
        skipped = sum(count for _, count in parts)
        self.team.lead(lambda: self.folder.inputs.note_batch(rows, skipped))

    def store_batch(
        self, step: int, batch: Gathered, targets: Sequence[Target], chat: Chat
    ) -> None:
        self.team.lead(lambda: self.folder.log_batch(step, batch.trajectories, targets, chat))

    def save(self, state: State) -> None:
        """Write a checkpoint, unless no step has been taken since the last one."""
        if self._saved == state.progress.step:
            return
        self._saved = state.progress.step  # first, so that a save that fails is not tried again
        self.team.lead(self.folder.flush)
        save_checkpoint(
            self.folder.checkpoints,
            state.progress,
            state.model,
            state.optimizer,
            self.recipe.keep_checkpoints,
            self.team,
            replies=state.replies,
        )

    def save_stopped(self, state: State) -> None:
        self.save(state)
        self._say(f"Stopped after step {state.progress.step} of {state.progress.steps}. {_GOES_ON}")

    def save_after_error(self, state: State) -> None:
        """Keep the steps taken so far. The error that ended the run stays the one to be raised."""
        step = state.progress.step
        if self._saved == step or not self.team.all_arrive():  # saving needs every rank
            return
        try:
            self.save(state)
        except Exception as error:
            self._say(f"Step {step} could not be saved: {error}")
        else:
            self._say(f"Step {step} is saved. {_GOES_ON}")

    def save_finished(self, state: State) -> None:
        """Write the final model, and a checkpoint from which the run can go on to more steps."""
        progress = state.progress
        try:
            self.save(state)
        except InputError as error:  # there may still be room for the model, which is far smaller
            self._say(f"Warning: the optimiser's last state is not kept. {error}")
        with self.folder.final.replacing(self.team) as scratch:
            save_model(scratch, state.model, self.team)

        if progress.step < (progress.steps or 0):
            self._say(
                f"Stopped early, after step {progress.step} of {progress.steps}: held-out "
                f"accuracy has not risen in {self.recipe.patience} scores."
            )
        best = (
            self.team.lead(self.folder.best.read) if self._keeps_best and self._held_out else None
        )
        if best:
            self._say(
                f"The best held-out accuracy was {best.accuracy:.1f}%, at step {best.step}. "
                f"That model is in {self.folder.best.path}."
            )

    def _note_score(self, state: State, accuracy: float) -> None:
        score = Best(step=state.progress.step, accuracy=accuracy, rows=self._held_out)
        state.progress.best = best_of(state.progress.best, score)
        if self._keeps_best:
            self.folder.best.offer(
                score, lambda scratch: save_model(scratch, state.model, self.team), self.team
            )

    def _say(self, text: str) -> None:
        if self.team.leads:
            stderr.print(text)
