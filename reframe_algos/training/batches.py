"""The questions of each batch, in an order that the seed decides, with pictures decoded ahead."""

from collections.abc import Callable, Collection, Generator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import islice

from reframe_agents.runtime.seeds import derive_seed
from reframe_algos.training.rows import TrainingRows
from reframe_env import InputError, Sample
from reframe_env.errors import StorageError
from reframe_env.files.fingerprint import sample_fingerprint


@dataclass(frozen=True)
class Batch:
    """The usable questions of a batch, the tokens of each, and why each other one was skipped.

    Attributes:
        indices: Of each usable question's row.
        fingerprints: Of the usable rows that may come for the first time, by their indices.
    """

    samples: list[Sample] = field(default_factory=list)
    tokens: list[int] = field(default_factory=list)
    indices: list[int] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    fingerprints: dict[int, str] = field(default_factory=dict)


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
        self.seed = seed
        self.prepare = prepare
        self.part = part
        self._order = lru_cache(maxsize=2)(partial(rows.order, seed))

    def load(self, number: int) -> Batch:
        """Return a batch, from 0. Each epoch is shuffled afresh, and a batch may span two."""
        batch = Batch()
        for place_in_batch in self._own_places(self.size):
            epoch, place = divmod(number * self.size + place_in_batch, self.rows.count)
            self._add(batch, int(self._order(epoch)[place]), is_new=epoch == 0)
        return batch

    def load_more(self, number: int, draw: int, count: int, taken: Collection[int]) -> Batch:
        """Return up to `count` more questions for a batch, from the rows that are not `taken`.

        They come from a shuffle of their own, so that the later batches stay what they were.
        """
        order = self.rows.order(derive_seed(self.seed, "refill", number), draw)
        indices = list(islice((int(index) for index in order if index not in taken), count))
        in_first_epoch = number * self.size < self.rows.count
        batch = Batch()
        for place in self._own_places(len(indices)):
            self._add(batch, indices[place], is_new=in_first_epoch)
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

    def _own_places(self, size: int) -> range:
        rank, ranks = self.part
        return range(rank * size // ranks, (rank + 1) * size // ranks)

    def _add(self, batch: Batch, index: int, *, is_new: bool) -> None:
        try:
            sample = self.rows.samples[index]
            tokens = self.prepare(sample)
            if is_new:
                batch.fingerprints[index] = sample_fingerprint(sample)
        except StorageError:  # which is no row's fault
            raise
        except InputError as error:
            batch.skipped.append(str(error))
        else:
            batch.samples.append(sample)
            batch.tokens.append(tokens)
            batch.indices.append(index)
