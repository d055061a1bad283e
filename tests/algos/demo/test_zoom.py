import numpy as np
import pytest

from reframe_agents.models.tiny import phrase_tokenizer
from reframe_algos.demo import zoom
from reframe_env import ReframeEnv
from reframe_env.dialects.qwen_calls import write_block
from reframe_env.rules.gate import canonical_call


@pytest.mark.parametrize("index", range(4))
def test_only_a_zoom_shows_the_stripes_and_the_tiny_model_can_spell_it(index):
    env = ReframeEnv("drawn:brief,size=tiny", settings=zoom.SETTINGS, frame_tokens=16)
    env.reset(options={"index": index})
    call = canonical_call(env.episode)
    seen, *_ = env.step(call)
    # A flat frame has the background, the bar's two colours, and perhaps a tile's.
    colours = {
        key: [len(np.unique(frame.reshape(-1, 3), axis=0)) for frame in seen[key]]
        for key in ("originals", "returned")
    }
    assert max(colours["originals"]) <= 4 and min(colours["returned"]) > 50
    assert len(phrase_tokenizer(zoom.vocabulary()).encode(write_block(call))) == 5


@pytest.mark.slow
def test_zoom_beats_select_alone(tmp_path):
    results = zoom.measure(tmp_path, seed=11)
    assert results["zoom"]["accuracy"] >= results["select"]["accuracy"] + 20
