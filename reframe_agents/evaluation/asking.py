"""Asking questions under each condition that an evaluation calls for, and grading the replies."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace

from reframe_agents.evaluation.aim import aim_of
from reframe_agents.evaluation.dependence import study, study_rollouts
from reframe_agents.evaluation.predictions import DATASET, Extras, Prediction, require_answer
from reframe_agents.jobs import Job, batched, run_jobs
from reframe_agents.models.segments import num_tokens, visuals_in
from reframe_agents.rollout import Playing, Rollouts
from reframe_agents.trajectory import Trajectory
from reframe_env import Episode, EpisodeSpec, Sample
from reframe_env.dialects.base import UNREADABLE
from reframe_env.graders.registry import with_grades
from reframe_env.rules.rewards import reward_of
from reframe_env.rules.state import Mode
from reframe_env.rules.view import count_tokens


@dataclass(slots=True)
class Asked:
    """A question with the episodes that its prediction lacked, before they are graded.

    Attributes:
        known: The prediction so far.
        played: The episodes that ran their natural course, by condition.
        forced: The study's episodes, if it has just seen the question.
        seconds: As in `Prediction`.
    """

    known: Prediction
    played: dict[str, Playing] = field(default_factory=dict)
    forced: dict[str, Episode] | None = None
    seconds: float | None = None

    @property
    def episodes(self) -> dict[str, Episode]:
        natural = {condition: playing.episode for condition, playing in self.played.items()}
        return natural | (self.forced or {})

    def has(self, condition: str) -> bool:
        return condition in self.known.said or condition in self.episodes


class Predictor:
    """Makes a question's job, and then predictions of a batch of finished ones."""

    def __init__(self, rollouts: Rollouts, extras: Extras, seed: int = 0) -> None:
        self.rollouts = rollouts
        self.study_rollouts = study_rollouts(rollouts)
        self.extras = extras
        self.seed = seed
        self._clock = _SharedClock()

    def job(self, sample: Sample, known: Prediction) -> Job[Asked]:
        """Play the conditions that a prediction lacks, one after another."""
        require_answer(sample)
        asked = Asked(known.about(sample))
        with self._clock.sharing():
            if not asked.has("tools"):
                started = self._clock.now()
                asked.played["tools"] = yield from self._play(self.rollouts, sample)
                asked.seconds = self._clock.now() - started

            if self.extras.dependence and not known.studied:
                studied = self.study_rollouts
                asked.forced = yield from study(studied, sample, self.seed)
                if asked.forced and studied is not self.rollouts:
                    asked.played["natural"] = yield from self._play(studied, sample)
                    asked.played["direct"] = yield from self._play(studied, sample, "direct")

            study_needs_it = asked.has("gt") and not asked.has("direct")
            if not asked.has("no_tools") and (self.extras.tool_gain or study_needs_it):
                asked.played["no_tools"] = yield from self._play(self.rollouts, sample, "direct")
        return asked

    def grade(self, batch: Sequence[Asked]) -> tuple[list[Prediction], dict[int, Trajectory]]:
        """Return the predictions, and each new trajectory with tools by its question's index."""
        episodes = [episode for asked in batch for episode in asked.episodes.values()]
        graded = iter(with_grades(episodes, self.rollouts.grader))
        predictions = []
        trajectories = {}
        for asked in batch:
            known = asked.known
            prediction = replace(known, said=dict(known.said), grades=dict(known.grades))
            prediction.studied |= asked.forced is not None
            for condition in asked.episodes:
                episode = next(graded)
                assert episode.final
                playing = asked.played.get(condition)
                reply = playing.turns[-1].text if playing else episode.final.text
                prediction.add(condition, episode, reply)
            if "tools" in asked.played:
                trajectory = asked.played["tools"].trajectory(prediction.grades["tools"])
                self._describe(prediction, trajectory)
                prediction.seconds = asked.seconds
                trajectories[prediction.index] = trajectory
            predictions.append(prediction)
        return predictions, trajectories

    def _play(self, rollouts: Rollouts, sample: Sample, mode: Mode | None = None) -> Job[Playing]:
        return rollouts.start(EpisodeSpec(sample, mode), seed=self.seed).job()

    def _describe(self, prediction: Prediction, trajectory: Trajectory) -> None:
        episode = trajectory.episode
        outcome = trajectory.outcome
        errors = tuple(attempt.error for attempt in episode.attempts if attempt.error)
        prediction.calls = len(episode.attempts)
        prediction.call_errors = errors
        if self.rollouts.dialect.rival:
            prediction.unreadable_calls = errors.count(UNREADABLE)
        if outcome.valid_calls:
            # The reward may add up the overlaps with several boxes, and a percentage must not.
            averaging = episode.settings.model_copy(update={"average_instances": True})
            prediction.iou = reward_of(replace(episode, settings=averaging), outcome.answer).iou
        prediction.aim = aim_of(episode)
        prediction.invalid = bool(outcome.faults)
        prediction.visual_tokens = _visual_tokens(trajectory)


def predict(
    rollouts: Rollouts,
    samples: Sequence[Sample],
    indices: Iterable[int],
    on_batch: Callable[[Sequence[Trajectory]], None] | None = None,
    *,
    extras: Extras | None = None,
    seed: int = 0,
) -> list[Prediction]:
    """Return the predictions for some of a dataset's rows.

    Those of several processes can be joined in any order, and given to `score`.

    Args:
        on_batch: Called with each batch of trajectories with tools, in order.
    """
    predictor = Predictor(rollouts, extras or Extras(), seed)
    jobs = (predictor.job(samples[index], Prediction(DATASET, index)) for index in indices)
    predictions = []
    with closing(run_jobs(rollouts.policy, jobs, slots=rollouts.batch_size)) as finished:
        for batch in batched(finished, rollouts.batch_size):
            graded, trajectories = predictor.grade(batch)
            predictions += graded
            if on_batch:
                on_batch(list(trajectories.values()))
    return predictions


class _SharedClock:
    """A clock that runs at 1/n while n questions share the engine, so that their times add up."""

    def __init__(self) -> None:
        self._sharers = 0
        self._shared_s = 0.0
        self._read_at = time.perf_counter()

    def now(self) -> float:
        read_at = time.perf_counter()
        self._shared_s += (read_at - self._read_at) / max(1, self._sharers)
        self._read_at = read_at
        return self._shared_s

    @contextmanager
    def sharing(self) -> Iterator[None]:
        self.now()
        self._sharers += 1
        try:
            yield
        finally:
            self.now()
            self._sharers -= 1


def _visual_tokens(trajectory: Trajectory) -> int:
    contexts = [turn.context for turn in trajectory.turns if turn.context]
    if contexts:
        return num_tokens(visuals_in(contexts[-1]))
    # Without the model's tokenizer, only the environment's count is known.
    episode = trajectory.episode
    views = (*episode.originals, *(picture.view for picture in episode.returned))
    return sum(count_tokens(view, episode.settings) for view in views)
