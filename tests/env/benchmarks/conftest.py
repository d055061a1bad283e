import pytest

from reframe_env import Settings
from reframe_env.benchmarks import SUITES, load_benchmark
from tests.env.benchmarks.downloads import write


@pytest.fixture(scope="session")
def downloads(tmp_path_factory):
    """A folder of all 14, and each one's careless replies and their score."""
    root = tmp_path_factory.mktemp("downloads")
    return root, {name: write(name, root) for name in SUITES["all"]}


@pytest.fixture
def settings(tmp_path):
    return Settings.for_evaluation(cache_dir=tmp_path / "cache")


@pytest.fixture
def load(downloads, settings):
    return lambda name, **changes: load_benchmark(name, downloads[0], settings.replace(**changes))
