"""An adapter for LLaVA, which already works without: it adds cached features and the prefix tree.

PYTHONPATH=examples reframe check model llava-hf/llava-1.5-7b-hf --adapter
custom_adapter:LlavaAdapter
"""

from collections.abc import Sequence

from torch import Tensor

from reframe_agents import Adapter


class LlavaAdapter(Adapter):
    """The prompt's layout comes from the processor, so `encode` is all that has to be written."""

    def encode(self, pictures: Sequence[Tensor]) -> list[Tensor]:
        images = [frames[0].permute(2, 0, 1) for frames in pictures]
        inputs = self.processor.image_processor(
            images, input_data_format="channels_first", return_tensors="pt"
        )
        pixels = inputs["pixel_values"].to(self.network.device, self.network.dtype)
        features = self.network.model.get_image_features(
            pixel_values=pixels, return_dict=True
        ).pooler_output
        # [tokens, 1, hidden]: they enter at the first layer only.
        return [tokens[:, None] for tokens in features]
