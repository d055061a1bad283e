"""Vision features, computed once for each visual."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from reframe_agents.models.adapter import Adapter
from reframe_agents.models.feature_store import FeatureStore
from reframe_agents.models.segments import Visual
from reframe_env.media.cache import ByteCache
from reframe_env.media.renderer import Renderer

_TOKENS_PER_PASS = 8192  # bounds the tower's activations and the float pixels


class Vision:
    """A tower's features. They are kept between calls, unless the tower is `trained`."""

    def __init__(self, adapter: Adapter, renderer: Renderer[Any], *, trained: bool = False) -> None:
        self.adapter = adapter
        self.renderer = renderer
        self.trained = trained
        self.cache: ByteCache[Visual, Tensor] = ByteCache(renderer.settings.cache_mb * 2**20)
        store = FeatureStore(adapter, renderer.settings)
        self.store = store if store.usable and not trained else None

    def features(self, visuals: Sequence[Visual]) -> list[Tensor]:
        """Return [tokens, levels, hidden] for each visual, rendering only those not cached."""
        found: dict[Visual, Any] = {visual: self.cache.get(visual) for visual in visuals}
        for batch in _batches([visual for visual, features in found.items() if features is None]):
            pixels = iter(self.renderer.render([view for visual in batch for view in visual.views]))
            pictures = [_stack([next(pixels) for _ in visual.views]) for visual in batch]
            with torch.set_grad_enabled(self.trained and torch.is_grad_enabled()):
                found.update(zip(batch, self._encode(pictures), strict=True))
            for visual in () if self.trained else batch:
                # A copy, since a slice would pin its whole batch, and on the host, to spare a GPU's
                # memory.
                self.cache.put(visual, found[visual].to("cpu", copy=True), found[visual].nbytes)
        device = self.adapter.network.device
        return [found[visual].to(device) for visual in visuals]

    def forget(self, locations: Collection[str]) -> None:
        """Free the features and pixels of the sources at these locations."""
        self.cache.discard(lambda visual: visual.views[0].source.location in locations)
        self.renderer.forget(locations)

    def _encode(self, pictures: Sequence[Tensor]) -> list[Tensor]:
        """Return the tower's features, from the disk where they are stored there."""
        store = self.store
        if store is None:
            return self.adapter.encode(pictures)
        features = []
        for pixels in pictures:
            key = store.key(pixels)
            stored = store.get(key)
            if stored is None:
                # Alone, so that what is stored does not depend on the pictures beside it.
                (stored,) = self.adapter.encode([pixels])
                store.put(key, stored)
            features.append(stored)
        return features


def _stack(frames: list[Any]) -> Tensor:
    return (
        torch.stack(frames) if isinstance(frames[0], Tensor) else torch.from_numpy(np.array(frames))
    )


def _batches(visuals: Sequence[Visual]) -> Iterator[list[Visual]]:
    batch: list[Visual] = []
    tokens = 0
    for visual in visuals:
        if batch and tokens + len(visual) > _TOKENS_PER_PASS:
            yield batch
            batch = []
            tokens = 0
        batch.append(visual)
        tokens += len(visual)
    if batch:
        yield batch
