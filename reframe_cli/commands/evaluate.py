"""Score a model on a file of questions, or on the paper's benchmarks."""

import argparse
import json
from pathlib import Path
from typing import Any

from reframe_agents.engines.engine import ENGINES
from reframe_agents.engines.registry import DEFAULT_MODEL, evaluation_settings
from reframe_agents.engines.spec import PolicySpec
from reframe_agents.evaluation import released
from reframe_agents.evaluation.journal import (
    MARKDOWN,
    RESULTS,
    EvaluationJournal,
    read_manifest,
    require_evaluation,
)
from reframe_agents.evaluation.manifest import Manifest
from reframe_agents.evaluation.plan import Plan
from reframe_agents.evaluation.predictions import Extras, regrade
from reframe_agents.evaluation.results import is_complete, predictions_of, results_of, stored_set
from reframe_agents.evaluation.resume import open_journal
from reframe_agents.evaluation.run import ask_the_judge, ask_the_rest, with_served_model
from reframe_agents.judge import check_judge
from reframe_agents.models.notes import read_notes
from reframe_agents.runtime.failures import RequestError
from reframe_agents.runtime.progress import stderr
from reframe_cli import options
from reframe_cli.commands.score_tables import results_page
from reframe_cli.output import INCOMPLETE, markdown, print_json, print_page
from reframe_cli.report import report_on
from reframe_env import InputError, Settings
from reframe_env.benchmarks import BENCHMARKS, benchmark_settings, expand_names
from reframe_env.files.overrides import read_overrides
from reframe_env.files.privacy import without_home

# --rescore takes these from its folder.
_STORED = (
    "out",
    "limit",
    "tool_gain",
    "dependence",
    "seed",
    "media_root",
    "served_model",
    "engine_option",
    "adapter",
)
_GRADING = ("grader", "judge_model", "judge_served_model", "judge_key_variable")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument(
        "--data", help="a file of rows, or drawn tasks such as drawn:image,rows=100"
    )
    source.add_argument(
        "--benchmark",
        action="append",
        metavar="NAMES",
        help=f"image, video, all, or any of {', '.join(BENCHMARKS)}",
    )
    source.add_argument(
        "--rescore", type=Path, metavar="DIR", help="score an earlier --out again, with no model"
    )
    parser.add_argument("--root", metavar="DIR", help="where the benchmarks were downloaded")
    options.add_media_root(parser)
    parser.add_argument("--tool-gain", action="store_true", help="also score without tools")
    parser.add_argument(
        "--dependence",
        action="store_true",
        help="also swap the evidence for random or grey pictures",
    )
    parser.add_argument(
        "--by",
        action="append",
        default=[],
        metavar="COLUMN",
        help="also score each value in this column of the rows; repeatable",
    )
    parser.add_argument(
        "--limit",
        type=options.positive,
        metavar="N",
        help="use only the first N questions of each set",
    )
    parser.add_argument(
        "--batch-size",
        type=options.positive,
        metavar="N",
        help="episodes at a time (16, or 128 with vLLM)",
    )
    parser.add_argument(
        "--workers",
        type=options.positive,
        default=1,
        metavar="N",
        help="Ray actors, a GPU each (1)",
    )
    parser.add_argument(
        "--out",
        type=Path,
        metavar="DIR",
        help="keep predictions and results here, and resume from it (a folder in the cache)",
    )
    parser.add_argument(
        "--judge", metavar="MODEL", help="a model or an address, to mark answers that do not match"
    )
    parser.add_argument(
        "--judge-served-model", metavar="NAME", help="the model at the judge's address"
    )
    parser.add_argument(
        "--judge-option",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="for the judge's endpoint; repeatable",
    )
    options.add_settings(parser)


def run(arguments: argparse.Namespace) -> int:
    by = tuple(dict.fromkeys(arguments.by))
    results = _rescore(arguments, by) if arguments.rescore else _evaluate(arguments, by)
    page = results_page(results)
    if arguments.json:
        print_json(results)
        for warning in page.warnings:
            stderr.print(warning)
    else:
        print_page(page)
    return 0 if is_complete(results) else INCOMPLETE


def _evaluate(arguments: argparse.Namespace, by: tuple[str, ...]) -> dict[str, Any]:
    out = arguments.out and arguments.out.expanduser()
    stored = read_manifest(out)
    if stored and stored.version == released.VERSION and not EvaluationJournal(out).has_answers:
        stored = None  # it binds no later run
    plan = _read_plan(arguments, stored)
    plan.check(by)
    judge = _read_judge(arguments)
    policy = PolicySpec(
        **_given(arguments, "model", "served_model", "engine", "adapter", "device"),
        engine_options=read_overrides(arguments.engine_option),
    )
    policy = with_served_model(policy, stored)
    with open_journal(plan, policy, out) as journal:
        if out is None and journal.path:
            stderr.print(f"The replies are kept in {journal.path}.")
        ask_the_rest(plan, policy, journal, workers=arguments.workers)
        predictions = predictions_of(journal, plan.sets)
        marker = ask_the_judge(judge, journal, plan.sets, predictions)
        results = results_of(journal.manifest, plan.sets, predictions, marker, by)
        _save(results, journal, with_report=out is not None)
    return results


def _rescore(arguments: argparse.Namespace, by: tuple[str, ...]) -> dict[str, Any]:
    folder = arguments.rescore.expanduser()
    regrading = _read_regrading(arguments)
    require_evaluation(folder)
    judge = _read_judge(arguments)
    with EvaluationJournal.locked(folder) as journal:
        sets = [stored_set(journal, name, arguments.root) for name in journal.manifest.parts]
        predictions = predictions_of(journal, sets)
        if regrading:
            predictions = regrade(predictions, regrading)
        marker = ask_the_judge(judge, journal, sets, predictions)
        if regrading:  # the folder keeps the results of its own grader
            manifest = journal.manifest.graded_by(regrading.grader)
            results = results_of(manifest, sets, predictions, marker, by)
            return results | {"regraded_by": regrading.grader}
        results = results_of(journal.manifest, sets, predictions, marker, by)
        _save(results, journal, with_report=True)
    return results


def _save(results: dict[str, Any], journal: EvaluationJournal, *, with_report: bool) -> None:
    results = without_home(results)  # these two files are made to be shared
    journal.write(RESULTS, json.dumps(results, indent=2) + "\n")
    journal.write(MARKDOWN, markdown(results_page(results)))
    if with_report and journal.path:
        report_on(journal.path)
        stderr.print(f"The results are in {journal.path}.")


def _given(arguments: argparse.Namespace, *keys: str) -> dict[str, Any]:
    return {key: getattr(arguments, key) for key in keys if getattr(arguments, key) is not None}


def _read_plan(arguments: argparse.Namespace, stored: Manifest | None) -> Plan:
    if arguments.data is not None and arguments.root:
        raise InputError("--root is for --benchmark. For the media of --data, give --media-root.")
    if arguments.benchmark is not None and (arguments.media_root or not arguments.root):
        raise InputError(
            "--benchmark needs --root DIR, the folder that it was downloaded to, "
            "and no --media-root."
        )
    benchmarks = () if arguments.benchmark is None else expand_names(arguments.benchmark)
    changes = options.read_settings(arguments.settings)
    if stored and stored.version == released.VERSION:
        settings = released.settings_of(stored, arguments.model, changes)
    elif benchmarks:
        settings = benchmark_settings(read_notes(arguments.model), changes)
    else:
        settings = evaluation_settings(arguments.model, **changes)
    return Plan(
        settings,
        benchmarks=benchmarks,
        extras=Extras(arguments.tool_gain, arguments.dependence),
        batch_size=arguments.batch_size or ENGINES[arguments.engine].slots,
        **_given(arguments, "data", "media_root", "root", "limit", "seed"),
    )


def _read_regrading(arguments: argparse.Namespace) -> Settings | None:
    """Return the settings of another grader, if one is named. Refuse any other change."""
    changes = options.read_settings(arguments.settings)
    given = ["--" + key.replace("_", "-") for key in _STORED if getattr(arguments, key)]
    if arguments.model != DEFAULT_MODEL:
        given.append("--model")
    if arguments.engine != "transformers":
        given.append("--engine")
    grading = _GRADING if "grader" in changes else ()
    given += [f"env.{key}" for key in changes if key not in grading]
    if given:
        raise InputError(
            f"--rescore scores the folder's predictions as they were made. Leave out {given[0]}."
        )
    if changes.get("grader") == "auto":
        raise InputError(
            "env.grader=auto chooses by the rows, which --rescore does not read. "
            "Name a grader, such as standard."
        )
    return Settings().replace(**changes) if changes else None


def _read_judge(arguments: argparse.Namespace) -> PolicySpec | None:
    """Refuse now, and not after the questions, what can be refused without loading the judge."""
    served = arguments.judge_served_model
    chosen = read_overrides(arguments.judge_option)
    if arguments.judge is None:
        if served or chosen:
            raise InputError(
                "--judge-served-model and --judge-option describe a judge, and there is none. "
                "Add --judge."
            )
        return None
    judge = PolicySpec(
        model=arguments.judge, served_model=served, engine_options=chosen, device=arguments.device
    )
    check_judge(judge, "--judge")
    try:
        return judge.named()
    except RequestError as error:
        stderr.print(f"The judge will be tried again after the questions. {error}")
        return judge
