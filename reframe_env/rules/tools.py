"""What a tool is, and what a call to one would give. Nothing here knows a tool by name."""

import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, cast

import numpy as np
from numpy.typing import NDArray

from reframe_env.rules import toolbox
from reframe_env.rules.attempt import Attempt, Call, Picture, Refusal, ToolAction
from reframe_env.rules.settings import Settings
from reframe_env.rules.state import Episode
from reframe_env.rules.view import View

Arguments = Mapping[str, Any]
Render = Callable[[Sequence[View]], list[NDArray[np.uint8]]]
Route = Literal["image", "video"]


@dataclass(frozen=True, slots=True)
class ToolResult:
    """What a tool returns: pictures, and the text that follows them."""

    pictures: tuple[Picture, ...] = ()
    text: str = ""


@dataclass(frozen=True, slots=True)
class Line:
    """A line of a result: an entry of the prompt file, and the values of its fields."""

    key: str
    fields: Mapping[str, object]


class Tool(toolbox.Offer, ABC):
    """A tool. `@reframe_env.tool` makes one from a function.

    Attributes:
        pure: `check` gives the whole result, so `run` is never called and no result is stored.
        has_overlap: Calls are measured against the row's evidence. If not, they earn no shaping,
            are never gated, cause no dropout, and are fined only when they fail.
        wording: For each parameter, the entry of the prompt file that describes it. A tool that
            has these is also described by the entries NAME_tool and NAME_rules.
    """

    pure = False
    has_overlap = False
    wording: Mapping[str, str] = {}

    @abstractmethod
    def check(self, episode: Episode, arguments: Arguments) -> tuple[Picture, ...]:
        """Raise a `Refusal` for a bad call. A pure tool also returns its pictures.

        This reads no file and changes nothing, so the gate, masks and pages call it freely.
        """

    def run(self, episode: Episode, arguments: Arguments, render: Render) -> ToolResult:
        """Carry out a call that `check` has passed, once. It may read pixels, or refuse."""
        return ToolResult(self.check(episode, arguments))

    @abstractmethod
    def example(self, rng: random.Random, episode: Episode | None = None) -> ToolAction:
        """Return a random call that fits the schema, and if possible the episode. It may fail."""

    def heading(self, episode: Episode, attempt: Attempt) -> Line | None:
        """Return the line that opens a successful call's result."""
        return None

    def label(self, episode: Episode, attempt: Attempt, picture: Picture) -> Line | None:
        """Return the line before one of its pictures."""
        return Line("picture_result", {"id": picture.id})

    def has_evidence(self, episode: Episode) -> bool:
        """Return whether the row says where this tool should look."""
        return False

    def canonical(self, episode: Episode) -> tuple[Call, ...]:
        """Return the calls that fetch the evidence, on a row that has some."""
        return ()

    def overlap(self, episode: Episode, arguments: Arguments) -> float | None:
        """Return how well a checked call matches the evidence, from 0 to 1."""
        return None

    def gate_iou(self, settings: Settings) -> float:
        """Return the least overlap at which the gate keeps a call."""
        return settings.tool_gate_iou

    def review(
        self, episode: Episode, attempt: Attempt, canonical: Call
    ) -> tuple[bool, float | None]:
        """Return whether the gate keeps a call in place of the `canonical` one, and its overlap."""
        overlap = attempt.overlap
        return overlap is not None and overlap >= self.gate_iou(episode.settings), overlap


class EvidenceTool(Tool):
    """A tool that a row's evidence can name. It sets that row's reward constants.

    Its calls are scored together, not one at a time. Any other tool with an overlap stands in
    for the first tool that the row expects.

    Attributes:
        route: The teacher that scores the turns from a call of this tool on.
    """

    pure = True
    has_overlap = True
    route: Route

    @abstractmethod
    def bonus(self, settings: Settings) -> float:
        """Return what a valid call earns on a beneficial row."""

    @abstractmethod
    def fine(self, settings: Settings) -> float:
        """Return what a mistake costs."""

    @abstractmethod
    def score(self, episode: Episode, attempts: Sequence[Attempt], valid: Sequence[int]) -> float:
        """Return the overlap that is paid for, given the places of the `valid` attempts."""

    def is_expected(self, episode: Episode, attempt: Attempt) -> bool:
        """Return whether a successful call is of a kind that the row asks for."""
        return self.has_evidence(episode)

    def is_implied(self, episode: Episode) -> bool:
        """Return whether the row expects this tool although its evidence names another."""
        return False


def known(settings: Settings) -> dict[str, Tool]:
    """Return every tool that these settings can offer, by name."""
    return cast(dict[str, Tool], toolbox.known(settings.tools))


def offered(episode: Episode) -> list[Tool]:
    tools = known(episode.settings)
    return [tools[name] for name in episode.tools]


def evidence_tool(name: str | None) -> EvidenceTool | None:
    tool = toolbox.SHIPPED.get(name or "")
    return tool if isinstance(tool, EvidenceTool) else None


def stand_ins(episode: Episode) -> list[Tool]:
    """Return the offered tools that can fetch the row's evidence in place of the one it names."""
    return [
        tool
        for tool in offered(episode)
        if not isinstance(tool, EvidenceTool) and tool.has_evidence(episode)
    ]


def expected_tools(episode: Episode) -> list[EvidenceTool]:
    """Return the tools of the row's plan, or else the one that it names and any that it implies."""
    evidence = episode.sample.evidence
    names = [call.name for call in evidence.plan or () if evidence_tool(call.name)]
    if not names:
        implied = [
            tool.name
            for tool in map(evidence_tool, episode.tools)
            if tool and tool.is_implied(episode)
        ]
        names = [evidence.tool or "", *implied]
    return [tool for tool in map(evidence_tool, dict.fromkeys(names)) if tool]


def preview(episode: Episode, call: Call) -> Attempt:
    """Return all that can be known of a call without running it. Any arguments at all are safe."""
    tool = known(episode.settings).get(call.name)
    if tool is None or call.name not in episode.tools:
        advice = f"Use {' or '.join(episode.tools)}."
        if tool is None:
            reason = f"There is no tool called {call.name[:60]!r}. {advice}"
            return Attempt(call, error="unknown_tool", reason=reason)
        reason = f"The {call.name} tool is not offered here. {advice}"
        # A record cannot load a user's tool to find this out again, so it stores the error.
        return Attempt(call, error="tool_disabled", reason=reason, pure=tool.pure)

    shaped = _is_shaped(episode, tool)
    try:
        pictures = tool.check(episode, call.arguments)
        overlap = tool.overlap(episode, call.arguments) if tool.has_evidence(episode) else None
    except Refusal as refusal:
        return Attempt(
            call, error=refusal.code, reason=refusal.reason, shaped=shaped, pure=tool.pure
        )
    return Attempt(call, pictures, shaped=shaped, overlap=overlap, pure=tool.pure)


def _is_shaped(episode: Episode, tool: Tool) -> bool:
    if not tool.has_overlap:
        return False
    if episode.settings.tools is None or not episode.sample.evidence.graded:
        return True
    # The paper fines a sound call of the other tool. Someone who lists several tools wants them
    # combined, so one that this row has no evidence for is left alone.
    return tool.has_evidence(episode)
