"""A least-recently-used cache bounded in bytes."""

import threading
from collections.abc import Callable, Hashable
from operator import itemgetter
from typing import Generic, TypeVar

from cachetools import LRUCache

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

_ENTRY_BYTES = 1024  # keys and object headers, which outweigh the contents of a very small picture


class ByteCache(Generic[K, V]):
    """cachetools' LRU cache behind a lock. A value larger than the whole cache is not kept."""

    def __init__(self, max_bytes: float) -> None:
        self.max_bytes = max_bytes
        self._entries: LRUCache[K, tuple[V, int]] = LRUCache(max_bytes, getsizeof=itemgetter(1))
        self._lock = threading.Lock()

    @property
    def used_bytes(self) -> float:
        return self._entries.currsize

    def get(self, key: K) -> V | None:
        with self._lock:
            entry = self._entries.get(key)
        return None if entry is None else entry[0]

    def put(self, key: K, value: V, num_bytes: int) -> None:
        if num_bytes + _ENTRY_BYTES <= self.max_bytes:
            with self._lock:
                self._entries[key] = value, num_bytes + _ENTRY_BYTES

    def discard(self, unwanted: Callable[[K], bool]) -> None:
        """Drop the entries whose keys are `unwanted`."""
        with self._lock:
            for key in list(filter(unwanted, self._entries)):
                del self._entries[key]

    def __reduce__(self) -> tuple[type, tuple[float]]:
        return ByteCache, (self.max_bytes,)  # a copy of an environment starts with an empty cache
