"""All that was costly to find out: one small journal for each question or set of pictures."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from reframe_env.files.journal import Journal

VERSION = 2


class _Entry(BaseModel):
    key: str
    value: Any


def digest(*parts: object) -> str:
    """Return a hash of values' text. Release 0.1.0 made its seeds, file names and keys with it."""
    return hashlib.blake2b(ascii(parts).encode(), digest_size=16).hexdigest()


class Cache:
    """Workers on several machines need no lock, since each has rows of its own."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def read(self, name: str) -> dict[str, Any]:
        return {entry.key: entry.value for entry in Journal(self._path(name)).read(_Entry)}

    def add(self, name: str, key: str, value: Any) -> None:
        path = self._path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        # Waiting for the disk after each reply would cost more than a small model does.
        Journal(path).append([{"key": key, "value": value}], wait_for_disk=False)

    def read_released(self, name: str) -> dict[str, Any]:
        """Return what release 0.1.0 stored under a name."""
        entries = {}
        with suppress(FileNotFoundError):
            for line in self._path(name, version=1).read_bytes().splitlines():
                with suppress(ValueError, TypeError):  # a torn line is asked for again
                    key, value = json.loads(line)
                    entries[key] = value
        return entries

    def _path(self, name: str, version: int = VERSION) -> Path:
        return self.folder / f"v{version}" / name[:2] / f"{name}.jsonl"
