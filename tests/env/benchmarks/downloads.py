"""A small download of each benchmark, in its published layout and with its quirks.

All of the rows are made up. Each writer returns a careless model's replies by question id, and the
score that they earn, worked out by hand.
"""

from reframe_env.benchmarks import BENCHMARKS
from tests.env.benchmarks import image_downloads, video_downloads


def write(name, root):
    """Write a benchmark as it is downloaded, and return careless replies and their score."""
    writers = image_downloads if BENCHMARKS[name].modality == "image" else video_downloads
    return getattr(writers, name.replace("-", "_"))(root / name)
