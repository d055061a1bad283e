"""The hashes by which release 0.1.0 knew the inputs of what it stored. They must not change."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path

_BLOCK_BYTES = 2**16
_BLOCKS = 2**10


def digest(items: Iterable[object]) -> str:
    text = json.dumps(list(items), sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def sampled_hash(path: Path) -> str:
    """Hash a file of up to 64 MB whole, and a larger one by its size and blocks all through it."""
    size = path.stat().st_size
    hashed = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        for start in range(0, size, max(_BLOCK_BYTES, size // _BLOCKS)):
            file.seek(start)
            hashed.update(file.read(_BLOCK_BYTES))
    return hashed.hexdigest()
