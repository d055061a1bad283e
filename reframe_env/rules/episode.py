"""The episode's one transition."""

from reframe_env.errors import InputError
from reframe_env.rules.actions import Move
from reframe_env.rules.state import Episode
from reframe_env.rules.tools import execute


def step(episode: Episode, move: Move) -> Episode:
    """Return the episode after a turn: a call runs if an attempt is left, and any other turn is the last."""
    if episode.done:
        raise InputError(
            f"The episode on {episode.sample.id!r} has ended. Reset before the next step."
        )
    if move.call is None or episode.calls_left == 0:
        return Episode(episode.spec, episode.settings, episode.attempts, final=move)
    return Episode(
        episode.spec,
        episode.settings,
        (*episode.attempts, move.attempt or execute(episode, move.call)),
    )
