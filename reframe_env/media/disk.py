"""A folder of files, bounded in bytes, that several processes fill at once."""

import os
import re
import shutil
import time
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from filelock import FileLock

from reframe_env.files.writing import replacing, user_cache
from reframe_env.rules.settings import Settings

# Nothing with another name is ever counted or deleted.
_OURS = re.compile(r"[0-9a-f]{32}[-.][\w.]+")
# Every file's modification time, so that one written again gives an equal `Source`.
_WRITTEN_NS = 10**18
_BLOCK_BYTES = 4096
_SLACK = 0.1  # a sweep frees this share, so that the folder is listed rarely


def cache_root(settings: Settings) -> Path:
    if settings.cache_dir is not None:
        return Path(settings.cache_dir).expanduser().absolute()
    return user_cache()


def cost_bytes(data: bytes | memoryview) -> int:
    return len(data) + _BLOCK_BYTES


class DiskCache:
    """Drops the least recently used files to stay within `disk_cache_mb`.

    Writers keep a running total under a lock, and readers take none. A file's name starts with
    32 hexadecimal digits.

    Args:
        name: The folder, within the cache's root.
        spare_s: A file that was used this recently is kept, even if the folder outgrows its bound.
    """

    def __init__(self, name: str, settings: Settings, *, spare_s: float = 0) -> None:
        self.folder = cache_root(settings) / name
        self.max_bytes = int(settings.disk_cache_mb * 2**20)
        self.spare_s = spare_s

    def find(self, name: str) -> Path | None:
        """Return the file if it is there, and count it as used."""
        path = self.folder / name
        try:
            os.utime(path, ns=(time.time_ns(), _WRITTEN_NS))
        except FileNotFoundError:
            return None
        except OSError:  # it is another user's, or its disk is read-only
            return path if os.access(path, os.R_OK) else None
        return path

    def write(self, files: Mapping[str, bytes | memoryview], *, leave_bytes: int = 0) -> None:
        """Store files. Raises `OSError` if the disk refuses, or has under `leave_bytes` free.

        They are written in place, which costs half as much as renaming, so a reader must check that
        one is whole.
        """
        with self._locked():
            if shutil.disk_usage(self.folder).free < leave_bytes:
                raise OSError("its disk is nearly full")
            self._reserve(sum(map(cost_bytes, files.values())))
            for name, data in files.items():
                (self.folder / name).write_bytes(data)

    def write_chunks(self, name: str, num_bytes: int, chunks: Iterable[bytes]) -> None:
        """Store a file of any size, whole or not at all, without making other writers wait."""
        with self._locked():
            self._reserve(num_bytes + _BLOCK_BYTES)
        with replacing(self.folder / name, shared=True) as scratch:
            with scratch.open("wb") as file:
                file.writelines(chunks)
            os.utime(scratch, ns=(time.time_ns(), _WRITTEN_NS))

    def _locked(self) -> AbstractContextManager[object]:
        # The pictures may be private.
        self.folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder.mkdir(exist_ok=True)
        return FileLock(self.folder / "lock").acquire(timeout=60, poll_interval=0.002)

    def _reserve(self, num_bytes: int) -> None:
        """Add to the total before writing. A killed writer leaves it too high, until a sweep."""
        descriptor = os.open(self.folder / "total", os.O_RDWR | os.O_CREAT, 0o666)
        with os.fdopen(descriptor, "r+b") as ledger:
            try:
                used, sweep_at = map(int, ledger.read().split())
            except ValueError:
                used, sweep_at = self._sweep(num_bytes)
            if used + num_bytes > max(self.max_bytes, sweep_at):
                used, sweep_at = self._sweep(num_bytes)
            ledger.seek(0)
            ledger.write(b"%20d %20d\n" % (used + num_bytes, sweep_at))

    def _sweep(self, needed_bytes: int) -> tuple[int, int]:
        """Delete the stalest files.

        Return the bytes left and, if spared files fill the folder, the total at which to try again.
        """
        files = []
        for entry in os.scandir(self.folder):
            if _OURS.fullmatch(entry.name):
                with suppress(FileNotFoundError):
                    status = entry.stat()
                    files.append((status.st_atime_ns, status.st_size + _BLOCK_BYTES, entry.name))
        used = sum(size for _, size, _ in files)
        for used_ns, size, name in sorted(files):
            if used + needed_bytes <= self.max_bytes * (1 - _SLACK):
                break
            if self.spare_s and time.time() - used_ns / 1e9 < self.spare_s:
                return used, int((used + needed_bytes) * (1 + _SLACK))
            (self.folder / name).unlink(missing_ok=True)
            used -= size
        return used, 0
