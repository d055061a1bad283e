"""What is asked about a row, and which results remove it. Nothing here calls a model."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, PositiveInt, ValidationError

from reframe_env import InputError
from reframe_env.errors import explain
from reframe_env.rules.settings import Share

Probe = Literal["text", "full", "evidence", "diagnosis", "review"]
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
    """`docs/curation.md` describes each one. A threshold is a share of the rollouts, and None turns its rule off."""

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
    too_easy_at: Share | None = 1.0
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
    """What one rollout holds against a row, and for a wrong answer the one that it gave in its place."""

    fault: Literal["wrong_answer", "wrong_evidence"]
    answer: str = ""


@dataclass(frozen=True, slots=True)
class Tally:
    """The rollouts of one probe: how many were right, how many gave no answer, and their commonest finding."""

    rollouts: int
    right: int
    unanswered: int = 0
    finding: Finding | None = None
    votes: int = 0

    @classmethod
    def count(cls, results: Sequence[tuple[str, bool, Finding | None]]) -> Self:
        """Take each rollout's prediction, whether it is right, and its finding."""
        predictions, rights, findings = zip(*results, strict=True)
        finding, votes = next(iter(Counter(filter(None, findings)).most_common(1)), (None, 0))
        return cls(len(results), sum(rights), predictions.count(""), finding, votes)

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

    Unless `frugal`, that is whenever any thresholds at all could use it, so that changing them needs no model.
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
    """Return the first reason to remove a row, as a key of `STEPS` and a sentence. A probe not yet run gives none."""
    text = audit.get("text")
    full = audit.get("full")
    evidence = audit.get("evidence")
    if text and _at_least(text.share, criteria.text_shortcut_at):
        return "text_shortcut", f"{text} answers were right with no picture."
    if full and _at_least(criteria.too_hard_at, full.share):
        return "too_hard", f"{full} answers were right on the full input."
    if full and _at_least(full.share, criteria.too_easy_at):
        return "too_easy", f"{full} answers were right on the full input."
    if evidence and _at_least(criteria.weak_evidence_at, evidence.share):
        return "weak_evidence", f"{evidence} answers were right on the evidence alone."
    if (
        full
        and evidence
        and _at_least((full.right - evidence.right) / full.rollouts, criteria.evidence_gap_at)
    ):
        return (
            "evidence_gap",
            f"{full} answers were right on the full input, but {evidence} on the evidence alone.",
        )

    diagnosis = audit.get("diagnosis")
    review = audit.get("review")
    if not (
        diagnosis and review and diagnosis.finding and _is_doubtful(audit, criteria.doubtful_below)
    ):
        return None
    finding = diagnosis.finding
    if (
        review.finding != finding
        or min(diagnosis.agreement, review.agreement) < criteria.confirm_at
    ):
        return None
    votes = f"{diagnosis.votes} of {diagnosis.rollouts} diagnoses and {review.votes} of {review.rollouts} reviews"
    return (
        finding.fault,
        f"{votes} {f'answered {finding.answer!r:.80}' if finding.answer else 'found this'}.",
    )


def _is_doubtful(audit: Audit, below: float | None) -> bool:
    return below is not None and any(
        audit[probe].share < below for probe in audit.keys() & {"full", "evidence"}
    )


def _at_least(a: float | None, b: float | None) -> bool:
    return a is not None and b is not None and a >= b
