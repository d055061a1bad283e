"""Compare methods on the tiny model, over five seeds. It takes up to an hour or two."""

import argparse
from importlib.util import find_spec
from pathlib import Path

from reframe_agents.runtime.progress import stderr
from reframe_cli.output import print_table
from reframe_env import InputError
from reframe_env.files.writing import write_whole
from reframe_env.plugins import how_to_install


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "settings",
        nargs="*",
        default=[],
        metavar="KEY=VALUE",
        help="such as study=boxes seeds=1,2",
    )
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("runs", "study"),
        metavar="DIR",
        help="resumed if it exists (runs/study)",
    )
    parser.add_argument(
        "--summary",
        action="store_true",
        help="only redo the tables and figure, from DIR/results.json",
    )


def run(arguments: argparse.Namespace) -> None:
    if arguments.summary and arguments.settings:
        raise InputError(
            f"--summary trains nothing, so {arguments.settings[0]} would have no effect. "
            "Leave one out."
        )
    from reframe_algos.study import summary
    from reframe_algos.study.protocol import read_protocol
    from reframe_algos.study.results import Results, RunScores
    from reframe_algos.study.runner import run_study

    def report(run: RunScores, done: int, total: int) -> None:
        name = f"{run.task}, seed {run.seed}, {run.base}, {run.condition}"
        stderr.print(
            f"Run {done} of {total} ({name}): accuracy {run.scores['accuracy']:.1f}", style="bold"
        )

    out = arguments.out.expanduser()
    if not arguments.summary:
        run_study(read_protocol(arguments.settings), out, report)
    results = Results.read(out / "results.json")
    design = results.protocol.design
    found = summary.columns(results)
    if not found:
        raise InputError(
            f"No seed has finished in {out}. Run the study without --summary to go on with it."
        )
    write_whole(out / "tables.md", summary.markdown(design, found))
    drawn = find_spec("matplotlib")
    if drawn:
        from reframe_algos.study.figure import draw_curves

        draw_curves(design, found, out / "curves.png")
    else:
        stderr.print(
            "The figure needs matplotlib, and then this command with --summary. "
            + how_to_install("study")
        )
    if arguments.json:
        print(results.model_dump_json())
        return
    for table in summary.tables(design, found, "accuracy"):
        print_table(table.header, table.rows, f"\n{table.title}")
    print(f"\n{summary.legend(found)}\n\nEvery measure: {out / 'tables.md'}")
    if drawn:
        print(f"Learning curves: {out / 'curves.png'}")
