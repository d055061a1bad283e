"""Writing and removing folders so that a kill or a full disk leaves each whole or absent."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError

from reframe_algos.team import ALONE, Team
from reframe_env import InputError
from reframe_env.errors import error_context
from reframe_env.files.text import MAX_YAML_BYTES, read_text
from reframe_env.files.versions import check_version
from reframe_env.files.writing import flush, scratch_for, write_whole

Note = TypeVar("Note", bound=BaseModel)


@contextmanager
def whole_or_absent(
    folder: Path, team: Team = ALONE, *, make_way: Callable[[], None] = lambda: None
) -> Iterator[Path]:
    """Yield a scratch folder, which takes `folder`'s name once every rank has written its part.

    Args:
        make_way: Moves an earlier `folder` away. It is called once the new one is on the disk.
    """
    scratch = scratch_for(folder)

    def begin() -> None:
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir(parents=True)

    def commit() -> None:
        for path in (*scratch.rglob("*"), scratch):
            flush(path)
        make_way()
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
    doomed = scratch_for(folder.with_name(f"{folder.name}.removed"))
    shutil.rmtree(doomed, ignore_errors=True)
    shutil.rmtree(folder.rename(doomed))


def set_aside(folder: Path, name: str) -> Path:
    """Rename a folder, with a number after the name if that is taken."""
    names = (folder.with_name(f"{name}-{number}" if number else name) for number in count())
    return folder.rename(next(path for path in names if not path.exists()))


def write_note(path: Path, note: BaseModel, exclude: set[str] | None = None) -> None:
    write_whole(path, note.model_dump_json(indent=1, exclude=exclude) + "\n")


def read_note(path: Path, kind: type[Note], version: int) -> Note:
    """Return what `write_note` wrote, whose field `version` may be no later than this one."""
    with error_context(str(path)):
        try:
            note = kind.model_validate_json(read_text(path, MAX_YAML_BYTES))
        except ValidationError:
            raise InputError("it is damaged. Restore it, or give another out=.") from None
        check_version(dict(note)["version"], version)
    return note


def sweep(folder: Path) -> None:
    """Remove what a killed run was writing or removing in a folder."""
    for path in folder.glob(".*.partial"):
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink()
