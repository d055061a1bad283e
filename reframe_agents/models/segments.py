"""A context as a model sees it: runs of token ids, and pictures."""

from collections.abc import Iterable
from dataclasses import dataclass

from reframe_env import View


@dataclass(frozen=True, slots=True)
class Visual:
    """A grid of placeholder tokens and the views that fill it: a picture, or merged frames."""

    views: tuple[View, ...]
    rows: int
    columns: int

    def __len__(self) -> int:
        return self.rows * self.columns


Segment = tuple[int, ...] | Visual


def num_tokens(segments: Iterable[Segment]) -> int:
    return sum(map(len, segments))


def visuals_in(segments: Iterable[Segment]) -> list[Visual]:
    return [segment for segment in segments if isinstance(segment, Visual)]
