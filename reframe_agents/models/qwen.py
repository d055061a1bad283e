"""Qwen3.5, Qwen3-VL and Qwen2.5-VL, which cut pictures into patches alike."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from reframe_agents.models.adapter import Adapter
from reframe_agents.models.segments import Visual
from reframe_env import Clip, InputError, Settings, View

_START = "<|vision_start|>"
_END = "<|vision_end|>"


class _PatchProjection(nn.Conv3d):
    """A kernel that covers its whole input is a matrix product, which is several times faster."""

    def forward(self, input: Tensor) -> Tensor:
        output = nn.functional.linear(input.flatten(1), self.weight.flatten(1), self.bias)
        return output[:, :, None, None, None]


class QwenAdapter(Adapter):
    grid_positions = True
    processor_options: ClassVar[dict[str, Any]] = {"do_resize": False}

    def __init__(self, network: Any, processor: Any, settings: Settings) -> None:
        super().__init__(network, processor, settings)
        self.visual = network.model.visual
        if type(self.visual.patch_embed.proj) is nn.Conv3d:
            self.visual.patch_embed.proj.__class__ = _PatchProjection
        vision = network.config.vision_config
        self.patch_px = vision.patch_size
        self.merge = vision.spatial_merge_size
        self.depth = vision.temporal_patch_size
        self.token_px = self.patch_px * self.merge
        if settings.pixels_per_token != self.token_px:
            raise InputError(
                f"This model's visual tokens are {self.token_px} pixels a side, but "
                f"pixels_per_token is {settings.pixels_per_token}. Set "
                f"env.pixels_per_token={self.token_px}."
            )

    def layout(self, picture: View | Clip) -> list[str | Visual]:
        if isinstance(picture, View):
            return self._marked((picture,))
        pieces: list[str | Visual] = []
        for first in range(0, len(picture.frames), self.depth):
            group = [
                min(place, len(picture.frames) - 1) for place in range(first, first + self.depth)
            ]
            time_s = (picture.times_s[group[0]] + picture.times_s[group[-1]]) / 2
            pieces += [
                f"<{time_s:.1f} seconds>",
                *self._marked(tuple(picture.frames[place] for place in group)),
            ]
        return pieces

    def encode(self, pictures: Sequence[Tensor]) -> list[Tensor]:
        # The tower treats each step of a video separately, so equal-sized visuals can go through as
        # one video.
        by_size: dict[tuple[int, ...], list[int]] = defaultdict(list)
        for place, pixels in enumerate(pictures):
            by_size[tuple(pixels.shape[1:3])].append(place)
        stacks = [
            torch.stack([pictures[p].expand(self.depth, -1, -1, -1) for p in group])
            for group in by_size.values()
        ]
        parts = [self._patches(stack.to(self.visual.device)) for stack in stacks]
        patches = torch.cat(parts) if len(parts) > 1 else parts[0]  # which spares a large copy
        grids = [
            [len(group), h // self.patch_px, w // self.patch_px]
            for (h, w), group in by_size.items()
        ]
        output = self.visual(patches, grid_thw=torch.tensor(grids, device=patches.device))
        deeper = output.get("deepstack_features") or ()  # Qwen3-VL adds these after its layers
        features = torch.stack([output.pooler_output, *deeper], dim=1)
        sizes = {
            place: h * w // self.token_px**2 for (h, w), group in by_size.items() for place in group
        }
        by_place = dict(zip(sizes, features.split(list(sizes.values())), strict=True))
        return [by_place[place] for place in range(len(pictures))]

    def _marked(self, views: tuple[View, ...]) -> list[str | Visual]:
        width, height = views[0].size
        return [_START, Visual(views, height // self.token_px, width // self.token_px), _END]

    def _patches(self, stack: Tensor) -> Tensor:
        """Return the processor's patches for uint8 [visuals, frames, height, width, 3]."""
        count, frames, height, width, _ = stack.shape
        side = (self.merge, self.patch_px)
        image_processor = self.processor.image_processor
        blocks = stack.view(
            count, frames, height // self.token_px, *side, width // self.token_px, *side, 3
        )
        # A token's patches lie together, each as [channels, frames, rows, columns].
        patches = (
            blocks.permute(0, 2, 5, 3, 6, 8, 1, 4, 7)
            .reshape(-1, 3, frames * self.patch_px**2)
            .float()
        )
        mean = 255 * patches.new_tensor(image_processor.image_mean)[:, None]
        std = 255 * patches.new_tensor(image_processor.image_std)[:, None]
        return patches.sub_(mean).div_(std).flatten(1).to(self.visual.dtype)


class Qwen25Adapter(QwenAdapter):
    """Shows a video as separate images, as the agents built on this family were evaluated."""

    def layout(self, picture: View | Clip) -> list[str | Visual]:
        views = picture.frames if isinstance(picture, Clip) else (picture,)
        return [piece for view in views for piece in self._marked((view,))]
