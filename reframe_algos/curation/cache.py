"""Everything that was costly to find out, on disk: one small file for each question or set of pictures.

Entries are only ever appended, so workers on several machines need no lock, and a kill tears at most one line.
"""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

VERSION = 1


def digest(*parts: object) -> str:
    return hashlib.blake2b(ascii(parts).encode(), digest_size=16).hexdigest()


class Cache:
    def __init__(self, folder: Path) -> None:
        self.folder = folder / f"v{VERSION}"

    def read(self, name: str) -> dict[str, Any]:
        entries = {}
        with suppress(FileNotFoundError):
            for line in self._path(name).read_bytes().splitlines():
                with suppress(ValueError, TypeError):  # a torn line is asked for again
                    key, value = json.loads(line)
                    entries[key] = value
        return entries

    def add(self, name: str, key: str, value: Any) -> None:
        path = self._path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab", buffering=0) as file:
            file.write(
                b"\n" + json.dumps([key, value]).encode()
            )  # the break comes first, to close a torn line

    def _path(self, name: str) -> Path:
        return self.folder / name[:2] / f"{name}.jsonl"
