"""Answering batches, in this process or on Ray actors, so that a failure costs one question."""

import gc
import json
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, field, replace
from itertools import chain, islice

from reframe_agents.engines.spec import PolicySpec
from reframe_agents.evaluation.asking import Asked, Predictor
from reframe_agents.evaluation.plan import Batch, Plan
from reframe_agents.evaluation.predictions import Prediction
from reframe_agents.jobs import Job, batched, run_jobs
from reframe_agents.policy import Context, Policy, ReplyOrError, close_policy
from reframe_agents.records.schema import to_record
from reframe_agents.replies import CachedPolicy, reply_key
from reframe_agents.rollout import Rollouts
from reframe_agents.runtime.failures import ENGINE_ERRORS, describe, split_on_failure
from reframe_agents.runtime.workers import map_on_ray
from reframe_env import Reply, Sample
from reframe_env.files.fingerprint import fingerprint, sample_fingerprint
from reframe_env.files.journal import Journal

_SHARES_PER_WORKER = 4
_MAX_BATCHES_PER_SHARE = 8


@dataclass(slots=True)
class Answered:
    """What came of a batch.

    Attributes:
        records: The stored line of each new trajectory, by its question's index.
        new_failures: How many questions the engine failed on for the first time.
    """

    predictions: list[Prediction] = field(default_factory=list)
    records: dict[int, str] = field(default_factory=dict)
    new_failures: int = 0


@dataclass(frozen=True, slots=True)
class _Kept:
    key: str
    reply: Reply


class _InFlight:
    """Each reply as it comes, so that a kill loses none of a question that is under way.

    Attributes:
        resumed: The ids of the questions that have used a reply from an earlier run.
    """

    def __init__(self, log: Journal) -> None:
        self._log = log
        self._inherited = {kept.key: kept.reply for kept in log.read(_Kept)}
        self.resumed: set[str] = set()

    def get(self, context: Context, seed: int) -> ReplyOrError | None:
        reply = self._inherited.get(reply_key(context, seed)) if self._inherited else None
        if reply:
            self.resumed.add(context.episode.sample.id)
        return reply

    def put(self, context: Context, seed: int, result: ReplyOrError) -> None:
        if isinstance(result, Reply) and self._log.path:
            kept = _Kept(reply_key(context, seed), result)
            self._log.append([asdict(kept)], wait_for_disk=False)


@dataclass(frozen=True, slots=True)
class _Failed:
    """A question without a whole prediction. It `is_new` if the engine has just failed on it."""

    prediction: Prediction
    is_new: bool = False

    @classmethod
    def by(cls, error: Exception, known: Prediction) -> "_Failed":
        is_new = isinstance(error, ENGINE_ERRORS) and not known.failure
        return cls(replace(known, failure=describe(error)), is_new)


class Worker:
    """It loads the model with its first batch, so that a mistake there is that batch's error."""

    def __init__(self, plan: Plan, spec: PolicySpec, in_flight: Journal) -> None:
        self.plan = plan
        self.spec = spec
        self._replies = _InFlight(in_flight)
        self._policy: Policy | None = None
        self._predictor: Predictor | None = None

    def __call__(self, batches: Sequence[Batch]) -> list[Answered]:
        return list(self.answer(batches))

    def answer(self, batches: Sequence[Batch]) -> Generator[Answered]:
        """Yield what came of each batch. The next one's questions fill its free slots meanwhile."""
        predictor = self._load()
        jobs = (self._job(predictor, known) for batch in batches for known in batch)
        policy = predictor.rollouts.policy
        with closing(run_jobs(policy, jobs, slots=self.plan.batch_size, isolate=True)) as finished:
            for batch in batches:
                yield self._grade(predictor, batch, list(islice(finished, len(batch))))

    def close(self) -> None:
        """Give back the model's memory, which a judge may need."""
        policy = self._policy
        self._policy = None
        self._predictor = None
        if policy is not None:
            close_policy(policy)
            del policy
            gc.collect()

    def _job(self, predictor: Predictor, known: Prediction) -> Job[Asked | _Failed]:
        questions = self.plan.set_named(known.part)
        try:
            sample = questions.samples[known.index]
            known = replace(with_fingerprints(known, sample).about(sample), failure=known.failure)
        except questions.tolerated as error:
            return _Failed.by(error, known)
        try:
            return (yield from predictor.job(sample, known))
        except ENGINE_ERRORS + questions.tolerated as error:
            return _Failed.by(error, known)

    def _grade(
        self, predictor: Predictor, batch: Batch, finished: Sequence[Asked | _Failed]
    ) -> Answered:
        asked = [one for one in finished if isinstance(one, Asked)]
        failed = [one for one in finished if isinstance(one, _Failed)]
        for one in asked:
            if one.known.id in self._replies.resumed:  # its stored replies took no time
                one.seconds = None

        answered = Answered()
        errors = ENGINE_ERRORS + self.plan.set_named(batch[0].part).tolerated
        for some, result in split_on_failure(predictor.grade, asked, errors):
            if isinstance(result, Exception):
                failed.append(_Failed.by(result, some[0].known))
                continue
            predictions, trajectories = result
            answered.predictions += predictions
            for index, trajectory in trajectories.items():
                answered.records[index] = json.dumps(to_record(trajectory)) + "\n"
        answered.predictions += [one.prediction for one in failed]
        answered.predictions.sort(key=lambda prediction: prediction.index)
        answered.new_failures = sum(one.is_new for one in failed)
        return answered

    def _load(self) -> Predictor:
        if self._predictor is None:
            plan = self.plan
            self._policy = self.spec.load(plan.settings)
            cached = CachedPolicy(self._policy, self._replies)
            rollouts = Rollouts(cached, plan.settings, batch_size=plan.batch_size)
            self._predictor = Predictor(rollouts, plan.extras, plan.seed)
        return self._predictor


def answer_batches(
    plan: Plan, spec: PolicySpec, batches: Sequence[Batch], in_flight: Journal, workers: int
) -> Generator[Answered]:
    """Yield what came of each batch, as it finishes."""
    if workers == 1:
        with closing(Worker(plan, spec, in_flight)) as worker:
            yield from worker.answer(batches)
        return
    # An actor's slots empty at the end of each share, and a kill loses the shares under way.
    size = len(batches) // (workers * _SHARES_PER_WORKER)
    shares = list(batched(batches, min(max(size, 1), _MAX_BATCHES_PER_SHARE)))
    worker = Worker(plan.portable(), spec.portable(), Journal())
    results = map_on_ray(
        worker, shares, workers=workers, runs_here=spec.runs_here, device=spec.device
    )
    with closing(results):
        yield from chain.from_iterable(results)


def row_fingerprint(sample: Sample) -> str:
    """A benchmark's rule is code, which the benchmark's name stands for."""
    return sample_fingerprint(replace(sample, benchmark_rule=None))


def with_fingerprints(known: Prediction, sample: Sample) -> Prediction:
    return replace(
        known,
        row_fingerprint=row_fingerprint(sample),
        media_fingerprint=fingerprint(sample.sources),
    )
