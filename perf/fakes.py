"""Running a network that has no weights, on tensors that have a shape, a dtype and a device."""

from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from reframe_agents.engines import decoding


@contextmanager
def fake_weights(network: torch.nn.Module, device: str) -> Iterator[None]:
    """Give a network fake weights for good, and make every new tensor fake meanwhile."""
    with FakeTensorMode(allow_non_fake_inputs=True):
        for module in network.modules():
            for held in (module._parameters, module._buffers):
                for name, real in held.items():
                    if real is not None:
                        fake = torch.empty(real.shape, dtype=real.dtype, device=device)
                        held[name] = fake.requires_grad_(real.requires_grad)
        yield


@contextmanager
def every_kernel_dispatched() -> Iterator[None]:
    """Let a dispatch mode see a decoding step's kernels, and not just the operations over them."""
    with patch.object(decoding, "inference_mode", torch.no_grad):
        yield
