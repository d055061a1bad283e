"""OG-MOPD's rules: which calls the canonical one replaces, and which teacher scores a turn."""

from dataclasses import dataclass

from reframe_env.rules.actions import Move
from reframe_env.rules.attempt import Call
from reframe_env.rules.state import Episode
from reframe_env.rules.tools import (
    Route,
    evidence_tool,
    expected_tools,
    known,
    preview,
    stand_ins,
)


@dataclass(frozen=True, slots=True)
class Verdict:
    """What the gate makes of a turn.

    Attributes:
        replacement: The call to run in place of the turn's own.
        iou: The proposed call's overlap, if it was scored.
        needed_iou: The least overlap that would be kept.
    """

    armed: bool
    replacement: Call | None = None
    iou: float | None = None
    needed_iou: float | None = None


def canonical_calls(episode: Episode) -> tuple[Call, ...]:
    """Return the calls that fetch the evidence of a beneficial row, if any can.

    A plan comes first, then the first tool that stands in, then the tool that the row names.
    """
    evidence = episode.sample.evidence
    if evidence.applicability != "beneficial":
        return ()
    if evidence.plan is not None:
        return evidence.plan
    for tool in (*stand_ins(episode), evidence_tool(evidence.tool)):
        if tool and tool.has_evidence(episode):
            return tool.canonical(episode)
    return ()


def canonical_call(episode: Episode) -> Call | None:
    """Return the next call that fetches the evidence, if one is pending and would run."""
    pending = list(canonical_calls(episode))
    for attempt in episode.attempts:
        counts = attempt.shaped and attempt.error is None
        if pending and counts and _are_alike(episode, attempt.call, pending[0]):
            del pending[0]
    if not pending or episode.calls_left == 0 or preview(episode, pending[0]).error:
        return None
    return pending[0]


def review(episode: Episode, move: Move) -> Verdict:
    """Judge a turn before it runs. A call that is missing, would fail or misses is replaced."""
    tools = known(episode.settings)
    canonical = canonical_call(episode)
    if canonical is None or not tools[canonical.name].has_evidence(episode):
        return Verdict(armed=False)
    if move.call is None:
        return Verdict(armed=True, replacement=None if move.finish == "length" else canonical)
    attempt = preview(episode, move.call)
    if not attempt.shaped:
        return Verdict(armed=False)
    if attempt.error or not _are_alike(episode, move.call, canonical):
        return Verdict(armed=True, replacement=canonical)
    tool = tools[move.call.name]
    keep, iou = tool.review(episode, attempt, canonical)
    return Verdict(True, None if keep else canonical, iou, tool.gate_iou(episode.settings))


def routes(episode: Episode) -> list[Route]:
    """Return the teacher of each turn played: that of the tool it ran, or else the last turn's."""
    sample = episode.sample
    named = evidence_tool(sample.evidence.tool)
    route: Route = named.route if named and sample.modality == "image" else sample.modality
    played = []
    for attempt in episode.attempts:
        tool = evidence_tool(attempt.call.name)
        if tool:
            route = tool.route
        played.append(route)
    return [*played, route] if episode.done else played


def _are_alike(episode: Episode, call: Call, other: Call) -> bool:
    """Return whether two calls are to one tool, or to tools that fetch the same evidence."""
    if call.name == other.name:
        return True
    alike = {tool.name for tool in (*stand_ins(episode), *expected_tools(episode)[:1])}
    return {call.name, other.name} <= alike
