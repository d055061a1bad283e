"""Steps 2 to 5: putting a row to a model.

It is shown no picture, then all of them, then the evidence alone, and last asked for a diagnosis.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from typing import get_args

from reframe_agents import Context, Policy, Rollouts
from reframe_agents.jobs import Job, batched, run_jobs
from reframe_agents.policy import Request
from reframe_agents.runtime.failures import FailureStreak, RequestError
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
from reframe_env import (
    ContextTooLongError,
    Episode,
    EpisodeSpec,
    InputError,
    MediaError,
    Sample,
    Settings,
    View,
)
from reframe_env.dialects.messages import Part
from reframe_env.graders.registry import load_grader, with_grades
from reframe_env.rules.answers import boxed, extract_answer
from reframe_env.rules.episode import step
from reframe_env.rules.geometry import Box, to_pixels
from reframe_env.rules.options import join_options
from reframe_env.rules.rewards import RIGHT_FROM, prediction_of
from reframe_env.rules.view import view_of

_ASK = """\
You are checking a row of a dataset.{marked}
Its question: {question}
Its stored answer: {answer}

Which of these holds?"""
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
# These cost one row. `LazyPolicy` raises an endpoint's outage itself, which stops the run.
_ROW_ERRORS = (MediaError, ContextTooLongError, RequestError)


class Examiner:
    """Runs the probes on one model. `batch_size` rollouts run at once, each on its own."""

    def __init__(
        self, policy: Policy, settings: Settings, criteria: Criteria, batch_size: int
    ) -> None:
        self.rollouts = Rollouts(policy, settings, batch_size=batch_size)
        self.criteria = criteria
        # By probe, since a server that takes no pictures still answers the first.
        self._refusals: dict[Probe, FailureStreak] = defaultdict(FailureStreak)

    def run(self, probe: Probe, samples: Sequence[Sample]) -> list[Tally | InputError]:
        """Return each sample's tally, or the error for which it cannot be audited."""
        count = self.criteria.review_rollouts if probe in _REVIEWS else self.criteria.rollouts
        jobs = (self._job(probe, sample, number) for sample in samples for number in range(count))
        slots = self.rollouts.batch_size
        episodes: list[Episode] = []
        errors: list[InputError | None] = []
        with closing(run_jobs(self.rollouts.policy, jobs, slots=slots)) as finished:
            for row in batched(finished, count):
                error = next((each for each in row if isinstance(each, InputError)), None)
                self._count_refusal(probe, error)
                errors.append(error)
                if error is None:
                    episodes += [each for each in row if isinstance(each, Episode)]

        # A review asks our own question about the row, which a user's grader cannot know.
        is_asked = probe in _REVIEWS and not self._uses_tools(probe)
        graded = with_grades(episodes, _BY_OWN_RULE if is_asked else self.rollouts.grader)
        rows = batched((self._result(probe, episode) for episode in graded), count)
        return [error or Tally.count(next(rows), is_blind=probe == "text") for error in errors]

    def _uses_tools(self, probe: Probe) -> bool:
        return probe in _REVIEWS and self.criteria.review == "look"

    def _job(self, probe: Probe, sample: Sample, number: int) -> Job[Episode | InputError]:
        """Play one rollout to its end. An error is its value, so that the other rows go on."""
        try:
            if self._uses_tools(probe):
                seed = derive_seed(self.criteria.seed, probe)
                playing = self.rollouts.start(EpisodeSpec(sample), seed=seed, repeat=number)
                yield from playing.job()
                return playing.episode
            context = self._context(probe, sample, number)
            seed = derive_seed(self.criteria.seed, probe, sample.id, number)
            reply = yield Request(context, seed)
            return step(context.episode, self.rollouts.dialect.read(reply, context.episode))
        except _ROW_ERRORS as error:
            return error.with_traceback(None)

    def _count_refusal(self, probe: Probe, error: InputError | None) -> None:
        streak = self._refusals[probe]
        if error is None:
            streak.succeed()
        elif isinstance(error, RequestError):
            streak.fail()
        if streak.too_long:  # as for a bad key, which is no fault of the rows
            raise InputError(
                f"The endpoint refused {streak.length} rows in a row. The latest: {error} "
                "The replies so far are kept, so mend that and run the command again."
            )

    def _result(self, probe: Probe, episode: Episode) -> ProbeResult:
        """Return a graded episode's answer, and what it holds against the row."""
        prediction = prediction_of(episode)
        right = episode.grade >= RIGHT_FROM
        option = "" if probe in _SIGHTED else chosen(episode.sample, prediction)
        answer = plain(option or prediction)
        if probe not in _REVIEWS:
            return ProbeResult(answer, right)
        if not self._uses_tools(probe):
            return ProbeResult(answer, right, _OPINIONS.get(option))
        if prediction and not right:
            return ProbeResult(answer, right, Finding("wrong_answer", answer))
        if right and _looked_elsewhere(episode):
            return ProbeResult(answer, right, Finding("wrong_evidence"))
        return ProbeResult(answer, right)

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


def run_probes(
    samples: Sequence[Sample], verifier: Examiner, reviewer: Examiner, favourites: frozenset[str]
) -> list[Audit | InputError]:
    """Run the probes that each sample needs, and return its tallies or its error.

    Args:
        favourites: The verifier's favourite guesses.
    """
    audits: list[Audit] = [{} for _ in samples]
    errors: dict[int, InputError] = {}
    for probe in get_args(Probe):
        places = [
            place
            for place, sample in enumerate(samples)
            if place not in errors
            and is_needed(probe, audits[place], verifier.criteria)
            and (probe != "evidence" or _is_marked(sample))
        ]
        examiner = reviewer if probe == "review" else verifier
        tallies = examiner.run(probe, [samples[place] for place in places])
        for place, tally in zip(places, tallies, strict=True):
            if isinstance(tally, InputError):
                errors[place] = tally
            else:
                audits[place][probe] = replace(tally, is_favourite=tally.guess in favourites)
    return [errors.get(place, tallies) for place, tallies in enumerate(audits)]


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
    return _holds_centre(a, b) or _holds_centre(b, a)


def _holds_centre(outer: Sequence[float], inner: Sequence[float]) -> bool:
    x = (inner[0] + inner[2]) / 2
    y = (inner[1] + inner[3]) / 2
    return outer[0] <= x <= outer[2] and outer[1] <= y <= outer[3]


def _as_review(sample: Sample, num_marked: int) -> Sample:
    question = _ASK.format(
        marked=_MARKED.format(count=num_marked) if num_marked else "",
        question=sample.question,
        answer=extract_answer(sample.answers[0]) or sample.answers[0],
    )
    opinions = list(_OPINIONS)
    if not num_marked:
        opinions.pop()  # the last is about the evidence
    return replace(sample, question=join_options(question, opinions), answers=(boxed("A"),))
