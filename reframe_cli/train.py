"""Train a model by a recipe."""

import argparse

from reframe_cli.output import print_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recipe", help="a YAML file, or a shipped name such as paper/image-rl or smolvlm/sft")
    parser.add_argument(
        "settings", nargs="*", default=[], metavar="KEY=VALUE", help="such as data=rows.jsonl steps=100"
    )


def run(arguments: argparse.Namespace) -> None:
    from reframe_algos import load_recipe, train

    model = train(load_recipe(arguments.recipe, arguments.settings))
    if arguments.json:
        print_json({"out": str(model.parent), "model": str(model)})
    else:
        print(f"The trained model is in {model}")
