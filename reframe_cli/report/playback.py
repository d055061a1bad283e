"""A stored record played through the rules again. No tool is run, and nothing is imported."""

import sys
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from reframe_agents.evaluation.predictions import Prediction
from reframe_agents.evaluation.scores import BLANK
from reframe_agents.records.replay import play_log
from reframe_agents.records.schema import Record, Reward
from reframe_cli.report.causes import cause_of
from reframe_cli.report.evaluations import Evaluation
from reframe_cli.report.values import label
from reframe_env import Dialect, Episode, InputError, Settings
from reframe_env.dialects.registry import load_dialect
from reframe_env.files.privacy import without_home
from reframe_env.rules.rewards import RIGHT_FROM
from reframe_env.rules.settings import SHIPPED_DIALECTS
from reframe_env.rules.tools import preview
from reframe_env.turns import Played

MAX_COLUMNS = 40
_load_dialect = lru_cache(maxsize=16)(load_dialect)


@dataclass(frozen=True, slots=True)
class Playback:
    """One episode.

    Attributes:
        played: Its turns, or none if they are in a user's dialect that has not been imported.
        grade: As the run's scores count it. A judge may have overruled the reward's.
        cells: The row's value in each column that scores can be split by.
    """

    record: Record
    reward: Reward
    start: Episode
    played: list[Played]
    grade: float
    cells: dict[str, str]

    @property
    def cause(self) -> str | None:
        """Why its answer is wrong, if it is."""
        if not self.record.sample.answers or self.grade >= RIGHT_FROM:
            return None
        return cause_of(self.played[-1].after) if self.played else "unread"


def play_back(record: Record, part: str, evaluation: Evaluation | None) -> Playback:
    """Play a record from the log that is named `part`."""
    if record.reward is None:
        raise InputError("It has no reward.")
    settings, dialect = _rules(record)
    start = Episode(record.spec(record.sample), settings)
    played = play_log(start, record, dialect, preview) if dialect else []
    grade = evaluation.grade_of(part, record) if evaluation else None
    if grade is None:
        grade = record.reward.answer
    cells = cells_of(Prediction(part, 0).about(record.sample), evaluation)
    return Playback(record, record.reward, start, played, grade, cells)


def cells_of(row: Prediction, evaluation: Evaluation | None) -> dict[str, str]:
    """Return the columns that `eval --by` knows, as text. The row's own come first."""
    cells: dict[str, Any] = row.columns | row.cells()
    if evaluation:
        cells = evaluation.benchmark_cells(row.part, row.id) | cells
    del cells["id"]
    shown = {}
    for column, cell in list(cells.items())[:MAX_COLUMNS]:
        # NaN, which is how pandas writes a blank, is the one value that differs from itself.
        is_blank = cell in (None, "") or cell != cell
        shown[label(column)] = BLANK if is_blank else label(cell)
    return without_home(shown)


def _rules(record: Record) -> tuple[Settings, Dialect | None]:
    """A stored name causes no import: a user's dialect is used only if it is loaded already."""
    name = record.settings.get("dialect", SHIPPED_DIALECTS[0])
    module, _, attribute = name.partition(":")
    if name in SHIPPED_DIALECTS or attribute in getattr(sys.modules.get(module), "__dict__", ()):
        settings = record.played_under({"dialect": name})
        return settings, _load_dialect(settings)
    return record.played_under({"dialect": SHIPPED_DIALECTS[0]}), None
