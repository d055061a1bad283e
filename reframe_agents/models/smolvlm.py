"""SmolVLM, which sees each picture or frame as one square tile of a fixed number of tokens."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from num2words import num2words
from torch import Tensor
from transformers.models.smolvlm.processing_smolvlm import (
    DEFAULT_MEDIA_OUTTRO,
    DEFAULT_VIDEO_INTRO,
    FRAME_TIMESTAMP_MESSAGE,
)

from reframe_agents.models.adapter import Adapter
from reframe_agents.models.hooks import route_attention
from reframe_agents.models.segments import Visual
from reframe_env import Clip, Settings, View

_AROUND = "<fake_token_around_image>"


class SmolVLMAdapter(Adapter):
    def __init__(self, network: Any, processor: Any, settings: Settings) -> None:
        super().__init__(network, processor, settings)
        # Looking closer is the crop tool's job. A saved model's processor keeps this.
        processor.image_processor.do_image_splitting = False
        route_attention(network.model.vision_model)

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


class SmolVLM2Adapter(SmolVLMAdapter):
    """Also trained on video, which its processor opens with a sentence and labels with times."""

    video_is_text = True

    def layout(self, picture: View | Clip) -> list[str | Visual]:
        if isinstance(picture, View):
            return super().layout(picture)
        # The processor, too, takes the last frame's time where it is not told the duration.
        duration = timedelta(seconds=int(picture.times_s[-1]))
        count = num2words(len(picture.frames))
        pieces: list[str | Visual] = [
            DEFAULT_VIDEO_INTRO.format(frame_count=count, video_duration=duration)
        ]
        for frame, time_s in zip(picture.frames, picture.times_s, strict=True):
            minutes, seconds = divmod(int(time_s), 60)
            pieces.append(FRAME_TIMESTAMP_MESSAGE.format(timestamp=f"{minutes:02d}:{seconds:02d}"))
            pieces += super().layout(frame)
        return [*pieces, DEFAULT_MEDIA_OUTTRO]
