"""Write a model as one ordinary folder, with its adapter merged and its settings kept."""

import argparse
from pathlib import Path

from reframe_cli import options
from reframe_cli.output import print_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model's or an adapter's folder or hub id")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new folder")
    parser.add_argument(
        "--adapter", metavar="MODULE:CLASS", help="your own Adapter, if it was trained with one"
    )
    options.add_settings(parser)


def run(arguments: argparse.Namespace) -> None:
    changes = options.read_settings(arguments.settings)
    from reframe_agents.models.export import export_model  # which loads torch

    written = export_model(arguments.model, arguments.out, adapter=arguments.adapter, **changes)
    if arguments.json:
        print_json(written)
        return
    merged = ", with its adapter merged" if written["merged"] else ""
    size = f"{written['bytes'] / 1e6:,.0f} MB of {written['dtype']}"
    print(f"Wrote {written['out']}: {size}{merged}.")
