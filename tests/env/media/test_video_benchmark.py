from importlib.util import find_spec

import pytest

from tests.perf_scripts import run


@pytest.mark.skipif(find_spec("decord") is None, reason="the decord extra is not installed")
def test_both_readers_give_the_same_pictures_and_selecting_decodes_nothing():
    clips = [found for found in run("video").values() if isinstance(found, dict)]
    assert len(clips) == 5
    assert all(clip["levels_from_decord"] < 1 and clip["decodes_to_select"] == 0 for clip in clips)
