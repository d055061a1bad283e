"""Ways into the branches that a GPU takes, on a machine that has none.

They reach devices, dtypes, memory and bfloat16's rounding. They do not reach the choice of kernels,
flash-linear-attention's own code, NCCL or vLLM.
"""

import weakref
from contextlib import contextmanager

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from perf.fakes import fake_weights
from reframe_agents.models import loading, model
from reframe_agents.scoring import attention, forward


def compute_as_a_gpu(monkeypatch):
    """Have the CPU compute in bfloat16, and attend without padding."""
    for module in (loading, model):
        monkeypatch.setattr(module, "uses_bfloat16", lambda device, settings: True)
    monkeypatch.setattr(attention, "suits", lambda *tensors: False)
    monkeypatch.setattr(
        forward,
        "TreeAttention",
        lambda *args, **options: attention.TreeAttention(*args, **options | {"padded": False}),
    )


def allow_cuda_autocast(monkeypatch):
    """torch would switch it off, once it had asked the driver."""

    class Autocast(torch.autocast):
        def __init__(self, *args, **options):
            with monkeypatch.context() as patch:
                patch.setattr(torch.cuda, "is_available", lambda: True)
                patch.setattr(torch.cuda, "is_bf16_supported", lambda *args, **options: True)
                super().__init__(*args, **options)

    monkeypatch.setattr(torch, "autocast", Autocast)
    monkeypatch.setattr(torch.amp, "autocast", Autocast)


def stub_attention(monkeypatch):
    """Choosing a kernel asks the driver, so check what one needs. Return the masks as they come."""
    masks = []

    def attend(query, key, value, attn_mask=None, is_causal=False, scale=None, **_):
        assert query.dtype == key.dtype == value.dtype == torch.bfloat16
        assert not is_causal or query.shape[2] == key.shape[2]
        assert not torch.is_tensor(attn_mask) or attn_mask.device == query.device
        masks.append(attn_mask)
        return torch.ops.aten._scaled_dot_product_flash_attention(query, key, value, scale=scale)[0]

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", attend)
    monkeypatch.setattr(attention, "causal_lower_right", lambda queries, keys: "lower right")
    return masks


@contextmanager
def on_fake_tensors(skeleton, device):
    """Give a model without weights fake ones, which have a shape, a dtype and a device alone."""
    hidden = skeleton.network.get_output_embeddings().in_features
    skeleton.vision.features = lambda visuals: [
        torch.empty(len(visual), 1, hidden, dtype=torch.bfloat16, device=device)
        for visual in visuals
    ]
    with fake_weights(skeleton.network, device):
        yield


class Meter(TorchDispatchMode):
    """Counts the bytes of the tensors that are made inside it: those `alive`, and their `peak`."""

    def __init__(self):
        super().__init__()
        self.sizes = {}
        self.peak = 0

    @property
    def alive(self):
        return sum(self.sizes.values())

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if func.namespace != "aten" or func.is_view:
            return result
        given = {x.untyped_storage()._cdata for x in args if torch.is_tensor(x)}
        for storage in (x.untyped_storage() for x in tree_leaves(result) if torch.is_tensor(x)):
            if storage._cdata not in given and storage._cdata not in self.sizes:
                self.sizes[storage._cdata] = storage.nbytes()
                weakref.finalize(storage, self.sizes.pop, storage._cdata)
        self.peak = max(self.peak, self.alive)
        return result
