"""Answering batches, in this process or on Ray actors, so that a failure costs one question."""

import gc
import json
from collections.abc import Generator, Sequence
from dataclasses import asdict, dataclass, field, replace

from reframe_agents.engines.spec import PolicySpec
from reframe_agents.evaluation.plan import Batch, Plan
from reframe_agents.evaluation.predictions import Case, Prediction, Predictor
from reframe_agents.policy import Context, Policy, Result, close_policy
from reframe_agents.records.schema import to_record
from reframe_agents.replies import CachedPolicy, reply_key
from reframe_agents.rollout import Rollouts
from reframe_agents.runtime.failures import ENGINE_ERRORS, describe, split_on_failure
from reframe_agents.runtime.workers import map_on_ray
from reframe_env import Reply, Sample
from reframe_env.files.fingerprint import fingerprint, sample_fingerprint
from reframe_env.files.journal import Journal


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
    """The replies of one batch, which a kill leaves on the disk. Its errors stay in memory.

    Attributes:
        resumed: Whether the batch has used a reply from an earlier run.
    """

    def __init__(self, log: Journal) -> None:
        self._log = log
        self._inherited = {kept.key: kept.reply for kept in log.read(_Kept)}
        self.start_batch()

    def start_batch(self) -> None:
        self._results: dict[str, Result] = {}
        self.resumed = False

    def get(self, context: Context, seed: int) -> Result | None:
        key = reply_key(context, seed)
        if key in self._inherited:
            self.resumed = True
            return self._inherited[key]
        return self._results.get(key)

    def put(self, context: Context, seed: int, result: Result) -> None:
        key = reply_key(context, seed)
        self._results[key] = result
        if isinstance(result, Reply):
            self._log.append([asdict(_Kept(key, result))])


class Worker:
    """It loads the model with its first batch, so that a mistake there is that batch's error."""

    def __init__(self, plan: Plan, spec: PolicySpec, in_flight: Journal) -> None:
        self.plan = plan
        self.spec = spec
        self._replies = _InFlight(in_flight)
        self._policy: Policy | None = None
        self._predictor: Predictor | None = None

    def __call__(self, batch: Batch) -> Answered:
        questions = self.plan.set_named(batch[0].part)
        answered = Answered()
        cases: list[Case] = []
        for known in batch:
            try:
                sample = questions.samples[known.index]
                cases.append((sample, _with_fingerprints(known, sample)))
            except questions.tolerated as error:
                answered.predictions.append(replace(known, failure=describe(error)))
        if cases:
            self._ask(cases, questions.tolerated, answered)
        answered.predictions.sort(key=lambda prediction: prediction.index)
        return answered

    def close(self) -> None:
        """Give back the model's memory, which a judge may need."""
        policy = self._policy
        self._policy = None
        self._predictor = None
        if policy is not None:
            close_policy(policy)
            del policy
            gc.collect()

    def _ask(
        self, cases: Sequence[Case], tolerated: tuple[type[Exception], ...], answered: Answered
    ) -> None:
        predictor = self._load()
        self._replies.start_batch()
        for some, result in split_on_failure(predictor.ask, cases, ENGINE_ERRORS + tolerated):
            if isinstance(result, Exception):
                [(sample, known)] = some
                answered.predictions.append(replace(known.about(sample), failure=describe(result)))
                if isinstance(result, ENGINE_ERRORS) and not known.failure:
                    answered.new_failures += 1
                continue
            predictions, trajectories = result
            # Replies that came from the store took no time.
            is_timed = len(some) == len(cases) and not self._replies.resumed
            for prediction in predictions:
                if prediction.index in trajectories and not is_timed:
                    prediction.seconds = None
            answered.predictions += predictions
            for index, trajectory in trajectories.items():
                answered.records[index] = json.dumps(to_record(trajectory)) + "\n"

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
    if workers > 1:
        worker = Worker(plan.portable(), spec.portable(), Journal())
        yield from map_on_ray(
            worker, batches, workers=workers, runs_here=spec.runs_here, device=spec.device
        )
        return
    worker = Worker(plan, spec, in_flight)
    try:
        yield from map(worker, batches)
    finally:
        worker.close()


def row_fingerprint(sample: Sample) -> str:
    """A benchmark's rule is code, which the benchmark's name stands for."""
    return sample_fingerprint(replace(sample, benchmark_rule=None))


def _with_fingerprints(known: Prediction, sample: Sample) -> Prediction:
    return replace(
        known,
        row_fingerprint=row_fingerprint(sample),
        media_fingerprint=fingerprint(sample.sources),
    )
