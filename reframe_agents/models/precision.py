"""Whether a model computes in bfloat16."""

import torch

from reframe_env import Settings


def uses_bfloat16(device: torch.device, settings: Settings) -> bool:
    """Return True on a GPU, and with `cpu_bfloat16` on a CPU that has instructions for it.

    Without those instructions bfloat16 is emulated, and is several times slower than float32.
    """
    if device.type != "cpu":
        return device.type == "cuda"
    return settings.cpu_bfloat16 and bool(torch.cpu._is_avx512_bf16_supported())
