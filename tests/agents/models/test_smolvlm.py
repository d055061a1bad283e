"""SmolVLM2 gets a video as its own processor lays it out."""

import numpy as np
import pytest
from transformers.video_utils import VideoMetadata

from reframe_agents.models.loading import load_skeleton
from reframe_agents.models.location import ModelNotFoundError
from reframe_agents.models.segments import Visual
from reframe_env import Clip, Episode, EpisodeSpec, Message
from tests.families import write_family
from tests.helpers import SMALL, VIDEOS

REAL = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"


@pytest.fixture(params=["tiny", "real"])
def model(request, tmp_path):
    name = REAL if request.param == "real" else write_family(tmp_path, "smolvlm")
    try:
        return load_skeleton(name, SMALL)  # which downloads no weights
    except ModelNotFoundError as error:
        pytest.skip(str(error))


def test_a_videos_tokens_are_the_processors(model):
    times_s = (0.0, 1.5, 59.9, 61.0, 3725.2)
    frames = Episode(EpisodeSpec(VIDEOS[0]), SMALL).originals[:1] * len(times_s)
    segments = model.chat.encode([Message("user", (Clip(frames, times_s), "What happens?"))])
    placeholder = model.network.config.image_token_id
    runs = ([placeholder] * len(run) if isinstance(run, Visual) else run for run in segments)

    processor = model.adapter.processor
    content = [{"type": "video"}, {"type": "text", "text": "What happens?"}]
    chat = [{"role": "user", "content": content}]
    timing = VideoMetadata(37253, fps=10, frames_indices=[round(10 * time) for time in times_s])
    theirs = processor(
        text=[processor.apply_chat_template(chat, add_generation_prompt=True)],
        videos=[np.zeros((len(times_s), 32, 32, 3), np.uint8)],
        video_metadata=[timing],
        do_sample_frames=False,
        do_resize=False,
        add_special_tokens=False,
    )
    assert [token for run in runs for token in run] == list(theirs["input_ids"][0])
