"""SmolVLM, which sees each picture or frame as one square tile of a fixed number of tokens."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from reframe_agents.models.adapter import Adapter
from reframe_agents.models.segments import Visual
from reframe_env import Clip, Settings, View

_AROUND = "<fake_token_around_image>"


class SmolVLMAdapter(Adapter):
    def __init__(self, network: Any, processor: Any, settings: Settings) -> None:
        super().__init__(network, processor, settings)
        processor.image_processor.do_image_splitting = (
            False  # looking closer is the crop tool's job
        )

    def layout(self, picture: View | Clip) -> list[str | Visual]:
        pieces: list[str | Visual] = []
        for view in picture.frames if isinstance(picture, Clip) else (picture,):
            pieces += [
                f"{_AROUND}<global-img>",
                Visual((view,), 1, self.network.model.image_seq_len),
                _AROUND,
            ]
        return pieces

    def encode(self, pictures: Sequence[Tensor]) -> list[Tensor]:
        encoder = self.network.model.vision_model
        connector = self.network.model.connector
        features = []
        for pixels in pictures:
            image = pixels[0].permute(2, 0, 1)
            tile = self.processor.image_processor(
                [image], input_data_format="channels_first", return_tensors="pt"
            )
            hidden = encoder(
                pixel_values=tile["pixel_values"][0].to(encoder.device, encoder.dtype)
            ).last_hidden_state
            features.append(connector(hidden)[0, :, None])
        return features
