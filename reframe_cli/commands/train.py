"""Train a model by a recipe."""

import argparse
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from reframe_cli import options
from reframe_cli.output import print_json, print_table
from reframe_cli.report import report_on

if TYPE_CHECKING:
    from reframe_algos import Recipe
    from reframe_algos.training.preflight import Plan

_PHASES = {
    "start": "only while loading",
    "held": "always",
    "rollout": "while sampling",
    "update": "while training",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "recipe", help="a YAML file, or a shipped name such as paper/image-rl or smolvlm/sft"
    )
    parser.add_argument(
        "settings",
        nargs="*",
        default=[],
        metavar="KEY=VALUE",
        help="such as data=rows.jsonl steps=100",
    )
    parser.add_argument(
        "--dry-run", action="store_true", help="check and print the recipe, and estimate its memory"
    )
    parser.add_argument(
        "--gpu-gb",
        type=options.positive,
        metavar="N",
        help="a GPU's memory, for --dry-run (this machine's, or 80)",
    )


def run(arguments: argparse.Namespace) -> None:
    from reframe_algos import load_recipe, train

    recipe = load_recipe(arguments.recipe, arguments.settings)
    if arguments.dry_run:
        _dry_run(recipe, arguments)
        return
    model = train(recipe)
    report = report_on(model.parent)
    if arguments.json:
        print_json(
            {"out": str(model.parent), "model": str(model), "report": report and str(report)}
        )
    else:
        print(
            f"The trained model is in {model}"
            + (f"\nCurves and episodes: {report}" if report else "")
        )


def _dry_run(recipe: "Recipe", arguments: argparse.Namespace) -> None:
    from reframe_algos.training.preflight import plan, plan_stages

    if not recipe.stages:
        planned = plan(recipe, arguments.gpu_gb)
        if arguments.json:
            print_json(_as_json(recipe, planned))
        else:
            _print_plan(recipe, planned)
        return

    stages = plan_stages(recipe, arguments.gpu_gb)
    if arguments.json:
        described = [{"name": name, **_as_json(*stage)} for name, stage in stages.items()]
        print_json({"stages": described, "peak_gb": max(item["peak_gb"] for item in described)})
        return
    for number, (name, stage) in enumerate(stages.items(), 1):
        print(f"# Stage {number} of {len(stages)}: {name}")
        _print_plan(*stage)


def _as_json(recipe: "Recipe", planned: "Plan") -> dict[str, Any]:
    from reframe_algos.recipes.schema import storable

    return {"recipe": storable(recipe), **asdict(planned), "peak_gb": planned.peak_gb}


def _print_plan(recipe: "Recipe", planned: "Plan") -> None:
    from reframe_algos.recipes.schema import recipe_text

    load = planned.load
    where = "GPU" if planned.card_gb else "worker"
    print(recipe_text(recipe))
    print(f"Rows: {planned.rows}. Steps: {planned.steps}. Workers: {recipe.workers}.")
    rows = [
        (f"{name}, {_PHASES[phase]}", f"{size / 1e9:.2f}")
        for phase, sizes in planned.memory.items()
        for name, size in sizes.items()
    ]
    title = (
        f"Estimated memory for each {where}, if an episode has {load.prompt} tokens of prompt, "
        f"{load.returned} "
        f"returned and {load.reply} generated:"
    )
    print_table(["", "GB"], [*rows, ("peak", f"{planned.peak_gb:.2f}")], title)
    if planned.card_gb and planned.peak_gb > planned.card_gb:
        print(
            f"That is more than {planned.card_gb:.0f} GB. "
            "Lower micro_batch_tokens or rollout_batch, or add workers."
        )
