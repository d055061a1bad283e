"""Does an answer depend on what the calls returned? Ask again, with other pixels."""

from dataclasses import dataclass, replace

from reframe_agents import Context, Rollouts, Trajectory
from reframe_agents.evaluation.dependence import (
    CONDITIONS,
    forced_contexts,
    stand_ins,
    study_rollouts,
    swap,
)
from reframe_env import InputError, Message, View
from reframe_env.rules.episode import step
from reframe_env.rules.rewards import Outcome, reward_of


@dataclass(frozen=True)
class Swap:
    """The model's last turn in one of the dependence study's conditions, shown `views`."""

    condition: str
    views: tuple[View, ...]
    text: str
    outcome: Outcome


def swap_pictures(rollouts: Rollouts, trajectory: Trajectory, seed: int) -> list[Swap]:
    """Swap the pictures of the model's own calls, or of the study's if they returned none."""
    if trajectory.episode.returned:
        contexts = _own_contexts(rollouts, trajectory)
    else:
        rollouts = study_rollouts(rollouts)
        contexts = forced_contexts(rollouts, trajectory.episode.sample)
    if not contexts or min(context.max_tokens for context in contexts.values()) < 1:
        raise InputError(
            "There is nothing to swap: the model answered from no close-up, and none can be "
            "fetched for it."
        )
    swaps = []
    replies = rollouts.act(list(contexts.values()), [seed] * len(contexts))
    for (condition, context), reply in zip(contexts.items(), replies, strict=True):
        move = replace(rollouts.dialect.read(reply, context.episode), text=reply.text, call=None)
        shown = [view for message in context.messages for view in message.views]
        views = shown[len(context.episode.originals) :]
        ended = step(context.episode, move)
        [grade] = rollouts.grader([ended])
        swaps.append(Swap(condition, tuple(views), reply.text, reward_of(ended, grade)))
    return swaps


def _own_contexts(rollouts: Rollouts, trajectory: Trajectory) -> dict[str, Context]:
    episode = replace(trajectory.episode, final=None)
    said = [Message("assistant", (turn.text,), turn.ids or None) for turn in trajectory.turns[:-1]]
    messages = rollouts.dialect.conversation(episode, said)
    start = len(rollouts.dialect.conversation(episode, ()))
    others: dict[str, dict[View, View]] = {condition: {} for condition in CONDITIONS}
    for attempt in episode.attempts:
        for condition, views in stand_ins(episode.sample, attempt.pictures).items():
            others[condition] |= views
    contexts = {}
    for condition, views in others.items():
        swapped = [swap(message, views) for message in messages[start:]]
        contexts[condition] = rollouts.context(episode, (*messages[:start], *swapped))
    return contexts
