"""A run's final model, which stays in place while the run goes on to more steps."""

from contextlib import AbstractContextManager
from pathlib import Path

from pydantic import BaseModel, NonNegativeInt

from reframe_algos.runs.durable import read_note, set_aside, whole_or_absent, write_note
from reframe_algos.team import Team

VERSION = 1


class _Reopened(BaseModel):
    version: int = VERSION
    model_step: NonNegativeInt


class FinalModel:
    """`model` in a run's folder. While `reopened.json` lies beside it, it is an earlier step's."""

    def __init__(self, run: Path) -> None:
        self.path = run / "model"
        self._note = run / "reopened.json"

    @property
    def is_current(self) -> bool:
        return self.path.exists() and not self._note.exists()

    @property
    def reopened_at(self) -> int | None:
        """The step at which the run had finished, if it is now going on."""
        if not self._note.exists():
            return None
        return read_note(self._note, _Reopened, VERSION).model_step

    def reopen(self, step: int) -> None:
        """Mark the run as unfinished, and its model as that of `step`."""
        write_note(self._note, _Reopened(model_step=step))

    def replacing(self, team: Team) -> AbstractContextManager[Path]:
        """Return a scratch folder. Once that is whole, an earlier model becomes `model-step-N`."""
        return whole_or_absent(self.path, team, make_way=self._make_way)

    def _make_way(self) -> None:
        step = self.reopened_at
        if step is not None and self.path.exists():
            set_aside(self.path, f"model-step-{step:07d}")
        self._note.unlink(missing_ok=True)
