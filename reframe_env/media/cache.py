"""A least-recently-used cache bounded in bytes."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

_ENTRY_BYTES = 1024  # keys and object headers, which outweigh the contents of a very small picture


class ByteCache(Generic[K, V]):
    """Safe to share between threads. A value larger than the whole cache is not kept."""

    def __init__(self, max_bytes: float) -> None:
        self.max_bytes = max_bytes
        self.used_bytes = 0
        self._entries: OrderedDict[K, tuple[V, int]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: K) -> V | None:
        with self._lock:
            entry = self._entries.get(key)
            if entry is None:
                return None
            self._entries.move_to_end(key)
            return entry[0]

    def put(self, key: K, value: V, num_bytes: int) -> None:
        num_bytes += _ENTRY_BYTES
        with self._lock:
            if num_bytes > self.max_bytes or key in self._entries:
                return
            self._entries[key] = value, num_bytes
            self.used_bytes += num_bytes
            while self.used_bytes > self.max_bytes:
                self.used_bytes -= self._entries.popitem(last=False)[1][1]

    def __reduce__(self) -> tuple[type, tuple[float]]:
        return ByteCache, (self.max_bytes,)  # a copy of an environment starts with an empty cache
