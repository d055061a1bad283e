"""Steps 2 to 5: putting a row to a model.

It is shown no picture, then all of them, then the evidence alone, and last asked for a diagnosis.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import get_args

from reframe_agents import Context, Policy, Rollouts
from reframe_agents.runtime.seeds import derive_seed
from reframe_algos.curation.criteria import (
    Audit,
    Criteria,
    Finding,
    Probe,
    ProbeResult,
    Tally,
    is_needed,
)
from reframe_algos.curation.questions import chosen, plain, rotate
from reframe_env import Episode, EpisodeSpec, Sample, Settings, View
from reframe_env.dialects.messages import Part
from reframe_env.graders.registry import load_grader
from reframe_env.rules.answers import boxed, extract_answer
from reframe_env.rules.episode import step
from reframe_env.rules.geometry import Box, to_pixels
from reframe_env.rules.rewards import reward_of
from reframe_env.rules.view import view_of

_ASK = """\
You are checking a row of a dataset.{marked}
Its question: {question}
Its stored answer: {answer}

Which of these holds?{options}"""
_MARKED = " The last {count} picture(s) are the part of the input that is marked as its evidence."
_OPINIONS = {
    "The row is sound.": None,
    "The stored answer is wrong.": Finding("wrong_answer"),
    "The stored answer is right, but the marked evidence does not show it.": Finding(
        "wrong_evidence"
    ),
}
_BY_OWN_RULE = load_grader(Settings(grader="auto"))
_SIGHTED = ("full", "evidence")
_REVIEWS = ("diagnosis", "review")


class Examiner:
    """Runs the probes on one model, `batch_size` replies at a time."""

    def __init__(
        self, policy: Policy, settings: Settings, criteria: Criteria, batch_size: int
    ) -> None:
        self.rollouts = Rollouts(policy, settings, batch_size=batch_size)
        self.criteria = criteria

    def run(self, probe: Probe, samples: Sequence[Sample]) -> list[Tally]:
        criteria = self.criteria
        count = criteria.review_rollouts if probe in _REVIEWS else criteria.rollouts
        results: list[ProbeResult] = []
        if probe in _REVIEWS and criteria.review == "look":
            for group in _in_groups(samples):
                results += self._look(probe, group, count)
        else:
            cases = list(product(samples, range(count)))
            size = self.rollouts.batch_size
            for start in range(0, len(cases), size):
                results += self._answer(probe, cases[start : start + size])
        return [
            Tally.count(results[start : start + count], is_blind=probe == "text")
            for start in range(0, len(results), count)
        ]

    def _look(self, probe: Probe, samples: Sequence[Sample], count: int) -> Iterator[ProbeResult]:
        """Let the model use its tools, and hold its answer and where it looks against the row."""
        specs = [EpisodeSpec(sample) for sample in samples for _ in range(count)]
        for trajectory in self.rollouts.play(specs, seed=derive_seed(self.criteria.seed, probe)):
            outcome = trajectory.outcome
            prediction = outcome.prediction
            answer = plain(chosen(trajectory.episode.sample, prediction) or prediction)
            finding = None
            if prediction and not outcome.right:
                finding = Finding("wrong_answer", answer)
            elif outcome.right and _looked_elsewhere(trajectory.episode):
                finding = Finding("wrong_evidence")
            yield ProbeResult(answer, outcome.right, finding)

    def _answer(self, probe: Probe, cases: Sequence[tuple[Sample, int]]) -> Iterator[ProbeResult]:
        rollouts = self.rollouts
        contexts = [self._context(probe, sample, number) for sample, number in cases]
        seeds = [derive_seed(self.criteria.seed, probe, s.id, number) for s, number in cases]
        ended = [
            step(context.episode, rollouts.dialect.read(reply, context.episode))
            for context, reply in zip(contexts, rollouts.act(contexts, seeds), strict=True)
        ]
        # A review asks our own question about the row, which a user's grader cannot know.
        grader = _BY_OWN_RULE if probe in _REVIEWS else rollouts.grader
        for episode, grade in zip(ended, grader(ended), strict=True):
            outcome = reward_of(episode, grade)
            option = chosen(episode.sample, outcome.prediction) if probe not in _SIGHTED else ""
            finding = _OPINIONS.get(option) if probe in _REVIEWS else None
            yield ProbeResult(plain(option or outcome.prediction), outcome.right, finding)

    def _context(self, probe: Probe, sample: Sample, number: int) -> Context:
        """Return a turn with no tools, in the dialect's own wording, with the probe's pictures."""
        criteria = self.criteria
        settings = self.rollouts.settings
        shown: Sequence[View] = ()
        if probe not in ("text", "full"):
            shown = evidence_views(sample, settings, expanded=criteria.audit_expanded)
        if probe == "text" and criteria.text_note:
            sample = replace(sample, question=f"{criteria.text_note}\n{sample.question}")
        elif probe in _REVIEWS:
            sample = _as_review(sample, len(shown))
        if criteria.rotate_options and probe not in _SIGHTED:
            sample = rotate(sample, number)
        episode = Episode(EpisodeSpec(sample, "direct"), settings)
        *earlier, asked = self.rollouts.dialect.conversation(episode, ())
        end = max(
            (place for place, part in enumerate(asked.parts, 1) if not isinstance(part, str)),
            default=0,
        )
        before: Sequence[Part] = asked.parts[:end]
        if probe in ("text", "evidence"):
            before = [part for part in before if isinstance(part, str)]
        asked = replace(asked, parts=(*before, *shown, *asked.parts[end:]))
        return self.rollouts.context(episode, (*earlier, asked), last=True)


def audit(
    samples: Sequence[Sample], verifier: Examiner, reviewer: Examiner, favourites: frozenset[str]
) -> list[Audit]:
    """Run the probes that each sample needs. `favourites` are the verifier's favourite guesses."""
    audits: list[Audit] = [{} for _ in samples]
    for probe in get_args(Probe):
        places = [
            place
            for place, sample in enumerate(samples)
            if is_needed(probe, audits[place], verifier.criteria)
            and (probe != "evidence" or _is_marked(sample))
        ]
        examiner = reviewer if probe == "review" else verifier
        tallies = examiner.run(probe, [samples[place] for place in places])
        for place, tally in zip(places, tallies, strict=True):
            audits[place][probe] = replace(tally, is_favourite=tally.guess in favourites)
    return audits


def evidence_views(sample: Sample, settings: Settings, *, expanded: bool) -> list[View]:
    """Return the evidence at the sizes that the tools would give it, however much it covers."""
    frames, boxes = _marks(sample, expanded)
    if frames:
        budget = max(1, min(settings.selected_frame_tokens, settings.select_tokens // len(frames)))
        return [view_of(sample.sources[frame - 1], budget, settings) for frame in frames]
    views = []
    for image, box in boxes:
        source = sample.sources[image - 1]
        x1, y1, x2, y2 = to_pixels(box, source.size)
        x1 = min(x1, source.size[0] - 1)
        y1 = min(y1, source.size[1] - 1)
        box_px = x1, y1, max(x2, x1 + 1), max(y2, y1 + 1)  # at least one pixel
        views.append(view_of(source, settings.crop_tokens, settings, box_px))
    return views


def _marks(sample: Sample, expanded: bool = False) -> tuple[Sequence[int], list[tuple[int, Box]]]:
    """Return the evidence's frames, and its boxes with the image that each is on."""
    evidence = sample.evidence
    if evidence.applicability == "unannotated":
        return (), []
    tight = not expanded and len(evidence.original_boxes) == len(evidence.boxes)
    boxes = evidence.original_boxes if tight else evidence.boxes
    frames = evidence.frames if expanded else evidence.original_frames or evidence.frames
    if frames:  # a video's boxes are on no one frame
        return frames, []
    return frames, list(zip(evidence.box_images or [1] * len(boxes), boxes, strict=True))


def _is_marked(sample: Sample) -> bool:
    return any(_marks(sample))


def _looked_elsewhere(episode: Episode) -> bool:
    frames, boxes = _marks(episode.sample)
    # A picture that a tool made itself has no root, and so shows no place.
    looks = [picture for picture in episode.returned if picture.root]
    for picture in looks:
        on_its_image = [box for image, box in boxes if image == picture.root]
        if picture.root in frames or any(_are_aligned(picture.root_box, b) for b in on_its_image):
            return False
    return bool((frames or boxes) and looks)


def _are_aligned(a: Sequence[float], b: Sequence[float]) -> bool:
    """Return whether either box holds the other's centre."""
    return any(
        all(
            outer[axis] <= (inner[axis] + inner[axis + 2]) / 2 <= outer[axis + 2] for axis in (0, 1)
        )
        for outer, inner in ((a, b), (b, a))
    )


def _as_review(sample: Sample, num_marked: int) -> Sample:
    question = _ASK.format(
        marked=_MARKED.format(count=num_marked) if num_marked else "",
        question=sample.question,
        answer=extract_answer(sample.answers[0]) or sample.answers[0],
        options="".join(
            f"\n{key}. {text}"
            for key, text in zip("ABC" if num_marked else "AB", _OPINIONS, strict=False)
        ),
    )
    return replace(sample, question=question, answers=(boxed("A"),))


def _in_groups(samples: Sequence[Sample]) -> Iterator[Sequence[Sample]]:
    """Yield runs in which no id repeats, since `Rollouts` seeds a repeated id by its place."""
    start = 0
    for end, sample in enumerate(samples):
        if any(sample.id == earlier.id for earlier in samples[start:end]):
            yield samples[start:end]
            start = end
    yield samples[start:]
