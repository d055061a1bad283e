"""The processes that train together. These classes serve one, and `distributed` has many."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TypeVar

from safetensors.torch import save_file
from torch import Tensor

from reframe_agents.models.model import Model
from reframe_agents.scoring.scorer import Scorer
from reframe_env import InputError

T = TypeVar("T")


class Layout:
    """Where the weights lie. Every rank must call each method, in the same order."""

    def shard(self, model: Model) -> None:
        """Leave this rank with its share of a model's weights."""

    def whole(self, model: Model) -> AbstractContextManager[None]:
        """Give every rank all of the weights for a while, so that each runs at its own pace."""
        return nullcontext()

    def scorer(self, scorer: Scorer) -> Scorer:
        return scorer

    def full(self, tensor: Tensor) -> Tensor:
        """Return the whole of a tensor, on every rank."""
        return tensor

    def to_float(self, scalar: Tensor) -> float:
        return scalar.item()

    def full_weights(self, model: Model) -> dict[str, Tensor] | None:
        """Return what `Model.save` needs on the leader, if the model's own weights will not do."""
        return None

    def save_state(self, state: dict[str, Tensor], folder: Path) -> None:
        save_file(state, folder / "optimizer.safetensors")


class Team:
    """Passes values between ranks. Each must call every method, in the same order. Rank 0 leads."""

    rank = 0
    size = 1
    layout = Layout()

    def all_gather(self, value: T) -> list[T]:
        """Return every rank's value."""
        return [value]

    def gather(self, value: T) -> list[T]:
        """Return every rank's value to the leader, and nothing to the others."""
        return [value]

    def scatter(self, values: Sequence[T]) -> T:
        """Return this rank's item of the leader's values."""
        return values[0]

    def all_arrive(self) -> bool:
        """After an error, return whether every rank has come here too, and so none is stuck."""
        return True

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def together(self, work: Callable[[], T]) -> T:
        """Do some work on every rank. A user's mistake on one is raised on all, so none waits."""
        try:
            result = work()
        except (InputError, OSError) as error:
            self.all_gather(error)
            raise
        failures: list[Exception | None] = self.all_gather(None)
        for failure in filter(None, failures):
            raise failure
        return result

    def lead(self, work: Callable[[], T]) -> T:
        """Do some work on the leader alone, and return its result on every rank."""
        return self.scatter(self.together(lambda: [work()] * self.size if self.leads else []))


ALONE = Team()
