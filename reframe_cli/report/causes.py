"""Why an episode's answer is wrong, as far as its calls and its row's evidence can tell."""

from dataclasses import replace

from reframe_agents.evaluation.aim import aim_of
from reframe_env import Episode, Sample
from reframe_env.rules.attempt import Attempt, Picture
from reframe_env.rules.geometry import WHOLE
from reframe_env.rules.rewards import prediction_of

_INSTANT_S = 0.05  # no frame's time is exactly that of a span with no length


def cause_of(episode: Episode) -> str:
    """Return the first cause that applies to a wrong answer. `words.js` explains each."""
    if not prediction_of(episode):
        return "bad_format"
    if not episode.attempts:
        return "never_looked" if episode.tools else "no_tools"
    succeeded = [attempt for attempt in episode.attempts if attempt.error is None]
    if not succeeded:
        return "failed_calls"
    fetched = _fetched_evidence(_with_tight_evidence(episode), succeeded)
    if fetched is None:
        return "untraced" if has_evidence(episode.sample) else "no_evidence"
    return "misread" if fetched else "wrong_place"


def has_evidence(sample: Sample) -> bool:
    evidence = sample.evidence
    return bool(evidence.boxes or evidence.frames or evidence.spans_s)


def looks_closer(attempt: Attempt) -> bool:
    """Return whether a call returned a part of the original.

    A picture that was only turned holds all the evidence, and says nothing about the model's aim.
    """
    pictures = [picture for picture in attempt.pictures if picture.root]
    return any(attempt.shaped or picture.box != WHOLE for picture in pictures)


def _with_tight_evidence(episode: Episode) -> Episode:
    """A row in the paper's form may give its evidence only as widened, which must then do."""
    evidence = episode.sample.evidence
    tight = replace(
        evidence,
        original_boxes=evidence.original_boxes or evidence.boxes,
        original_frames=evidence.original_frames or evidence.frames,
    )
    sample = replace(episode.sample, evidence=tight)
    return replace(episode, spec=replace(episode.spec, sample=sample))


def _fetched_evidence(episode: Episode, attempts: list[Attempt]) -> bool | None:
    """Return whether any call fetched the evidence, or None if none can be held against it."""
    evidence = episode.sample.evidence
    closer = [attempt for attempt in attempts if looks_closer(attempt)]
    pictures = [picture for attempt in closer for picture in attempt.pictures if picture.root]
    # A user's tool may say itself how well a call matches the evidence.
    verdicts = [
        attempt.overlap >= episode.settings.tool_gate_iou
        for attempt in attempts
        if attempt.overlap is not None and not looks_closer(attempt)
    ]
    if evidence.original_boxes and any(picture.box for picture in pictures):
        aim = aim_of(replace(episode, attempts=tuple(closer)))
        verdicts.append(bool(aim and aim.held))
    elif pictures and (evidence.original_frames or evidence.spans_s):
        verdicts.append(any(_shows_the_moment(episode.sample, picture) for picture in pictures))
    return any(verdicts) if verdicts else None


def _shows_the_moment(sample: Sample, picture: Picture) -> bool:
    """Spans come first: the frames that were found from one may only be the nearest to it."""
    spans_s = sample.evidence.spans_s
    time_s = picture.view.source.time_s
    if not spans_s or time_s is None:
        return picture.root in sample.evidence.original_frames
    return any(start_s - _INSTANT_S <= time_s <= end_s + _INSTANT_S for start_s, end_s in spans_s)
