"""Run the whole method on a tiny model, with no download."""

import argparse
from pathlib import Path

from reframe_agents.runtime.progress import stderr
from reframe_cli.output import print_json, print_table
from reframe_cli.report import report_on

_COLUMNS = {
    "image_accuracy": "images",
    "video_accuracy": "video",
    "tool_gain": "tool gain",
    "dependence": "dependence",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--baselines", action="store_true", help="also train outcome GRPO, Mix-RL and vanilla MOPD"
    )
    parser.add_argument(
        "--neglect",
        action="store_true",
        help="first teach the base model to ignore what tools return",
    )
    parser.add_argument(
        "--seed", type=int, default=0, help="decides the base model and all its training (0)"
    )
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="where the models and results go (runs/demo-SEED)"
    )


def run(arguments: argparse.Namespace) -> None:
    stderr.print(
        "Reframe's demo: pretrain a tiny Qwen, train two specialists by GD-GRPO, "
        "and distil them by OG-MOPD."
    )
    from reframe_algos.demo.stages import Demo

    out = arguments.out or Path("runs", f"demo-{arguments.seed}{'-neglect' * arguments.neglect}")
    demo = Demo(out, seed=arguments.seed, neglect=arguments.neglect)
    if demo.results["models"]:
        stderr.print(
            f"Keeping the models that are already in {out}. Remove it to train them again."
        )
    for name, scores in demo.run(baselines=arguments.baselines):
        shown = (
            f"{label} {scores[key]:.1f}"
            for key, label in _COLUMNS.items()
            if scores[key] is not None
        )
        stderr.print(f"{name}: {', '.join(shown)}", style="bold")
    picture = demo.draw_student()
    report = report_on(out)
    if arguments.json:
        print_json(demo.results)
        return
    models = demo.results["models"]
    title = (
        f"\nPercent, on {models['base']['n']} held-out questions a task. "
        "Tool gain and dependence are for images."
    )
    rows = [[name, *(scores[key] for key in _COLUMNS)] for name, scores in models.items()]
    if arguments.neglect:
        rows[0][0] = "base (planted neglect)"
    print_table(["model", *_COLUMNS.values()], rows, title)
    print(f"\nThe student at work: {picture}\nModels and logs: {out}")
    if report:
        print(f"Curves and episodes, to open in a browser: {report}")
