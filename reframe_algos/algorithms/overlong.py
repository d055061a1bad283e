"""Episodes that come near a limit on their length, or run over one."""

from reframe_agents import Trajectory


def ran_over(trajectory: Trajectory) -> bool:
    """Return whether an episode ended for want of tokens, or on a call when it had none left."""
    episode = trajectory.episode
    ends_on_call = episode.final is not None and episode.final.call is not None
    return trajectory.stop_reason != "final_turn" or (ends_on_call and bool(episode.tools))


def length_penalty(trajectory: Trajectory, buffer: int) -> float:
    """Return DAPO's soft penalty, which falls from 0 to -1 over the last `buffer` tokens allowed.

    Each turn has a limit and the episode may have one too. The nearest decides.
    """
    settings = trajectory.episode.settings
    lengths = [len(turn.reply.ids or ()) for turn in trajectory.turns]
    turn_limit = settings.turn_tokens
    if trajectory.episode.sample.modality == "video":
        turn_limit = settings.video_turn_tokens or turn_limit
    spare = turn_limit - max(lengths, default=0)
    if settings.episode_tokens:
        spare = min(spare, settings.episode_tokens - sum(lengths))
    return min(max(spare, 0), buffer) / buffer - 1
