"""The four reward terms of a finished episode."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass

from reframe_env.rules.actions import Move
from reframe_env.rules.answers import extract_answer, format_faults
from reframe_env.rules.attempt import Call
from reframe_env.rules.geometry import box_iou, frame_iou
from reframe_env.rules.sample import Evidence
from reframe_env.rules.state import Episode

RIGHT_FROM = 0.5  # where a yes or a no is needed, this grade or more is right


@dataclass(frozen=True, slots=True)
class Outcome:
    """An episode's reward, term by term, and what it was worked out from.

    Attributes:
        answer: The grade, from 0 to 1.
        prediction: The extracted answer.
        faults: Why the final turn is invalid, if it is.
        valid_calls: Successful, new calls of an expected tool on a graded row, whatever their overlap.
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
    valid = _valid_attempts(episode)
    if evidence.graded:
        mistakes = len(episode.attempts) - len(valid)
    else:
        mistakes = sum(attempt.error is not None for attempt in episode.attempts)

    selects = evidence.tool == "select"
    call = 0.0
    if evidence.applicability == "beneficial" and valid:
        call = settings.select_bonus if selects else settings.crop_bonus
    elif evidence.applicability in ("non_beneficial", "conflicting"):
        call -= settings.needless_call_charge * len(episode.attempts)
    scores = [
        (_crop_score if tool == "crop" else _select_score)(episode, valid)
        for tool in evidence.expected_tools
    ]
    iou = sum(scores) / len(scores) if scores else 0.0
    return Outcome(
        answer=grade,
        call=call * decay(episode.spec.progress, settings.call_decay),
        observation=settings.observation_weight * iou,
        penalty=0.0
        - (settings.select_fine if selects else settings.crop_fine) * (mistakes + bool(faults)),
        prediction=prediction_of(episode),
        faults=faults,
        valid_calls=len(valid),
        iou=iou,
    )


def decay(progress: float, rate: float) -> float:
    """Fall exponentially from 1 at the start of training to 0 at its end."""
    return 1 - math.expm1(-rate * min(1.0, max(0.0, progress))) / math.expm1(-rate)


def _valid_attempts(episode: Episode) -> list[int]:
    """Return the places, from 0, of the valid attempts."""
    evidence = episode.sample.evidence
    valid = []
    seen = set()
    for place, attempt in enumerate(episode.attempts):
        if attempt.error is None and evidence.graded:
            spelling = json.dumps(
                [attempt.call.name, attempt.call.arguments], sort_keys=True
            )  # 10 is not 10.0
            if spelling not in seen and _is_expected(attempt.call, evidence):
                valid.append(place)
            seen.add(spelling)
    return valid


def _is_expected(call: Call, evidence: Evidence) -> bool:
    if call.name not in evidence.expected_tools or not (
        evidence.boxes if call.name == "crop" else evidence.frames
    ):
        return False
    if call.name == "select" or len(plan := evidence.plan or ()) < 2:
        return True
    return call.arguments["target_image"] in [step.arguments.get("target_image") for step in plan]


def _crop_score(episode: Episode, valid: Sequence[int]) -> float:
    evidence = episode.sample.evidence
    settings = episode.settings
    images: Sequence[int | None] = evidence.box_images or [None] * len(evidence.boxes)
    worth = [
        [
            (settings.later_call_weight if place else 1.0)
            * box_iou(picture.root_box, box)
            * (image in (None, picture.root))
            for box, image in zip(evidence.boxes, images, strict=True)
        ]
        for place in valid
        if episode.attempts[place].call.name == "crop"
        for picture in episode.attempts[place].pictures
    ]
    if not worth:
        return 0.0
    score = _best_matching(worth) * min(1.0, len(evidence.boxes) / len(worth))
    return score / len(evidence.boxes) if settings.average_instances else score


def _best_matching(worth: Sequence[Sequence[float]]) -> float:
    """Return the greatest sum with at most one entry in each row and column. Rows, the crops, are few."""
    best = {0: 0.0}  # by the set of rows used, as a bit mask
    for column in zip(*worth, strict=True):
        for used, total in list(best.items()):
            for row, value in enumerate(column):
                if value and not used >> row & 1:
                    best[used | 1 << row] = max(best.get(used | 1 << row, 0.0), total + value)
    return max(best.values())


def _select_score(episode: Episode, valid: Sequence[int]) -> float:
    selects = [
        place for place, attempt in enumerate(episode.attempts) if attempt.call.name == "select"
    ]
    if not selects or selects[-1] not in valid:
        return 0.0
    weight = episode.settings.later_call_weight if len(episode.attempts) > 1 else 1.0
    return weight * frame_iou(episode.selection, episode.sample.evidence.frames)
