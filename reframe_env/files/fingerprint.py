"""Fingerprints by content, which decide whether stored work was made from the same inputs.

A fingerprint is 32 hexadecimal digits. No path and no time enters one, so a project that was moved
or copied has the fingerprints that it had.
"""

import dataclasses
import hashlib
import json
import math
import os
import stat
import time
from collections.abc import Iterable, Mapping, Sequence, Set
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from pydantic import BaseModel

from reframe_env.errors import InputError, MediaError
from reframe_env.files.writing import user_cache
from reframe_env.rules.sample import Sample
from reframe_env.rules.view import Source

MAX_MEDIA_BYTES_READ = 2**31
_OPENING_BYTES = 2**16  # what opening a file costs, as bytes read
_MIN_BYTES_KEPT_ON_DISK = 2**23
_COARSEST_CLOCK_NS = 2 * 10**9  # FAT keeps times to two seconds
_DIGITS = 32

Stamp = tuple[int, int, int, int]


@runtime_checkable
class Described(Protocol):
    """A dataset that can be fingerprinted without making every sample."""

    def describe(self) -> tuple[object, Iterable[str]]:
        """Return a value that decides the rows, and the media files that they name, in order."""


def fingerprint(*values: object) -> str:
    """Return the fingerprint of JSON values, bytes, dataclasses and pydantic models.

    A `Path` stands for what its file or folder holds, and a `Source` for its file's content,
    wherever they are nested. So views, samples and messages with pictures can be given as they
    are. A dataclass's field that has its default is left out: adding one changes no fingerprint.
    """
    return _hash(json.dumps(_plain(values), sort_keys=True).encode())


def file_fingerprint(path: str | os.PathLike[str]) -> str:
    """Return the fingerprint of all of a file's bytes. An unchanged file is not read again."""
    try:
        status = Path(path).stat()
        if not stat.S_ISREG(status.st_mode):  # reading a pipe would wait for ever
            raise InputError(f"{path} is not a file. Check the path.")
        # A file that changed within the clock's last tick could change again and keep its times.
        now_ns = time.time_ns()
        age_ns = min(abs(now_ns - status.st_mtime_ns), abs(now_ns - status.st_ctime_ns))
        if age_ns < _COARSEST_CLOCK_NS:
            return _read(path)
        return _remembered(str(Path(path).absolute()), file_stamp(status))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def folder_fingerprint(folder: str | os.PathLike[str], *, ignore: Sequence[str] = ()) -> str:
    """Return the fingerprint of the names and contents of the files in and below a folder.

    Args:
        ignore: Glob patterns of files that do not count, such as "*.md". Hidden files and
            folders, such as `.git`, never do.
    """
    folder = Path(folder)
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Check the path.")
    files = {
        path.relative_to(folder).as_posix(): file_fingerprint(path)
        for path in _files_below(folder)
        if not any(map(path.relative_to(folder).match, ignore))
    }
    return fingerprint(files)


def sample_fingerprint(sample: Sample) -> str:
    """Return the fingerprint of all of a sample but its id, which may be only its row's number."""
    return fingerprint(dataclasses.replace(sample, id=""))


def dataset_fingerprint(samples: Sequence[Sample]) -> str:
    """Return the fingerprint of a dataset's rows, in order, and of their media.

    It covers no settings, and a bad row or a missing picture does not make it raise. Every media
    file counts by its content while they add up to `MAX_MEDIA_BYTES_READ`. Beyond that, every file
    counts by its size, and an evenly spread share of about that many bytes by content as well.
    """
    if not isinstance(samples, Described):
        return fingerprint([sample_fingerprint(sample) for sample in samples])
    rows, files = samples.describe()
    sizes = _sizes(files)
    contents = []
    for file in [file for file, size in sizes.items() if size is not None][:: _stride(sizes)]:
        try:
            contents.append(file_fingerprint(file))
        except InputError:
            contents.append("unreadable")
    return fingerprint(rows, json.dumps(list(sizes.values())), contents)


def covers_all_media(samples: Sequence[Sample]) -> bool:
    """Return whether `dataset_fingerprint` reads every media file. If not, check rows singly."""
    return not isinstance(samples, Described) or _stride(_sizes(samples.describe()[1])) == 1


def file_stamp(status: os.stat_result) -> Stamp:
    """Return what changes whenever a file does. A copying tool can set mtime, but not ctime."""
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _plain(value: Any) -> Any:
    """Return a value as JSON, with every file replaced by its fingerprint."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, Set):
        return sorted(map(fingerprint, value))
    if isinstance(value, bytes):
        return {"bytes": _hash(value)}
    if isinstance(value, Path):
        return {"content": (folder_fingerprint if value.is_dir() else file_fingerprint)(value)}
    if isinstance(value, BaseModel):
        return _plain(value.model_dump())
    if isinstance(value, Source):
        value = _without_path(value)
    if dataclasses.is_dataclass(value):
        return _changed_fields(value)
    if hasattr(value, "tobytes"):  # an array or a picture, whose text shows only a part of it
        return [_hash(value.tobytes()), _plain(getattr(value, "shape", None) or value.size)]
    return str(value)  # dates and decimals, from a table's other columns


def _changed_fields(value: Any) -> dict[str, Any]:
    changed = {}
    for field in dataclasses.fields(value):
        default = field.default
        if field.default_factory is not dataclasses.MISSING:
            default = field.default_factory()
        if getattr(value, field.name) != default:
            changed[field.name] = _plain(getattr(value, field.name))
    return changed


def _without_path(source: Source) -> Source:
    if source.kind not in ("image", "video"):
        return source
    try:
        content = file_fingerprint(source.location)
    except InputError as error:
        raise MediaError(str(error)) from None
    return dataclasses.replace(source, location=content, modified_ns=None)


@lru_cache(maxsize=2**16)
def _remembered(path: str, stamp: Stamp) -> str:
    """Return a file's fingerprint. A large file's is also kept on disk, for the next process."""
    if stamp[1] < _MIN_BYTES_KEPT_ON_DISK:
        return _read(path)
    note = user_cache() / "fingerprints" / _hash(os.fsencode(path))
    with suppress(OSError, ValueError, TypeError):
        noted_stamp, digest = json.loads(note.read_bytes())
        if tuple(noted_stamp) == stamp:
            return str(digest)
    digest = _read(path)
    with suppress(OSError):  # without the note, the file is only read again
        note.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        note.parent.mkdir(exist_ok=True)
        note.write_text(json.dumps([stamp, digest]))
    return digest


def _read(path: str | os.PathLike[str]) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:_DIGITS]


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:_DIGITS]


def _sizes(files: Iterable[str]) -> dict[str, int | None]:
    return {file: _size(file) for file in dict.fromkeys(files)}


def _stride(sizes: Mapping[str, int | None]) -> int:
    cost_bytes = sum(size + _OPENING_BYTES for size in sizes.values() if size is not None)
    return max(1, math.ceil(cost_bytes / MAX_MEDIA_BYTES_READ))


def _size(file: str) -> int | None:
    try:
        return os.stat(file).st_size  # noqa: PTH116, since a million Paths take seconds to make
    except (OSError, ValueError):
        return None


def _files_below(folder: Path) -> Iterable[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        yield from (Path(parent, name) for name in names if not name.startswith("."))
