"""The model with the best held-out accuracy, and how long ago that was reached."""

from collections.abc import Callable
from pathlib import Path

from pydantic import BaseModel, NonNegativeInt

from reframe_algos.runs.durable import read_note, remove, set_aside, whole_or_absent, write_note
from reframe_algos.team import Team
from reframe_env import InputError

VERSION = 1
_NOTE = "best.json"


class Best(BaseModel, frozen=True):
    """The best of a run's held-out scores.

    Attributes:
        rows: The fingerprint of the held-out rows. Scores on other rows cannot be compared.
        misses: How many scores since then have been no better.
    """

    version: int = VERSION
    step: NonNegativeInt
    accuracy: float
    rows: str
    misses: NonNegativeInt = 0

    def beats(self, other: "Best | None") -> bool:
        return other is None or other.rows != self.rows or self.accuracy > other.accuracy


def best_of(earlier: Best | None, latest: Best) -> Best:
    if earlier is None or latest.beats(earlier):
        return latest
    return earlier.model_copy(update={"misses": earlier.misses + 1})


class BestModel:
    """`best` in a run's folder: a model with its own score, so that it is right after any kill."""

    def __init__(self, run: Path) -> None:
        self.path = run / "best"
        self._replaced = run / ".best.replaced"

    def read(self) -> Best | None:
        if not self.path.exists():
            return None
        if not (self.path / _NOTE).exists():
            raise InputError(
                f"A run would overwrite your own {self.path}. Move it, or set eval.keep_best=false."
            )
        return read_note(self.path / _NOTE, Best, VERSION)

    def start(self, *, afresh: bool) -> None:
        """Mend a replacement that was cut short. A run from its first step forgets its best."""
        if self._replaced.exists() and not self.path.exists():
            self._replaced.rename(self.path)
        self._remove_replaced()
        if afresh and (self.path / _NOTE).exists():
            remove(self.path)

    def offer(self, score: Best, save_model: Callable[[Path], None], team: Team) -> None:
        """Save the model if it beats the one that is kept, which may be of a step since lost."""
        kept = team.lead(self.read)
        if not score.beats(kept):
            return

        def make_way() -> None:
            if kept and kept.rows == score.rows:
                self.path.rename(self._replaced)
            elif kept:  # it is still the best on its own rows
                set_aside(self.path, f"best-step-{kept.step:07d}")

        with whole_or_absent(self.path, team, make_way=make_way) as scratch:
            save_model(scratch)
            team.lead(lambda: write_note(scratch / _NOTE, score, exclude={"misses"}))
        team.lead(self._remove_replaced)

    def _remove_replaced(self) -> None:
        if self._replaced.exists():
            remove(self._replaced)
