"""The episode's start, and its one transition."""

from dataclasses import replace

from reframe_env.errors import InputError
from reframe_env.rules.actions import Move
from reframe_env.rules.settings import Settings
from reframe_env.rules.state import Episode, EpisodeSpec
from reframe_env.rules.tools import preview, stand_ins


def begin(spec: EpisodeSpec, settings: Settings) -> Episode:
    """Return a new episode. A row with no label is beneficial if a tool has its own evidence."""
    episode = Episode(spec, settings)
    evidence = spec.sample.evidence
    if evidence.applicability not in ("unannotated", "unlabelled") or not stand_ins(episode):
        return episode
    sample = replace(spec.sample, evidence=replace(evidence, applicability="beneficial"))
    return Episode(replace(spec, sample=sample), settings)


def step(episode: Episode, move: Move) -> Episode:
    """Return the episode after a turn. A call counts if one is left; any other turn is the last.

    A call to a tool that is not pure must bring its result, as `move.attempt`.
    """
    if episode.done:
        raise InputError(
            f"The episode on {episode.sample.id!r} has ended. Reset before the next step."
        )
    if move.call is None or episode.calls_left == 0:
        return replace(episode, final=move)
    attempt = move.attempt or preview(episode, move.call)
    if move.attempt is None and not (attempt.pure or attempt.error):
        raise InputError(f"The {move.call.name} tool has to be run. Play it in an environment.")
    return Episode(episode.spec, episode.settings, (*episode.attempts, attempt))
