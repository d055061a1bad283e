"""Finding a run's media again, after its project has been renamed or moved."""

from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

from reframe_env import Source


def find_file(source: Source, run_folder: Path, media_root: Path | None = None) -> str:
    """Return where a source's file is now, or its stored path if it is nowhere to be found.

    A record holds an absolute path. After a move, the end of that path still leads to the file
    from some folder above the run's. A rename keeps a file's time, so that settles any doubt.
    """
    if source.kind not in ("image", "video"):
        return source.location
    if _is_file(Path(source.location)):
        return str(Path(source.location).resolve())  # so that links to one file share its pictures
    found = [path for path in _places(source.location, run_folder, media_root) if _is_file(path)]
    unchanged = [path for path in found if path.stat().st_mtime_ns == source.modified_ns]
    best = unchanged or found
    return str(best[0]) if best else source.location


def has_other_time(source: Source) -> bool:
    """Return whether a file has been written or copied since the run read it."""
    path = Path(source.location)
    if source.modified_ns is None or not _is_file(path):
        return False
    return path.stat().st_mtime_ns != source.modified_ns


def _places(location: str, run_folder: Path, media_root: Path | None) -> Iterator[Path]:
    """Yield the likeliest first: under the user's root, and by the longest end of the path."""
    parts = PureWindowsPath(location).parts[1:]  # which takes both kinds of slash
    endings = [parts[start:] for start in range(len(parts))]
    if media_root:
        yield from (media_root.joinpath(*ending) for ending in endings)
    for ending in endings:
        yield from (folder.joinpath(*ending) for folder in (run_folder, *run_folder.parents))


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # such as another user's folder
        return False
