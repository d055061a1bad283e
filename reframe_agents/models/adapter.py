"""What differs between model families."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from reframe_agents.segments import Visual
from reframe_env import Clip, Settings, View


class Adapter(ABC):
    """One family's prompt layout and vision tower, over a transformers model and its processor.

    Attributes:
        decoder: The language model, with `embed_tokens`, `rotary_emb`, `layers` and `norm`.
        tower: The modules that turn pixels into features.
        image_marker: What the chat template writes for a picture.
        placeholder_ids: The ids that stand for pixels, which are never sampled.
        grid_positions: Whether positions have three axes, on which a picture is a grid.
    """

    decoder: Any
    tower: tuple[nn.Module, ...]
    image_marker: str
    placeholder_ids: tuple[int, ...]
    grid_positions: bool

    def __init__(self, network: Any, processor: Any, settings: Settings) -> None:
        self.network, self.processor = network, processor

    @abstractmethod
    def layout(self, picture: View | Clip) -> list[str | Visual]:
        """Return what stands for a picture or a video in the prompt: markers as text, and its visuals."""

    @abstractmethod
    def encode(self, pictures: Sequence[Tensor]) -> list[Tensor]:
        """Return features for visuals, each given as uint8 [frames, height, width, 3].

        A result is [tokens, levels, hidden]. Level 0 is the decoder's input, and level n is added after its nth layer.
        """
