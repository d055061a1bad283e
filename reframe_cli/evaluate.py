"""Score a model on a file of questions."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

from reframe_agents import Trajectory, evaluate
from reframe_agents.engines.remote import EndpointPolicy
from reframe_agents.evaluation.scores import require_answer
from reframe_agents.load import evaluation_settings
from reframe_agents.progress import progress_bar
from reframe_agents.records import write_records
from reframe_cli import options
from reframe_cli.output import print_json, print_table
from reframe_env import InputError, load_dataset

_LABELS = {
    "accuracy": "Accuracy",
    "image_accuracy": "  on images",
    "video_accuracy": "  on video",
    "call_rate": "Episodes with a call",
    "iou": "Overlap of valid calls with the evidence",
    "invalid_rate": "Badly formed final turns",
    "unreadable_rate": "Calls that could not be read",
    "direct_accuracy": "Accuracy without tools",
    "tool_gain": "Tool gain",
    "dependence": "Observation dependence",
}
_CONDITIONS = {
    "direct": "without tools",
    "natural": "with its own calls",
    "gt": "given the evidence",
    "random": "given another region",
    "blank": "given grey",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    parser.add_argument("--data", required=True, help="a file of rows, or drawn tasks such as drawn:image,rows=100")
    options.add_media_root(parser)
    parser.add_argument("--tool-gain", action="store_true", help="also score without tools")
    parser.add_argument("--dependence", action="store_true", help="also swap the evidence for a random or a grey crop")
    parser.add_argument("--limit", type=options.positive, metavar="N", help="use only the first N questions")
    parser.add_argument("--batch-size", type=options.positive, default=16, metavar="N", help="episodes at a time (16)")
    parser.add_argument("--out", type=Path, metavar="DIR", help="write results.json and the trajectories here")
    options.add_settings(parser)


def run(arguments: argparse.Namespace) -> None:
    settings, out = evaluation_settings(arguments.model, **options.read_settings(arguments.settings)), arguments.out
    samples = load_dataset(arguments.data, settings, media_root=arguments.media_root)
    require_answer(samples[0])  # a file that is wrong throughout should not wait for the model to load
    if out and ((out / "results.json").exists() or (out / "recipe.yaml").exists()):
        raise InputError(f"{out} already holds results. Give another --out, or remove it.")
    if out:
        out.mkdir(parents=True, exist_ok=True)
    policy, done = options.read_policy(arguments, settings), 0

    def record(trajectories: Sequence[Trajectory]) -> None:
        nonlocal done
        if out:
            write_records(out / "trajectories" / "eval.jsonl", trajectories, append=done > 0)
        done += len(trajectories)
        report(done, "")

    with progress_bar("eval", min(len(samples), arguments.limit or len(samples))) as report:
        chosen = {key: getattr(arguments, key) for key in ("tool_gain", "dependence", "limit", "seed", "batch_size")}
        scores = evaluate(policy, samples, settings=settings, on_batch=record, **chosen)
    scores |= {"model": arguments.model, "data": arguments.data}
    if isinstance(policy, EndpointPolicy):
        scores["served_model"] = policy.endpoint.model
    if out:
        (out / "results.json").write_text(json.dumps(scores, indent=2) + "\n", encoding="utf-8")
    if arguments.json:
        print_json(scores)
        return
    rows = [(label, scores[key]) for key, label in _LABELS.items() if key in scores]
    if conditions := scores.get("conditions"):
        rows += [(f"  accuracy {label} (n={conditions['n']})", conditions[key]) for key, label in _CONDITIONS.items()]
    print_table(["", "%"], rows, f"{arguments.model} on {scores['n']} questions of {arguments.data}")
