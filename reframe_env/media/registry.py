"""Choosing a renderer."""

from typing import Any

from reframe_env.media.renderer import PillowRenderer, Renderer
from reframe_env.rules.settings import Settings


def make_renderer(settings: Settings, device: str | None = None) -> Renderer[Any]:
    """Return Pillow's renderer, or torch's if a device is named."""
    if device is None:
        return PillowRenderer(settings)
    # Importing the package must not load torch.
    from reframe_env.media.torch_renderer import TorchRenderer

    return TorchRenderer(settings, device)
