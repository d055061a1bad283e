import pytest
import torch
from torch.nn import functional

from reframe_agents.models.plain_attention import plain_attention


@pytest.mark.parametrize("tokens", [7, 600])  # the larger goes a head at a time
@pytest.mark.parametrize("masked", [False, True])
def test_plain_attention_equals_torchs_kernel(tokens, masked):
    torch.manual_seed(0)
    query = torch.randn(2, 6, tokens, 8)
    key, value = torch.randn(2, 2, 2, tokens + 3, 8)
    mask = torch.randn(2, 1, tokens, tokens + 3) if masked else None
    expected = functional.scaled_dot_product_attention(
        query, key, value, mask, scale=0.3, enable_gqa=True
    )
    torch.testing.assert_close(plain_attention(query, key, value, mask, 0.3), expected)
