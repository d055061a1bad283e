"""Writing results.

A file is the old one or the new, whatever stops the writer, and a folder has one writer.
"""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from uuid import uuid4

from filelock import FileLock, Timeout

from reframe_env.errors import InputError


def user_cache() -> Path:
    """Return the folder for what can be made again."""
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser().absolute() / "reframe"


def hold_lock(path: Path, refusal: str) -> AbstractContextManager[object]:
    """Take a lock now, or raise `refusal`. The system frees it however the process ends."""
    try:
        return FileLock(path, blocking=False).acquire()
    except Timeout:
        raise InputError(refusal) from None


def write_whole(path: Path, text: str) -> None:
    """Replace a file with UTF-8 text, whose line ends stay as they are."""
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace", newline="\n")


@contextmanager
def replacing(path: Path, *, shared: bool = False) -> Iterator[Path]:
    """Yield a scratch file, which then replaces `path`.

    Args:
        shared: Several processes may write this file at once, as in a cache. The scratch file
            then has a name of its own, and nobody waits for it to reach the disk.
    """
    scratch = path.with_name(f"{uuid4().hex}.partial") if shared else scratch_for(path)
    try:
        yield scratch
        if not shared:
            flush(scratch)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def scratch_for(path: Path) -> Path:
    return path.with_name(f".{path.name}.partial")


def flush(path: Path) -> None:
    if os.name != "posix":  # Windows cannot open a folder
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
