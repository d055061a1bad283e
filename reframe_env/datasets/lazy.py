"""The base of sequences that make each item when it is asked for."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import TypeVar, overload

T = TypeVar("T")


class Lazy(Sequence[T]):
    @abstractmethod
    def _get(self, index: int) -> T:
        """Return the item at an index that is known to be in range."""

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> list[T]: ...
    def __getitem__(self, index: int | slice) -> T | list[T]:
        chosen = range(len(self))[index]
        if isinstance(chosen, int):
            return self._get(chosen)
        return [self._get(place) for place in chosen]
