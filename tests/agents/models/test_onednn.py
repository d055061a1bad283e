import copy

import pytest
import torch
from torch import nn

from reframe_agents.models import onednn
from reframe_agents.models.onednn import use_onednn
from tests.helpers import needs_onednn, relative_error

pytestmark = needs_onednn


@pytest.fixture(autouse=True)
def _as_with_avx512(monkeypatch):
    """With AVX2 alone these products are as right, and only no faster."""
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")


def products_of(layer, inputs):
    """Return the output and the gradients, and whether oneDNN made them."""
    output = layer(inputs)
    wanted = [x for x in (inputs, *layer.parameters()) if x.requires_grad]
    pull = torch.randn(output.shape, generator=torch.Generator().manual_seed(0))
    used = "_Product" in output.grad_fn.next_functions[0][0].name()
    return [output, *torch.autograd.grad(output, wanted, pull.to(output.dtype))], used


@pytest.mark.parametrize(
    ("width", "outputs", "tokens"), [(130, 270, 701), (270, 130, 128), (270, 130, 57)]
)
@pytest.mark.parametrize("frozen", ["", "weight", "inputs"])
@pytest.mark.parametrize("bias", [False, True])
def test_outputs_and_gradients_are_torchs_own(width, outputs, tokens, frozen, bias):
    torch.manual_seed(0)
    plain = nn.Linear(width, outputs, bias=bias).requires_grad_(frozen != "weight")
    fast = copy.deepcopy(plain)
    use_onednn(fast)
    inputs = torch.randn(2, width, tokens).mT.requires_grad_(frozen != "inputs")
    expected, _ = products_of(plain, inputs)
    found, used = products_of(fast, inputs)
    assert used
    assert max(map(relative_error, found, expected)) < 1e-5


def test_onednn_is_given_no_weight_with_gaps_when_the_gradient_is_transposed(monkeypatch):
    weights = []
    product = onednn.onednn_linear
    monkeypatch.setattr(
        onednn, "onednn_linear", lambda x, w, *b: weights.append(w) or product(x, w, *b)
    )
    layer = nn.Linear(128, 256)
    use_onednn(layer)
    layer(torch.randn(300, 128)).backward(torch.randn(256, 300).T)
    assert len(weights) == 2
    assert all(weight.is_contiguous() or weight.T.is_contiguous() for weight in weights)


def test_small_products_autocast_and_torchs_switch_are_left_to_torch(monkeypatch):
    layer = nn.Linear(256, 256)
    use_onednn(layer)
    inputs = torch.randn(1, 1000, 256)
    assert products_of(layer, inputs)[1]
    assert not products_of(layer, inputs[:, :8])[1]
    with torch.autocast("cpu", torch.bfloat16):
        assert layer(inputs).dtype == torch.bfloat16
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    assert not products_of(layer, inputs)[1]
