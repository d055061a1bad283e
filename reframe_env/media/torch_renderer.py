"""Rendering with torch: a source goes to the device once, and is cut and resized there."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from reframe_env.errors import InputError
from reframe_env.media.renderer import Decoded, Renderer, height_first, resize_passes
from reframe_env.rules.geometry import Size
from reframe_env.rules.settings import Settings
from reframe_env.rules.view import View

_LOBES = 3
_BATCH_VALUES = 2**26  # in any one plane or weight matrix of a batch


def find_device(name: str) -> torch.device:
    """Return the named device, or the best one for "auto"."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError):
        if name.startswith("cuda") and not torch.cuda.is_available():
            raise InputError(f"The device {name!r} is not available: {_why_no_gpu()}") from None
        raise InputError(
            f"The device {name!r} is not available on this machine. Use 'cpu'."
        ) from None
    return device


def _why_no_gpu() -> str:
    needs = f"a driver for CUDA {torch.version.cuda}"
    if torch.version.cuda is None:
        needs = "a driver, and install a build of torch that has CUDA"
    return f"torch finds no GPU. Check that `nvidia-smi` shows a GPU and {needs}. Or use 'cpu'."


class TorchRenderer(Renderer[Tensor]):
    """Renders on a torch device, to within 2 levels of Pillow's pixels."""

    def __init__(self, settings: Settings, device: str) -> None:
        super().__init__(settings)
        self.device = find_device(device)

    def copy(self, pixels: Tensor) -> Tensor:
        return pixels.clone()

    def _turn(self, pixels: Tensor, degrees: int) -> Tensor:
        return torch.rot90(pixels, -degrees // 90).contiguous()

    def _hold(self, image: Decoded) -> Tensor:
        is_picture = isinstance(image, Image.Image)
        pixels = np.array(image) if is_picture else np.require(image, None, "W")
        return torch.from_numpy(pixels).to(self.device)

    def _resize(self, jobs: Sequence[tuple[Tensor, View]]) -> list[Tensor]:
        regions = []
        for held, view in jobs:
            x1, y1, x2, y2 = view.pixel_box
            regions.append(held[y1:y2, x1:x2])
        resize = resize_by_kernel if self.device.type == "cpu" else resize_by_products
        return resize(regions, [view.size for _, view in jobs])


def resize_by_kernel(regions: Sequence[Tensor], sizes: Sequence[Size]) -> list[Tensor]:
    """Lanczos by torch's uint8 kernel, which exists on the CPU only."""
    resized = []
    for region, size in zip(regions, sizes, strict=True):
        batch = region.contiguous()[None].permute(0, 3, 1, 2)
        for width, height in resize_passes(_size_of(region), size):
            batch = functional.interpolate(batch, (height, width), mode="lanczos", antialias=True)
        if size == _size_of(region):
            resized.append(region.clone())  # or it would keep its whole source alive
        else:
            resized.append(batch[0].permute(1, 2, 0).contiguous())
    return resized


def resize_by_products(regions: Sequence[Tensor], sizes: Sequence[Size]) -> list[Tensor]:
    """Lanczos as two matrix products, on any device. Regions of like sizes are batched."""
    groups = defaultdict(list)
    for place, (region, size) in enumerate(zip(regions, sizes, strict=True)):
        sides = (*_size_of(region), *size)
        bits = [(side - 1).bit_length() for side in sides]
        groups[height_first(_size_of(region), size), *bits].append(place)
    resized: dict[int, Tensor] = {}
    for (vertical_first, *bits), places in groups.items():
        count = max(1, _BATCH_VALUES >> 2 * max(bits))
        for batch in (places[start : start + count] for start in range(0, len(places), count)):
            outputs = _resize_batch(
                [regions[p] for p in batch], [sizes[p] for p in batch], bool(vertical_first)
            )
            resized.update(zip(batch, outputs, strict=True))
    return [resized[place] for place in range(len(regions))]


def _resize_batch(
    regions: Sequence[Tensor], sizes: Sequence[Size], vertical_first: bool
) -> list[Tensor]:
    widths, heights = zip(*map(_size_of, regions), strict=True)
    new_widths, new_heights = zip(*sizes, strict=True)
    device = regions[0].device
    planes = torch.zeros(len(regions), 3, max(heights), max(widths), device=device)
    for plane, region in zip(planes, regions, strict=True):
        plane[:, : region.shape[0], : region.shape[1]] = region.permute(2, 0, 1)
    with torch.autocast(device.type, enabled=False):
        for vertical in (vertical_first, not vertical_first):
            if vertical:
                planes = torch.einsum(
                    "bny,bcyx->bcnx", _weights(heights, new_heights, device), planes
                )
            else:
                planes = torch.einsum(
                    "bnx,bcyx->bcyn", _weights(widths, new_widths, device), planes
                )
            planes = planes.round_().clamp_(0, 255)  # as Pillow does after each pass
    pictures = planes.permute(0, 2, 3, 1)
    return [
        picture[:height, :width].to(torch.uint8, memory_format=torch.contiguous_format)
        for picture, (width, height) in zip(pictures, sizes, strict=True)
    ]


def _weights(before: Sequence[int], after: Sequence[int], device: torch.device) -> Tensor:
    """Return the matrices [regions, after, before] that resize one axis, and ignore padding."""
    lengths = torch.tensor(before, dtype=torch.float64)[:, None, None]
    scales = lengths / torch.tensor(after)[:, None, None]
    centres = ((torch.arange(max(after))[:, None] + 0.5) * scales).minimum(lengths)
    centres, reaches, lengths = (
        x.float().to(device) for x in (centres, scales.clamp_min(1), lengths)
    )
    inputs = torch.arange(max(before), device=device) + 0.5
    distances = (inputs - centres) / reaches
    weights = (
        torch.sinc(distances)
        * torch.sinc(distances / _LOBES)
        * ((distances.abs() < _LOBES) & (inputs < lengths))
    )
    return weights / weights.sum(-1, keepdim=True)


def _size_of(pixels: Tensor) -> Size:
    return pixels.shape[1], pixels.shape[0]
