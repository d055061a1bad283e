"""Writing and removing folders so that a kill or a full disk leaves each whole or absent."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError

from reframe_algos.team import ALONE, Team
from reframe_env import InputError
from reframe_env.files.writing import flush, scratch_for


@contextmanager
def whole_or_absent(folder: Path, team: Team = ALONE) -> Iterator[Path]:
    """Yield a scratch folder, which takes `folder`'s name once every rank has written its part."""
    scratch = scratch_for(folder)

    def begin() -> None:
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir(parents=True)

    def commit() -> None:
        for path in (*scratch.rglob("*"), scratch):
            flush(path)
        scratch.rename(folder)
        flush(folder.parent)

    try:
        team.lead(begin)
        yield scratch
        team.lead(commit)
    except OSError as error:
        shutil.rmtree(scratch, ignore_errors=True)
        raise InputError(
            f"{folder} could not be written ({error.strerror or error}). "
            "All that was saved before it is whole. "
            "Make room on the disk, or mend its permissions, and run the same command again."
        ) from None


@contextmanager
def as_os_errors() -> Iterator[None]:
    """safetensors and tokenizers report a full disk with errors of their own."""
    try:
        yield
    except Exception as error:
        if isinstance(error, SafetensorError) or "(os error " in str(error):
            raise OSError(str(error)) from None
        raise


def remove(folder: Path) -> None:
    """Remove a folder, of which no part stays under its name if this is cut short."""
    shutil.rmtree(scratch_for(folder), ignore_errors=True)
    shutil.rmtree(folder.rename(scratch_for(folder)))


def sweep(folder: Path) -> None:
    """Remove what a killed run was writing or removing in a folder."""
    for path in folder.glob(".*.partial"):
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink()
