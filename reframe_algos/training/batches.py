"""The questions of each batch, in an order that the seed decides, with pictures decoded ahead."""

from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache, partial

from reframe_algos.training.rows import TrainingRows
from reframe_env import InputError, Sample
from reframe_env.errors import StorageError
from reframe_env.files.fingerprint import sample_fingerprint


@dataclass(frozen=True)
class Batch:
    """The usable questions of a batch, the tokens of each, and why each other one was skipped.

    Attributes:
        fingerprints: Of the usable rows that come for the first time, by their indices.
    """

    samples: list[Sample]
    tokens: list[int]
    skipped: list[str]
    fingerprints: dict[int, str]


class Batches:
    """Cuts an endless series of shuffled epochs into batches.

    Args:
        prepare: Gets a sample ready to be played and returns its tokens, or raises `InputError`.
        part: Which of how many ranks this is. Each loads its own part of every batch.
    """

    def __init__(
        self,
        rows: TrainingRows,
        size: int,
        seed: int,
        prepare: Callable[[Sample], int],
        part: tuple[int, int] = (0, 1),
    ) -> None:
        self.rows = rows
        self.size = size
        self.prepare = prepare
        self._order = lru_cache(maxsize=2)(partial(rows.order, seed))
        rank, ranks = part
        self._places = range(rank * size // ranks, (rank + 1) * size // ranks)

    def load(self, number: int) -> Batch:
        """Return a batch, from 0. Each epoch is shuffled afresh, and a batch may span two."""
        batch = Batch([], [], [], {})
        for position in (number * self.size + place for place in self._places):
            epoch, place = divmod(position, self.rows.count)
            index = int(self._order(epoch)[place])
            try:
                sample = self.rows.samples[index]
                tokens = self.prepare(sample)
                if epoch == 0:
                    batch.fingerprints[index] = sample_fingerprint(sample)
            except StorageError:  # which is no row's fault
                raise
            except InputError as error:
                batch.skipped.append(str(error))
            else:
                batch.samples.append(sample)
                batch.tokens.append(tokens)
        return batch

    def stream(self, numbers: range) -> Generator[Batch, None, None]:
        """Yield batches, loading each while the one before is being trained on."""
        with ThreadPoolExecutor(1, "reframe-batches") as pool:
            pending = [pool.submit(self.load, number) for number in numbers[:1]]
            for number in numbers:
                batch = pending.pop().result()
                if number + 1 in numbers:
                    pending.append(pool.submit(self.load, number + 1))
                yield batch
