"""One turn: read it, repair it, run its call, step. Everything that plays an episode uses this."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from reframe_env.dialects.base import Dialect, Repair
from reframe_env.rules.actions import Action, Move
from reframe_env.rules.attempt import Attempt, Call
from reframe_env.rules.episode import step
from reframe_env.rules.state import Episode

Intervention = Callable[[Episode, Move], Call | None]
"""May give a call to run in place of a turn's own."""

Runner = Callable[[Episode, Call], Attempt]
"""Gives the result of a call: by running the tool, or from a stored trajectory."""


@dataclass(frozen=True, slots=True)
class Played:
    """A turn as it was `proposed`, its `repair` if it had one, and the episode on either side."""

    before: Episode
    proposed: Move
    repair: Repair | None
    after: Episode

    @property
    def move(self) -> Move:
        """The move that was made."""
        return self.repair.move if self.repair else self.proposed


def play_turn(
    episode: Episode,
    action: Action,
    dialect: Dialect,
    run: Runner,
    intervene: Intervention | None = None,
) -> Played:
    proposed = dialect.read(action, episode)
    can_call = episode.calls_left > 0 and not episode.done
    replacement = intervene(episode, proposed) if intervene and can_call else None
    repair = dialect.repair(proposed.text, replacement, episode) if replacement else None
    move = repair.move if repair else proposed
    # A dialect with tools of its own has already worked out the result.
    if can_call and move.call and move.attempt is None:
        move = replace(move, attempt=run(episode, move.call))
    return Played(episode, proposed, repair, step(episode, move))
