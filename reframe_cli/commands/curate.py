"""Build training data in Reframe-100K's layout, from the rows that a verifier model passes."""

import argparse
import math
from pathlib import Path
from typing import Any

from reframe_agents.engines.endpoint_client import is_endpoint
from reframe_agents.engines.registry import evaluation_settings
from reframe_agents.runtime.progress import stderr
from reframe_cli import options
from reframe_cli.output import INCOMPLETE, print_json, print_table
from reframe_env import InputError
from reframe_env.files.overrides import read_overrides

_STEPS = ("Pool", "Text alone", "Full input", "Evidence alone", "Review")
_MANY_UNANSWERED = 0.1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--data",
        action="append",
        required=True,
        help="our rows, Visual CoT, NExT-GQA or Charades-STA; repeatable",
    )
    add(
        "--media-root",
        action="append",
        metavar="DIR",
        help="where media paths start: once, or once for each --data",
    )
    add(
        "--out",
        type=Path,
        required=True,
        metavar="DIR",
        help="the dataset and its cache; give it again to resume",
    )
    options.add_model(parser)
    add(
        "--temperature", type=_temperature, default=1.0, help="of the verifier and the reviewer (1)"
    )
    add(
        "--reviewer",
        metavar="MODEL",
        help="who confirms a diagnosis (the model, with fresh samples)",
    )
    add(
        "--reviewer-served-model",
        metavar="NAME",
        help="the reviewer at that address, if it serves several",
    )
    add(
        "--reviewer-option",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="for its engine; repeatable",
    )
    add("--copy-media", action="store_true", help="copy the kept rows' media into the dataset")
    add(
        "--batch-size",
        type=options.positive,
        default=64,
        metavar="N",
        help="replies at a time (64)",
    )
    add(
        "--workers",
        type=options.positive,
        metavar="N",
        help="run on Ray Data, with N copies of the model",
    )
    add("--ray-address", metavar="ADDRESS", help="of a running cluster (a new, local one)")
    add(
        "settings",
        nargs="*",
        default=[],
        metavar="KEY=VALUE",
        help="such as too_easy_at=1 or env.video_frames=16",
    )


def run(arguments: argparse.Namespace) -> int:
    roots = arguments.media_root or [None]
    if len(roots) not in (1, len(arguments.data)):
        raise InputError(
            f"There are {len(roots)} of --media-root for {len(arguments.data)} of --data. "
            "Give one, or one for each."
        )
    if not arguments.reviewer and (arguments.reviewer_served_model or arguments.reviewer_option):
        raise InputError("The reviewer has options but no model. Name it with --reviewer.")
    env = options.read_settings([pair for pair in arguments.settings if pair.startswith("env.")])
    changes = read_overrides(pair for pair in arguments.settings if not pair.startswith("env."))
    # Its package loads torch, which a mistake above should not wait for.
    from reframe_algos.curation import Criteria, DataSource, Verifier, curate

    def verifier(model: str, **own: Any) -> Verifier:
        shared = {"device": arguments.device, "temperature": arguments.temperature}
        return Verifier(model, settings=evaluation_settings(model, **env), options=shared | own)

    criteria = Criteria(seed=arguments.seed).replace(**changes)
    is_all_or_nothing = criteria.rollouts == 1 or not arguments.temperature
    if is_all_or_nothing and None not in (criteria.too_hard_at, criteria.too_easy_at):
        raise InputError(
            "With one rollout, or at --temperature 0, a row's answers are all right or all wrong, "
            "so step 3 would drop every row. Sample several, or set too_easy_at=null."
        )
    model = verifier(
        arguments.model,
        adapter=arguments.adapter,
        engine=arguments.engine,
        served_model=arguments.served_model,
        engine_options=read_overrides(arguments.engine_option),
    )
    reviewer = None
    if arguments.reviewer:
        # An endpoint has no engine of ours, whichever runs the verifier.
        engine = {} if is_endpoint(arguments.reviewer) else {"engine": arguments.engine}
        reviewer = verifier(
            arguments.reviewer,
            served_model=arguments.reviewer_served_model,
            engine_options=read_overrides(arguments.reviewer_option),
            **engine,
        )
    report = curate(
        [DataSource(data, roots[place % len(roots)]) for place, data in enumerate(arguments.data)],
        model,
        arguments.out,
        criteria=criteria,
        reviewer=reviewer,
        copy_media=arguments.copy_media,
        batch_size=arguments.batch_size,
        workers=arguments.workers,
        ray_address=arguments.ray_address,
    )
    if report["unanswered"] > _MANY_UNANSWERED * report["answers"]:
        stderr.print(
            f"reframe: {report['unanswered']} of {report['answers']} replies held no answer, and "
            "counted as wrong. Raise env.turn_tokens, or for a small model set env.prompts=short."
        )
    if arguments.json:
        print_json(report)
    else:
        _print_funnel(report, arguments.out)
    if report["refused"]:
        stderr.print(
            f"reframe: the endpoint refused {report['refused']} row(s), which are left out. "
            "Run the command again to ask for those alone."
        )
        return INCOMPLETE
    return 0


def _temperature(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 up")
    return float(text)


def _print_funnel(report: dict[str, Any], out: Path) -> None:
    rows = []
    left = report["rows"]
    for name, step in zip(_STEPS, report["steps"], strict=True):
        for reason, count in step["dropped"].items():
            left -= count
            rows.append((f"{step['step']} {name}: {reason.replace('_', ' ')}", count, left))
    print_table(
        ["", "Dropped", "Left"],
        rows,
        f"{report['rows']} rows, model-labelled by {report['verifier']}",
    )
    for modality, labels in report["applicability"].items():
        kinds = ", ".join(f"{count} {label.replace('_', '-')}" for label, count in labels.items())
        print(f"{out / modality}.parquet: {kinds or 'no rows'}")
    print(f"{out / 'mix.parquet'} has all {report['kept']}.")
    print(f"{out / 'dropped.jsonl'} has the others.")
    print(f"This run asked the model for {report['model_calls']} replies.")
