"""A whole evaluation: ask what has not been asked, judge what has not been judged, and score."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from reframe_agents.engines.endpoint_client import RequestError
from reframe_agents.engines.registry import BASELINES, evaluation_settings
from reframe_agents.evaluation.failures import ENGINE_ERRORS, MAX_FAILURES_IN_A_ROW, describe
from reframe_agents.evaluation.folder import Folder, JudgeNote, Manifest, Questions
from reframe_agents.evaluation.judge import Judge
from reframe_agents.evaluation.parts import BenchmarkPart, Part
from reframe_agents.evaluation.plan import Plan, Player, digest
from reframe_agents.evaluation.predictions import Prediction, require_answer
from reframe_agents.evaluation.results import results_of, sheets_of
from reframe_agents.evaluation.workers import Job, answer_here, answer_on_ray
from reframe_agents.models.names import is_hub_id
from reframe_agents.runtime.progress import progress_bar, stderr
from reframe_env import InputError


def check_questions(plan: Plan) -> None:
    """Refuse questions that are wrong throughout, without waiting for a model to load."""
    for part in plan.parts:
        if not isinstance(part, BenchmarkPart):
            require_answer(part.samples[0])


def predict(plan: Plan, folder: Folder, *, workers: int = 1) -> None:
    """Ask each question that the folder has no whole prediction for. If there is none, no model is loaded."""
    plan = plan.model_copy(update={"player": _named(plan.player, folder.manifest)})
    folder.start(manifest := _manifest(plan))
    jobs = [job for part in plan.parts for job in _jobs(plan, part, folder)]
    total = sum(part.count for part in plan.parts)
    due = sum(map(len, jobs))
    if due < total:
        stderr.print(f"{folder.path} already holds {total - due} of the {total} predictions.")
    if jobs:
        _ask(plan, folder, jobs, workers)
    folder.describe(manifest)


def score(folder: Folder, parts: Sequence[Part], judge: Player | None = None) -> dict[str, Any]:
    """Return the results of the folder's predictions, asking `judge` for any verdict that is not kept there."""
    marker = _seat(judge, folder) if judge else None
    sheets = sheets_of(folder, parts, marker)
    if marker and (cases := marker.unmarked(case for sheet in sheets for case in sheet.cases())):
        with progress_bar("judge", len(cases)) as report:
            try:
                marker.mark(cases, report)
            except (
                InputError,
                OSError,
                *ENGINE_ERRORS,
            ) as error:  # a bad key, or no memory to load the judge in
                marker.last_failure = describe(error)
    return results_of(folder, sheets)


def check_judge(judge: Player) -> Player:
    """Return the judge, named. What can be refused without loading it is refused now, and not after the questions."""
    if judge.model in BASELINES:
        raise InputError(
            f"--judge is {judge.model}, which reads no text. Give a model or an endpoint's address."
        )
    if judge.runs_here and judge.folder is None and not is_hub_id(judge.model):
        raise InputError(
            f"--judge {judge.model} is not a folder, a hub id or an address. Check the name."
        )
    if judge.runs_here and (judge.served_model or judge.engine_options):
        raise InputError(
            "--judge-served-model and --judge-option are for an endpoint. Give --judge its address."
        )
    try:
        return judge.named()
    except RequestError as error:
        stderr.print(f"The judge will be tried again after the questions. {error}")
        return judge


def _ask(plan: Plan, folder: Folder, jobs: Sequence[Job], workers: int) -> None:
    for part in plan.parts:
        if isinstance(part, BenchmarkPart) and any(job[0].part == part.name for job in jobs):
            part.benchmark.require_media()

    total = sum(part.count for part in plan.parts)
    done = total - sum(map(len, jobs))
    failed = 0
    in_a_row = 0
    failure = ""
    batches = (
        answer_on_ray(plan, jobs, workers)
        if workers > 1
        else answer_here(plan, jobs, folder.in_flight)
    )
    with progress_bar("eval", total, done) as report, closing(batches):
        for batch in batches:
            folder.add(batch)
            failures = [
                prediction.failure for prediction in batch.predictions if prediction.failure
            ]
            done = done + len(batch.predictions)
            failed = failed + len(failures)
            failure = [failure, *failures][-1]
            in_a_row = in_a_row + batch.outages if len(failures) == len(batch.predictions) else 0
            report(done, f"{failed} failed" if failed else "")
            if in_a_row >= MAX_FAILURES_IN_A_ROW and done < total:
                kept = (
                    f" The same command will go on from here, in {folder.path}."
                    if folder.path
                    else ""
                )
                raise InputError(f"Stopped after {in_a_row} failures in a row. {failure}{kept}")
    if failed == total:
        raise InputError(f"No question was answered. {failure}")


def _seat(player: Player, folder: Folder) -> Judge:
    """Return the judge with the verdicts that the folder keeps, and note it there. One that is down marks nothing."""
    assert folder.manifest
    earlier = folder.manifest.judge
    failure = ""
    try:
        player = player.named()
    except RequestError as error:
        failure = str(error)
        if earlier and earlier.model == player.model:
            player = player.model_copy(update={"served_model": earlier.served_model})
    note = JudgeNote(
        model=player.model,
        served_model=player.served_model,
        identity=digest(player.identity().items()),
    )
    folder.describe(folder.manifest.model_copy(update={"judge": note}))
    load = None if failure else lambda: player.load(evaluation_settings(player.model))
    judge = Judge(note.identity, load, folder.verdicts)
    judge.last_failure = failure
    return judge


def _named(player: Player, earlier: Manifest | None) -> Player:
    """An endpoint that is down is taken to serve what it did, since it may not be needed."""
    try:
        return player.named()
    except RequestError:
        if earlier is None or earlier.labels.get("model") != player.model:
            raise
        return player.model_copy(update={"served_model": earlier.labels.get("served_model")})


def _manifest(plan: Plan) -> Manifest:
    labels = {
        "model": plan.player.model,
        "served_model": plan.player.served_model,
        "data": plan.data,
    }
    return Manifest(
        labels={key: label for key, label in labels.items() if label},
        conditions=plan.conditions(),
        parts={
            part.name: Questions(digest=plan.questions_digest(part), count=part.count)
            for part in plan.parts
        },
        root=plan.root and str(Path(plan.root).expanduser().absolute()),
        tool_gain=plan.tool_gain,
        dependence=plan.dependence,
    )


def _jobs(plan: Plan, part: Part, folder: Folder) -> list[Job]:
    """Return the open questions of each batch. Batches keep their bounds, so that a resumed run rounds as before."""
    known = [
        folder.predictions.get((part.name, i)) or Prediction(part.name, i)
        for i in range(part.count)
    ]
    batches = (
        known[start : start + plan.batch_size] for start in range(0, part.count, plan.batch_size)
    )
    jobs = (
        [p for p in b if not p.covers(tool_gain=plan.tool_gain, dependence=plan.dependence)]
        for b in batches
    )
    return [job for job in jobs if job]
