"""Episodes in which a random model is made to call tools, for the tests of each engine."""

from reframe_env import CropImage, EpisodeSpec, SelectFrames
from tests.helpers import IMAGES, VIDEOS


def call_twice(episode, move):
    """A random model never calls, so make up to two of its turns calls, by the sample's number."""
    wanted = int(episode.sample.id.rpartition("-")[2]) % 3
    made = len(episode.attempts)
    if made >= wanted:
        return None
    if episode.sample.modality == "video":
        return SelectFrames([2, 3, 5][: 3 - 2 * made]).as_call()
    return CropImage(1 + made, (0, 0, 300 + 200 * wanted, 600)).as_call()


def specs():
    samples = [*IMAGES[:3], *VIDEOS[1:3]]
    return [
        EpisodeSpec(sample, drop_original=drop)
        for sample in samples
        for drop in (False, False, True)
    ]
