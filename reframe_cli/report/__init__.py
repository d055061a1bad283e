"""Write one HTML page of runs' results, learning curves and episodes, which works offline."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from reframe_agents.runtime.progress import stderr
from reframe_cli.output import print_json, printable
from reframe_cli.report.limits import DEFAULT_MB, MOST_MB, Limits
from reframe_env import InputError
from reframe_env.plugins import load_object

FILE_NAME = "report.html"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "runs", nargs="+", type=Path, metavar="RUN", help="a run's folder, or a folder of runs"
    )
    parser.add_argument(
        "--out",
        type=Path,
        metavar="FILE",
        help=f"where the page goes ({FILE_NAME} in the first RUN)",
    )
    parser.add_argument(
        "--max-mb",
        type=int,
        default=DEFAULT_MB,
        metavar="N",
        help=f"the page's largest size, up to {MOST_MB}; a larger page holds more episodes, "
        "and more pictures at full size (%(default)s)",
    )
    parser.add_argument(
        "--id",
        action="append",
        default=[],
        dest="ids",
        metavar="ID",
        help="show the episodes of this question alone; repeatable",
    )
    parser.add_argument(
        "--media-root",
        type=Path,
        metavar="DIR",
        help="where the pictures and videos are now, if they have moved apart from the runs",
    )
    parser.add_argument(
        "--dialect", metavar="MODULE:CLASS", help="import your own dialect, if the runs used one"
    )


def run(arguments: argparse.Namespace) -> None:
    if arguments.dialect:
        load_object(arguments.dialect, "dialect")
    path = write_report(
        arguments.runs,
        arguments.out,
        max_mb=arguments.max_mb,
        ids=arguments.ids,
        media_root=arguments.media_root,
    )
    if arguments.json:
        print_json({"report": str(path), "bytes": path.stat().st_size})
    else:
        print(printable(f"The report is in {path}"))


def write_report(
    folders: Sequence[Path],
    out: Path | None = None,
    *,
    max_mb: int = DEFAULT_MB,
    ids: Sequence[str] = (),
    media_root: Path | None = None,
) -> Path:
    """Write a report on the runs in `folders`, by default in the first, and return its path."""
    from reframe_cli.report.page import write_page

    if not folders:
        raise InputError("There is no folder to report on. Give at least one run's.")
    paths = [Path(folder).expanduser() for folder in folders]
    path = Path(out).expanduser() if out else paths[0] / FILE_NAME
    root = Path(media_root).expanduser().absolute() if media_root else None
    if root and not root.is_dir():
        raise InputError(f"--media-root {root} is not a folder. Give the one that holds the media.")
    write_page(paths, path, Limits(max_mb), ids=ids, media_root=root)
    return path


def report_on(folder: Path) -> Path | None:
    """Write a report after a command. The run is safe by then, so a failure only warns."""
    try:
        return write_report([folder])
    except Exception as error:
        cause = str(error) if isinstance(error, InputError | OSError) else repr(error)
        stderr.print(
            printable(f"The run is saved in {folder}, but its report was not written: {cause}")
        )
        return None
