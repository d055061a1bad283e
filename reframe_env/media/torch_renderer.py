"""Rendering with torch: a source goes to the device once, as uint8, and its views are cut and resized there."""

from functools import cache, lru_cache

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from reframe_env.media.renderer import Renderer, resize_passes
from reframe_env.rules.errors import InputError
from reframe_env.rules.geometry import Size
from reframe_env.rules.settings import Settings
from reframe_env.rules.view import View

_LOBES = 3


def find_device(name: str) -> torch.device:
    """Return the named device, or the best one for "auto"."""
    try:
        device = torch.device(("cuda" if torch.cuda.is_available() else "cpu") if name == "auto" else name)
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError):
        raise InputError(f"The device {name!r} is not available on this machine. Use 'cpu'.") from None
    return device


class TorchRenderer(Renderer[Tensor]):
    """Within 2 levels of Pillow's pixels."""

    def __init__(self, settings: Settings, device: str) -> None:
        super().__init__(settings)
        self.device = find_device(device)

    def copy(self, pixels: Tensor) -> Tensor:
        return pixels.clone()

    def _hold(self, image: Image.Image) -> Tensor:
        return torch.from_numpy(np.array(image)).to(self.device)

    def _resize(self, held: Tensor, view: View) -> Tensor:
        x1, y1, x2, y2 = view.pixel_box
        resize = resize_by_kernel if self.device.type == "cpu" and _has_kernel() else resize_by_products
        return resize(held[y1:y2, x1:x2], view.size)


def resize_by_kernel(pixels: Tensor, size: Size) -> Tensor:
    """Lanczos by torch's uint8 kernel, which exists on the CPU only."""
    batch = pixels.clone(memory_format=torch.contiguous_format)[None].permute(0, 3, 1, 2)
    for width, height in resize_passes((pixels.shape[1], pixels.shape[0]), size):
        batch = functional.interpolate(batch, (height, width), mode="lanczos", antialias=True)
    return batch[0].permute(1, 2, 0).contiguous()


def resize_by_products(pixels: Tensor, size: Size) -> Tensor:
    """Lanczos as two matrix products, on any device. Like Pillow, it rounds to uint8 after each."""
    planes = pixels.permute(2, 0, 1).float()
    with torch.autocast(pixels.device.type, enabled=False):
        for width, height in resize_passes((pixels.shape[1], pixels.shape[0]), size):
            if width != planes.shape[2]:
                planes = planes @ _weights(planes.shape[2], width, pixels.device).T
            else:
                planes = _weights(planes.shape[1], height, pixels.device) @ planes
            planes = planes.round_().clamp_(0, 255)
    return planes.to(torch.uint8).permute(1, 2, 0).contiguous()


@lru_cache(maxsize=4)
def _weights(before: int, after: int, device: torch.device) -> Tensor:
    """Return the [after, before] matrix that resizes one axis."""
    centres = ((torch.arange(after, dtype=torch.float64) + 0.5) * (before / after)).float().to(device)
    distance = (torch.arange(before, device=device) + 0.5 - centres[:, None]) / max(1.0, before / after)
    weights = torch.sinc(distance) * torch.sinc(distance / _LOBES) * (distance.abs() < _LOBES)
    return weights / weights.sum(1, keepdim=True)


@cache
def _has_kernel() -> bool:
    try:
        resize_by_kernel(torch.zeros(2, 2, 3, dtype=torch.uint8), (1, 1))
    except (NotImplementedError, ValueError):  # older releases of torch
        return False
    return True
