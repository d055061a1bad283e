"""Score a model on a file of questions, or on the paper's benchmarks."""

import argparse
import json
from pathlib import Path
from typing import Any

from reframe_agents.engines.registry import DEFAULT_MODEL, evaluation_settings
from reframe_agents.evaluation.folder import MARKDOWN, RESULTS, Folder, require_evaluation
from reframe_agents.evaluation.plan import Plan, Player
from reframe_agents.evaluation.results import stored_parts
from reframe_agents.evaluation.run import check_judge, check_questions, predict, score
from reframe_agents.runtime.progress import stderr
from reframe_cli import options
from reframe_cli.commands.score_tables import results_page
from reframe_cli.output import markdown, print_json, print_page, printable
from reframe_cli.report import report_on
from reframe_env import InputError
from reframe_env.benchmarks import BENCHMARKS, expand_names
from reframe_env.files.overrides import read_overrides

# --rescore takes these from its folder.
_STORED = (
    *("out", "limit", "tool_gain", "dependence", "settings", "seed", "media_root"),
    *("served_model", "engine_option", "adapter"),
)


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
        "--limit",
        type=options.positive,
        metavar="N",
        help="use only the first N questions of each set",
    )
    parser.add_argument(
        "--batch-size",
        type=options.positive,
        default=16,
        metavar="N",
        help="episodes at a time (16)",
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
        help="keep predictions and results here, and resume from it",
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


def run(arguments: argparse.Namespace) -> None:
    plan = None if arguments.rescore else _read_plan(arguments)
    out = (out := arguments.rescore or arguments.out) and out.expanduser()
    if plan is None:
        _check_rescoring(arguments, out)
    judge = _read_judge(arguments)
    with Folder.locked(out) as folder:
        if plan:
            predict(plan, folder, workers=arguments.workers)
        results = score(folder, plan.parts if plan else stored_parts(folder, arguments.root), judge)
        page = results_page(results)
        folder.write(RESULTS, json.dumps(results, indent=2) + "\n")
        folder.write(MARKDOWN, markdown(page))
        if out:
            report_on(out)
            stderr.print(printable(f"The results are in {out}."))
    if arguments.json:
        print_json(results)
        for warning in page.warnings:
            stderr.print(printable(warning))
    else:
        print_page(page)


def _read_plan(arguments: argparse.Namespace) -> Plan:
    if arguments.data is not None and arguments.root:
        raise InputError("--root is for --benchmark. For the media of --data, give --media-root.")
    if arguments.benchmark is not None and (arguments.media_root or not arguments.root):
        raise InputError(
            "--benchmark needs --root DIR, the folder that it was downloaded to, and no --media-root."
        )

    def given(*keys: str) -> dict[str, Any]:
        return {key: value for key in keys if (value := getattr(arguments, key)) is not None}

    player = given("model", "served_model", "engine", "adapter", "device")
    plan = Plan(
        player=Player(**player, engine_options=read_overrides(arguments.engine_option)),
        settings=evaluation_settings(arguments.model, **options.read_settings(arguments.settings)),
        benchmarks=() if arguments.benchmark is None else expand_names(arguments.benchmark),
        **given(
            "data", "media_root", "root", "limit", "tool_gain", "dependence", "seed", "batch_size"
        ),
    )
    check_questions(plan)
    if plan.benchmarks and not arguments.out:
        stderr.print("Without --out, nothing is kept, and a run that stops cannot be resumed.")
    return plan


def _check_rescoring(arguments: argparse.Namespace, folder: Path) -> None:
    given = [key for key in _STORED if getattr(arguments, key)]
    given += ["model"] * (arguments.model != DEFAULT_MODEL) + ["engine"] * (
        arguments.engine != "transformers"
    )
    if given:
        name = "any setting" if given[0] == "settings" else "--" + given[0].replace("_", "-")
        raise InputError(
            f"--rescore scores the folder's predictions as they were made. Leave out {name}."
        )
    require_evaluation(folder)


def _read_judge(arguments: argparse.Namespace) -> Player | None:
    served = arguments.judge_served_model
    chosen = read_overrides(arguments.judge_option)
    if arguments.judge is not None:
        return check_judge(
            Player(
                model=arguments.judge,
                served_model=served,
                engine_options=chosen,
                device=arguments.device,
            )
        )
    if served or chosen:
        raise InputError(
            "--judge-served-model and --judge-option describe a judge, and there is none. Add --judge."
        )
    return None
