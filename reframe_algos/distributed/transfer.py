"""Weights on their way through Ray's object store.

Ray pickles a tensor, which takes over a minute for a 9B model. A NumPy array it lays in shared
memory as it is, and reads with no copy. NumPy has no bfloat16, so a weight travels as its bytes.
"""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

BUCKET_BYTES = 2**28


@dataclass(frozen=True)
class Packed:
    """One weight, with no tensor in it."""

    name: str
    dtype: torch.dtype
    shape: tuple[int, ...]
    data: NDArray[np.uint8]


def pack(weights: Iterable[tuple[str, Tensor]]) -> Iterator[list[Packed]]:
    """Yield the weights in buckets, so that the sender holds only a little of them at a time."""
    bucket: list[Packed] = []
    held_bytes = 0
    for name, weight in weights:
        # A copy, since FSDP can no longer free a storage that NumPy has been given.
        data = weight.detach().to("cpu", copy=True).reshape(-1).view(torch.uint8).numpy()
        bucket.append(Packed(name, weight.dtype, tuple(weight.shape), data))
        held_bytes += data.nbytes
        if held_bytes >= BUCKET_BYTES:
            yield bucket
            bucket = []
            held_bytes = 0
    if bucket:
        yield bucket


def unpack(buckets: Iterable[list[Packed]]) -> Iterator[tuple[str, Tensor]]:
    """Yield the weights again. They share the store's memory, so they must only be read."""
    for bucket in buckets:
        for packed in bucket:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "The given NumPy array is not writable")
                data = torch.from_numpy(packed.data)
            yield packed.name, data.view(packed.dtype).view(packed.shape)
