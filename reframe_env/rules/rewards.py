"""The four reward terms of a finished episode."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass

from reframe_env.rules.actions import Move
from reframe_env.rules.answers import extract_answer, format_faults
from reframe_env.rules.attempt import Attempt
from reframe_env.rules.state import Episode
from reframe_env.rules.toolbox import own_tool
from reframe_env.rules.tools import evidence_tool, expected_tools

RIGHT_FROM = 0.5  # where a yes or a no is needed, this grade or more is right


@dataclass(frozen=True, slots=True)
class Outcome:
    """An episode's reward, term by term, and what it was worked out from.

    Attributes:
        answer: The grade, from 0 to 1.
        prediction: The extracted answer.
        faults: Why the final turn is invalid, if it is.
        valid_calls: Successful, new calls of an expected tool on a graded row, at any overlap.
        iou: The overlap with the evidence that the observation term pays for.
    """

    answer: float
    call: float
    observation: float
    penalty: float
    prediction: str
    faults: tuple[str, ...]
    valid_calls: int
    iou: float

    @property
    def right(self) -> bool:
        return self.answer >= RIGHT_FROM

    @property
    def total(self) -> float:
        return self.answer + self.call + self.observation + self.penalty

    def terms(self) -> dict[str, float]:
        return {
            name: getattr(self, name)
            for name in ("answer", "call", "observation", "penalty", "total")
        }


def prediction_of(episode: Episode) -> str:
    """Return the answer in an episode's last turn, or nothing if it gave none."""
    final = episode.final
    if final is None:
        return ""
    return extract_answer(final.text) if final.answer is None else final.answer


def reward_of(episode: Episode, grade: float) -> Outcome:
    """Score an episode whose answer has this grade. One that has not ended counts as cut off."""
    settings = episode.settings
    evidence = episode.sample.evidence
    final = episode.final or Move("", finish="length")
    faults = format_faults(final.text, final.finish) if final.faults is None else final.faults
    # A row that names no tool has the constants of the images' tool.
    priced = evidence_tool(evidence.tool) or evidence_tool(own_tool("image"))
    assert priced is not None

    # Shaping does not see the other attempts, so turning a picture first costs nothing.
    shaped = [attempt for attempt in episode.attempts if attempt.shaped]
    valid = _valid_places(episode, shaped)
    mistakes = sum(attempt.error is not None for attempt in episode.attempts)
    if evidence.graded:
        mistakes += sum(attempt.error is None for attempt in shaped) - len(valid)

    call = 0.0
    if evidence.applicability == "beneficial" and valid:
        call = priced.bonus(settings)
    elif evidence.applicability in ("non_beneficial", "conflicting"):
        call -= settings.needless_call_charge * len(shaped)
    iou = _overlap(episode, shaped, valid)
    return Outcome(
        answer=grade,
        call=call * decay(episode.spec.progress, settings.call_decay),
        observation=settings.observation_weight * iou,
        penalty=0.0 - priced.fine(settings) * (mistakes + bool(faults)),
        prediction=prediction_of(episode),
        faults=faults,
        valid_calls=len(valid),
        iou=iou,
    )


def decay(progress: float, rate: float) -> float:
    """Fall exponentially from 1 at the start of training to 0 at its end."""
    return 1 - math.expm1(-rate * min(1.0, max(0.0, progress))) / math.expm1(-rate)


def _valid_places(episode: Episode, attempts: Sequence[Attempt]) -> list[int]:
    """Return the places, from 0, of the successful attempts that are new and expected."""
    if not episode.sample.evidence.graded:
        return []
    valid = []
    seen = set()
    for place, attempt in enumerate(attempts):
        if attempt.error is not None:
            continue
        # Compared as JSON, in which 10 is not 10.0.
        spelling = json.dumps([attempt.call.name, attempt.call.arguments], sort_keys=True)
        tool = evidence_tool(attempt.call.name)
        expected = tool.is_expected(episode, attempt) if tool else attempt.overlap is not None
        if expected and spelling not in seen:
            valid.append(place)
        seen.add(spelling)
    return valid


def _overlap(episode: Episode, attempts: Sequence[Attempt], valid: Sequence[int]) -> float:
    """Return the mean score of the expected tools. The last call that stands in may better it."""
    scores = [tool.score(episode, attempts, valid) for tool in expected_tools(episode)] or [0.0]
    for place in reversed(valid):
        overlap = attempts[place].overlap
        if overlap is not None:
            weight = episode.settings.later_call_weight if place else 1.0
            scores[0] = max(scores[0], weight * overlap)
            break
    return sum(scores) / len(scores)
