import importlib.util
import os

import pytest

from tests.vllm.warm import recipe, warm  # noqa: F401

_UNDER_LOOPBACK = os.environ.get("GLOO_SOCKET_IFNAME") == "lo"


@pytest.fixture(scope="session", autouse=True)
def _isolated_vllm():
    if importlib.util.find_spec("vllm") is None or not _UNDER_LOOPBACK:
        pytest.skip("these need vLLM and no network: run `make test-vllm`")
