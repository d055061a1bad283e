import gc
import os
import socket
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.cache_folder import cache_folder  # noqa: F401

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("long", settings.get_profile("quick"), max_examples=12_000)
settings.load_profile("quick")

if "PYTEST_XDIST_WORKER" in os.environ:  # the workers already fill the cores
    os.environ["OMP_NUM_THREADS"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
gc.set_threshold(50_000)  # at the usual 700, the collector takes a tenth of the tests' time


@pytest.fixture(scope="session")
def real():
    """A folder of real photographs and videos with questions. The project does not ship it."""
    folder = Path(__file__).parents[2] / "shared" / "real"
    if not folder.is_dir():
        pytest.skip("the real photographs and videos are not on this machine")
    return folder


@pytest.fixture(scope="session")
def checkpoints(tmp_path_factory):
    """The folder of a tiny random model of each Qwen family."""
    from perf.tokenizer import TEMPLATES
    from tests.checkpoints import write_qwen

    return {family: write_qwen(tmp_path_factory.mktemp(family), family) for family in TEMPLATES}


@pytest.fixture(scope="session")
def smolvlm():
    """The name of a real pretrained model, once it has been downloaded."""
    from huggingface_hub import snapshot_download

    name = "HuggingFaceTB/SmolVLM-256M-Instruct"
    try:
        snapshot_download(name, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")
    return name


@pytest.fixture(scope="session", params=["qwen3_5", "qwen3_vl"])
def family(request):
    return request.param


@pytest.fixture
def model(checkpoints, family):
    from reframe_agents.models.loading import load_model
    from tests.helpers import SMALL

    return load_model(checkpoints[family], SMALL, device="cpu", train=True)


@pytest.fixture
def qwen35(checkpoints):
    from reframe_agents.models.loading import load_model
    from tests.helpers import SMALL

    return load_model(checkpoints["qwen3_5"], SMALL, device="cpu", train=True)


@pytest.fixture(scope="module")
def ray():
    """A private Ray with two CPUs, which a file's tests share."""
    from reframe_agents.runtime.cluster import ray_session

    with ray_session(cpus=2) as ray:
        yield ray


@pytest.fixture(scope="module", autouse=True)
def _frozen_imports():
    """Hide all that is imported so far from the collector, which every evaluation calls."""
    gc.collect()
    gc.freeze()


def pytest_runtest_setup(item):
    may_call_out = item.get_closest_marker("ray") or item.get_closest_marker("tracker")
    if may_call_out and [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.skip("it runs only where loopback is the only network: run `make test-ray`")
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("there is no CUDA device")
