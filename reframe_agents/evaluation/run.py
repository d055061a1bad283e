"""A whole evaluation: ask what has not been asked, judge what has not been judged, and score."""

from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

from reframe_agents.engines.registry import evaluation_settings
from reframe_agents.engines.spec import PolicySpec
from reframe_agents.evaluation import released
from reframe_agents.evaluation.asking import predict
from reframe_agents.evaluation.journal import EvaluationJournal
from reframe_agents.evaluation.manifest import JudgeNote, Manifest
from reframe_agents.evaluation.plan import Batch, Plan
from reframe_agents.evaluation.predictions import Extras, Prediction
from reframe_agents.evaluation.question_sets import BenchmarkSet, QuestionSet
from reframe_agents.evaluation.results import kept_judge
from reframe_agents.evaluation.scores import VERSION, judge_cases, score
from reframe_agents.evaluation.workers import answer_batches
from reframe_agents.judge import Judge
from reframe_agents.policy import Policy, settings_of
from reframe_agents.rollout import Rollouts
from reframe_agents.runtime.failures import ENGINE_ERRORS, FailureStreak, RequestError, describe
from reframe_agents.runtime.progress import progress_bar, stderr
from reframe_agents.runtime.released_hashes import digest
from reframe_agents.trajectory import Trajectory
from reframe_env import InputError, Settings
from reframe_env.datasets import Data


def evaluate(
    policy: Policy,
    data: Data,
    *,
    settings: Settings | None = None,
    tool_gain: bool = False,
    dependence: bool = False,
    limit: int | None = None,
    seed: int = 0,
    batch_size: int = 64,
    on_batch: Callable[[Sequence[Trajectory]], None] | None = None,
    judge: Policy | None = None,
    intervals: bool = False,
    by: str | Sequence[str] = (),
) -> dict[str, Any]:
    """Play each question once with its tools, and return the scores, in percent.

    A score with nothing to average is None. `docs/evaluation.md` lists them.

    Args:
        settings: By default the policy's own, if it has any, or else the evaluation budgets.
        tool_gain: Also play each question without tools.
        dependence: Also run the five-condition study, where one call can fetch the evidence.
        limit: Use only the first so many questions.
        on_batch: Called with the trajectories of each batch, as played with tools.
        judge: Also give the scores with this policy's verdicts on the answers that do not match.
        intervals: Add a 95% interval for each score.
        by: Also give the scores for each value in these columns of the rows.
    """
    settings = settings or settings_of(policy) or Settings.for_evaluation()
    extras = Extras(tool_gain, dependence)
    plan = Plan(settings, data, limit=limit, extras=extras, seed=seed, batch_size=batch_size)
    columns = (by,) if isinstance(by, str) else tuple(by)
    plan.check(columns)

    rollouts = Rollouts(policy, settings, batch_size=batch_size)
    [questions] = plan.sets
    indices = range(questions.count)
    predictions = predict(rollouts, questions.samples, indices, on_batch, extras=extras, seed=seed)

    results: dict[str, Any] = {"version": VERSION}
    if settings.dialect != "qwen":
        results["dialect"] = settings.dialect
    if judge is None:
        return results | score(predictions, plan.sets, extras, intervals=intervals, by=columns)
    marker = Judge("", lambda: judge)
    marker.mark(marker.unmarked(judge_cases(predictions, plan.sets, extras)))
    results |= score(
        predictions, plan.sets, extras, verdicts=marker.accepts, intervals=intervals, by=columns
    )
    if results["judge_failed"]:
        results["judge_failure"] = marker.last_failure
    return results


def ask_the_rest(
    plan: Plan, policy: PolicySpec, journal: EvaluationJournal, *, workers: int = 1
) -> None:
    """Ask each question that has no whole prediction. If there is none, no model is loaded."""
    batches = list(plan.batches(journal.predictions))
    total = sum(questions.count for questions in plan.sets)
    done = total - sum(map(len, batches))
    if done:
        stderr.print(f"{journal.path} already holds {done} of the {total} predictions.")
    if batches:
        _require_media(plan, batches)
        _ask(plan, policy, journal, batches, workers)
    journal.describe(journal.manifest)


def ask_the_judge(
    spec: PolicySpec | None,
    journal: EvaluationJournal,
    sets: Sequence[QuestionSet],
    predictions: Sequence[Prediction],
) -> Judge | None:
    """Return the judge, with every verdict that it would give. Without `spec`, none is asked."""
    if spec is None:
        return kept_judge(journal)
    judge = _open_judge(spec, journal)
    cases = judge.unmarked(judge_cases(predictions, sets, journal.manifest.extras))
    if cases:
        with progress_bar("judge", len(cases)) as report:
            try:
                judge.mark(cases, report)
            except (InputError, OSError, *ENGINE_ERRORS) as error:
                # A bad key, or no memory to load the judge in, must not cost the strict scores.
                judge.last_failure = describe(error)
    return judge


def with_served_model(policy: PolicySpec, stored: Manifest | None) -> PolicySpec:
    """Return the policy, named.

    An endpoint that is down is taken to serve what it did, since it may not be needed.
    """
    try:
        return policy.named()
    except RequestError:
        if stored is None or stored.labels.get("model") != policy.model:
            raise
        return policy.model_copy(update={"served_model": stored.labels.get("served_model")})


def _require_media(plan: Plan, batches: Sequence[Batch]) -> None:
    due = {batch[0].part for batch in batches}
    for questions in plan.sets:
        if isinstance(questions, BenchmarkSet) and questions.name in due:
            questions.benchmark.require_media()


def _ask(
    plan: Plan,
    policy: PolicySpec,
    journal: EvaluationJournal,
    batches: Sequence[Batch],
    workers: int,
) -> None:
    total = sum(questions.count for questions in plan.sets)
    done = total - sum(map(len, batches))
    causes: list[str] = []
    streak = FailureStreak()
    answers = answer_batches(plan, policy, batches, journal.in_flight, workers)
    with progress_bar("eval", total, done) as report, closing(answers):
        for answered in answers:
            journal.add(answered.predictions, answered.records)
            failures = [known.failure for known in answered.predictions if known.failure]
            causes += failures
            done += len(answered.predictions)
            if len(failures) == len(answered.predictions):
                streak.fail(answered.new_failures)
            else:
                streak.succeed()
            report(done, f"{len(causes)} failed" if causes else "")
            if streak.too_long and done < total:
                kept = f" The same command goes on from here, in {journal.path}."
                raise InputError(
                    f"Stopped after {streak.length} failures in a row. {causes[-1]}"
                    + (kept if journal.path else "")
                )
    journal.forget_replies()
    if len(causes) == total:
        raise InputError(f"No question was answered. {causes[-1]}")


def _open_judge(spec: PolicySpec, journal: EvaluationJournal) -> Judge:
    """Return the judge with its kept verdicts, and note it. One that is down marks nothing."""
    manifest = journal.manifest
    failure = ""
    try:
        spec = spec.named()
    except RequestError as error:
        failure = str(error)
        if manifest.judge and manifest.judge.model == spec.model:
            spec = spec.model_copy(update={"served_model": manifest.judge.served_model})
    identity = spec.released_identity() if manifest.version == released.VERSION else spec.identity()
    note = JudgeNote(
        model=spec.model, served_model=spec.served_model, identity=digest(identity.items())
    )
    journal.describe(manifest.model_copy(update={"judge": note}))

    def load() -> Policy:
        return spec.load(evaluation_settings(spec.model))

    judge = Judge(note.identity, None if failure else load, journal.verdicts)
    judge.last_failure = failure
    return judge
