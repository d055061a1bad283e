"""What is asked about a row, and which results remove it. Nothing here calls a model."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Self

from pydantic import BaseModel, Field, PositiveInt, ValidationError

from reframe_env import InputError
from reframe_env.errors import explain
from reframe_env.rules.settings import Share

Probe = Literal["text", "full", "evidence", "diagnosis", "review"]
_MAX_GUESS_CHARS = 200
STEPS = {
    "unreadable": 1,
    "duplicate": 1,
    "text_shortcut": 2,
    "too_hard": 3,
    "too_easy": 3,
    "weak_evidence": 4,
    "evidence_gap": 4,
    "wrong_answer": 5,
    "wrong_evidence": 5,
}


class Criteria(BaseModel, frozen=True, extra="forbid"):
    """What curation asks, and when it drops a row.

    A threshold is a share of the rollouts, and None turns its rule off.

    Attributes:
        rollouts: Answers sampled in each audit.
        review_rollouts: Diagnoses of a doubtful row, from each of the two models.
        rotate_options: Move the options one place for each rollout with no picture, so that a
            favourite letter is no shortcut.
        text_note: What asks for a guess where there is no picture.
        audit_expanded: Show the evidence widened, and not as the row gives it.
        review: `look` plays the episode with tools. `ask` shows the stored answer and evidence,
            and asks what is wrong, which suits a model that seldom calls a tool.
        frugal: Stop at a row's first reason. A looser threshold then pays for what was skipped.
        seed: Of the samples.
        duplicate_levels: How far two pictures may differ, of 255, when shrunk to 16 x 16.
        max_unreadable: The run stops once over this share of a source is unreadable.
        text_shortcut_at: Drop a row if at least this share is right with no picture.
        too_hard_at: Drop it if at most this share is right with the full input.
        too_easy_at: Drop it if at least this share is.
        weak_evidence_at: Drop it if at most this share is right with the evidence alone.
        evidence_gap_at: Drop it if that share is at least this far below the full input's.
        doubtful_below: Review it if either share is below this.
        confirm_at: Drop it if this share of each model's diagnoses make the same finding.
    """

    # What is asked
    rollouts: PositiveInt = 8
    review_rollouts: PositiveInt = 4
    rotate_options: bool = True
    text_note: str = "The pictures are not shown. Give your best guess."
    audit_expanded: bool = False
    review: Literal["look", "ask"] = "look"
    frugal: bool = False
    seed: int = 0

    # The pool
    duplicate_levels: int | None = Field(6, ge=0, le=255)
    max_unreadable: Share = 0.5

    # Thresholds
    text_shortcut_at: Share | None = 0.875
    too_hard_at: Share | None = 0.0
    too_easy_at: Share | None = None
    weak_evidence_at: Share | None = 0.0
    evidence_gap_at: Share | None = 0.375
    doubtful_below: Share | None = 0.75
    confirm_at: float = Field(0.75, gt=0.5, le=1)

    def replace(self, **changes: Any) -> Self:
        """Return a checked copy with other values."""
        try:
            return self.model_validate(self.model_dump() | changes)
        except ValidationError as error:
            raise InputError(f"Curation: {explain(error, known=type(self).model_fields)}") from None


@dataclass(frozen=True, slots=True)
class Finding:
    """What one rollout holds against a row, and for a wrong answer the one that it gave."""

    fault: Literal["wrong_answer", "wrong_evidence"]
    answer: str = ""


class ProbeResult(NamedTuple):
    """One rollout. Its answer is plain, with an option as its text, and empty if it gave none."""

    answer: str
    right: bool
    finding: Finding | None = None


@dataclass(frozen=True, slots=True)
class Tally:
    """The rollouts of one probe.

    Attributes:
        finding: The commonest finding, which `votes` of them made.
        guess: With no picture, the commonest answer, which `guesses` of them gave.
        is_favourite: The verifier gives that answer whether or not it is right.
    """

    rollouts: int
    right: int
    unanswered: int = 0
    finding: Finding | None = None
    votes: int = 0
    guess: str = ""
    guesses: int = 0
    is_favourite: bool = False

    @classmethod
    def count(cls, results: Sequence[ProbeResult], *, is_blind: bool) -> Self:
        answers = Counter(result.answer for result in results)
        unanswered = answers.pop("", 0)
        tally = cls(len(results), sum(result.right for result in results), unanswered)
        findings = Counter(result.finding for result in results if result.finding)
        if findings:
            [(finding, votes)] = findings.most_common(1)
            tally = replace(tally, finding=finding, votes=votes)
        if is_blind and answers:
            [(guess, guesses)] = answers.most_common(1)
            tally = replace(tally, guess=guess[:_MAX_GUESS_CHARS], guesses=guesses)
        return tally

    @property
    def share(self) -> float:
        return self.right / self.rollouts

    @property
    def agreement(self) -> float:
        return self.votes / self.rollouts

    def __str__(self) -> str:
        return f"{self.right} of {self.rollouts}"


Audit = dict[Probe, Tally]


def is_needed(probe: Probe, audit: Audit, criteria: Criteria) -> bool:
    """Return whether to run a probe, given the earlier ones.

    Unless `frugal`, that is whenever any thresholds at all could use it, so that changing them
    needs no model.
    """
    if criteria.frugal and verdict(audit, criteria):
        return False
    if probe == "diagnosis":
        return _is_doubtful(audit, criteria.doubtful_below if criteria.frugal else 1.0)
    if probe == "review":
        agreement = audit["diagnosis"].agreement if "diagnosis" in audit else 0.0
        return agreement >= criteria.confirm_at if criteria.frugal else agreement > 0.5
    return True


def verdict(audit: Audit, criteria: Criteria) -> tuple[str, str] | None:
    """Return the first reason to remove a row, as a key of `STEPS` and a sentence.

    A probe that has not been run gives none.
    """
    text = audit.get("text")
    full = audit.get("full")
    evidence = audit.get("evidence")
    if text and not text.is_favourite and _at_least(text.share, criteria.text_shortcut_at):
        return "text_shortcut", f"{text} answers were right with no picture."
    if full and _at_least(criteria.too_hard_at, full.share):
        if full.unanswered == full.rollouts:  # which says nothing about how hard it is
            return "unreadable", (
                "No reply on the full input held an answer. "
                "Raise env.turn_tokens, or for a small model set env.prompts=short."
            )
        return "too_hard", f"{full} answers were right on the full input."
    if full and _at_least(full.share, criteria.too_easy_at):
        return "too_easy", f"{full} answers were right on the full input."
    if evidence and _at_least(criteria.weak_evidence_at, evidence.share):
        return "weak_evidence", f"{evidence} answers were right on the evidence alone."
    if full and evidence:
        gap = (full.right - evidence.right) / full.rollouts
        if _at_least(gap, criteria.evidence_gap_at):
            return "evidence_gap", (
                f"{full} answers were right on the full input, "
                f"but {evidence} on the evidence alone."
            )
    return _confirmed_finding(audit, criteria)


def _confirmed_finding(audit: Audit, criteria: Criteria) -> tuple[str, str] | None:
    diagnosis = audit.get("diagnosis")
    review = audit.get("review")
    if not diagnosis or not review or not _is_doubtful(audit, criteria.doubtful_below):
        return None
    finding = diagnosis.finding
    agreement = min(diagnosis.agreement, review.agreement)
    if not finding or review.finding != finding or agreement < criteria.confirm_at:
        return None
    said = f"answered {finding.answer!r:.80}" if finding.answer else "found this"
    return finding.fault, (
        f"{diagnosis.votes} of {diagnosis.rollouts} diagnoses and "
        f"{review.votes} of {review.rollouts} reviews {said}."
    )


def _is_doubtful(audit: Audit, below: float | None) -> bool:
    return below is not None and any(
        audit[probe].share < below for probe in audit.keys() & {"full", "evidence"}
    )


def _at_least(a: float | None, b: float | None) -> bool:
    return a is not None and b is not None and a >= b
