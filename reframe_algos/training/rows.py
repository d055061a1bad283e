"""Which rows a run trains on, in what order, and on which it scores the model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from reframe_agents.runtime.seeds import derive_seed
from reframe_algos.recipes.schema import Recipe
from reframe_algos.training.splits import Group, hold_out, media_groups
from reframe_env import InputError, Sample, load_dataset
from reframe_env.files.fingerprint import dataset_fingerprint, fingerprint

_TRAINING_ROWS_SCORED = 8


@dataclass(frozen=True)
class TrainingRows:
    """The rows of `samples` that are trained on.

    Attributes:
        groups: Rows that stay next to each other in an epoch. None means every row, each alone.
    """

    samples: Sequence[Sample]
    groups: Sequence[Group] | None = None

    @cached_property
    def count(self) -> int:
        return len(self.samples) if self.groups is None else sum(map(len, self.groups))

    def order(self, seed: int, epoch: int) -> NDArray[np.int64]:
        """Return an epoch's rows, as indices into `samples`."""
        rng = np.random.default_rng(derive_seed(seed, "order", epoch))
        if self.groups is None:
            return rng.permutation(len(self.samples))
        shuffled = (self.groups[number] for number in rng.permutation(len(self.groups)))
        return np.fromiter(chain.from_iterable(shuffled), np.int64)


@dataclass(frozen=True)
class ScoredRows:
    """The rows of `samples` on which the model's greedy play is scored.

    Attributes:
        held_out: Whether the model is kept from training on them.
        from_data: Whether they are rows of `data`, whose bad rows are left out and stop no run.
    """

    samples: Sequence[Sample]
    indices: Sequence[int]
    held_out: bool
    from_data: bool = True

    def fingerprint(self) -> str:
        """Return what tells these rows from others. A run's own `data` cannot change under it."""
        content = None if self.from_data else dataset_fingerprint(self.samples)
        return fingerprint(content, list(self.indices))


def load_rows(recipe: Recipe) -> tuple[TrainingRows, ScoredRows | None]:
    """Return the rows to train on, and those to score the model on, if any."""
    samples = load_dataset(recipe.data, recipe.env, media_root=recipe.media_root)
    training = TrainingRows(samples)
    held_out: list[int] = []
    if recipe.holdout or recipe.group_by_media:
        groups, held_out = hold_out(media_groups(samples), recipe.holdout)
        if not recipe.group_by_media:
            groups = [[row] for row in sorted(chain.from_iterable(groups))]
        training = TrainingRows(samples, groups)

    limit = recipe.eval.limit if recipe.eval else None
    if recipe.eval and recipe.eval.data:
        others = load_dataset(recipe.eval.data, recipe.env, media_root=recipe.media_root)
        indices = range(len(others))[:limit]
        return training, ScoredRows(others, indices, held_out=True, from_data=False)
    if held_out:
        return training, ScoredRows(samples, held_out[:limit], held_out=True)
    if recipe.patience:
        raise InputError(
            "eval.patience needs held-out rows, and there are none. Give eval.data, or "
            "eval.holdout on data with rows on ten pictures or more."
        )
    # With a demonstrator the model plays no episode, so nothing else would show what it can do.
    if recipe.eval or recipe.algorithm.demonstrator:
        first = training.order(recipe.seed, epoch=0)[: limit or _TRAINING_ROWS_SCORED]
        return training, ScoredRows(samples, first.tolist(), held_out=False)
    return training, None
