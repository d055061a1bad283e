"""The twins of a decoder's blocks and linear layers, against the modules themselves."""

import json
from pathlib import Path

import peft
import pytest
import torch

from reframe_agents.engines import lean_blocks
from reframe_agents.engines.cpu_linear import together
from reframe_agents.engines.lean import lean
from reframe_agents.models.onednn import use_onednn
from tests.agents.engines.steps import decoded, scored
from tests.agents.models.saved import edit_json, load
from tests.checkpoints import write_qwen
from tests.families import BUILDERS, write_family
from tests.helpers import SMALL, needs_onednn

FAMILIES = ["qwen3_5", "qwen3_5_moe", "qwen3_vl", "qwen3_vl_moe", "qwen2_5_vl", "idefics3"]


@pytest.mark.parametrize("name", FAMILIES)
@torch.no_grad()
def test_each_family_decodes_through_twins_as_it_scores(tmp_path, monkeypatch, name):
    monkeypatch.setattr("reframe_agents.engines.cpu_linear._CALLS_BEFORE_PACKING", 2)
    folder = (write_family if name in BUILDERS else write_qwen)(tmp_path, name)
    model = load(folder, SMALL.replace(pixels_per_token=28 if name == "qwen2_5_vl" else 32))
    for weight in model.adapter.decoder.parameters():
        if weight.ndim == 1:  # biases start at zero
            weight.add_(0.2 * torch.randn_like(weight))
    decodings = []
    assert torch.allclose(decoded(model, decodings.append), scored(model), atol=1e-4)
    decoder = decodings[0].decoder
    assert isinstance(decoder.rotary_emb, lean_blocks.Rotary)
    layer = next(layer for layer in decoder.layers if layer.self_attn)
    assert isinstance(layer.first_norm, lean_blocks.Norm)
    assert isinstance(layer.mlp, lean_blocks.FeedForward) != name.endswith("moe")
    assert layer.self_attn.to_output.packed
    query, key, value = layer.self_attn.project(torch.zeros(1, 1, decoder.config.hidden_size))
    assert query._base is key._base is value._base is not None  # one product gave all three


def test_scaled_rotations_are_left_to_the_model(tmp_path):
    folder = write_qwen(tmp_path, "qwen3_vl")
    unscaled = decoded(load(folder))
    path = Path(folder, "config.json")
    text = json.loads(path.read_text("utf-8"))["text_config"]
    text["rope_parameters"] |= {"rope_type": "yarn", "factor": 4.0}
    edit_json(path, text_config=text)
    model = load(folder)
    assert torch.allclose(decoded(model), scored(model), atol=1e-4)
    assert not torch.allclose(decoded(model), unscaled, atol=1e-3)


def hook(module):
    module.register_forward_hook(lambda _, inputs, output: 1 - 3 * output)


def replace_forward(module):
    forward = module.forward
    module.forward = lambda *args, **kwargs: 1 - 3 * forward(*args, **kwargs)


@pytest.mark.parametrize("change", [hook, replace_forward])
@pytest.mark.parametrize(
    "name", ["0", "0.mlp", "0.mlp.up_proj", "0.linear_attn", "0.linear_attn.in_proj_b"]
)
def test_a_change_to_a_modules_output_holds_in_decoding(checkpoints, name, change):
    model = load(checkpoints["qwen3_5"])
    before = scored(model)
    change(model.adapter.decoder.layers.get_submodule(name))
    assert torch.allclose(decoded(model), scored(model), atol=1e-4)
    assert not torch.allclose(scored(model), before, atol=1e-3)


@pytest.mark.parametrize("lora", [False, True])
@torch.no_grad()
def test_an_unknown_module_may_look_at_its_layers_weight(lora):
    class Router(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.gate = torch.nn.Linear(8, 4)

        def forward(self, inputs):
            return self.gate(inputs.to(self.gate.weight.dtype))

    router = Router()
    if lora:
        peft.inject_adapter_in_model(peft.LoraConfig(r=2, target_modules=["gate"]), router)
    inputs = torch.randn(2, 8, dtype=torch.float64)
    torch.testing.assert_close(lean(router, torch.float32)(inputs), router(inputs))


@pytest.mark.parametrize("rows", [1, 2, 5, 8, 16])
@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize(
    ("cpu", "outputs", "onednn"),
    [
        ("DEFAULT", 2048, False),
        ("AVX2", 128, False),
        pytest.param("AVX2", 2048, True, marks=needs_onednn),
        pytest.param("AVX512", 128, True, marks=needs_onednn),
    ],
)
@torch.no_grad()
def test_layers_on_a_cpu_give_the_plain_products_for_any_rows(
    monkeypatch, rows, bias, cpu, outputs, onednn
):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: cpu)
    torch.manual_seed(0)
    layers = torch.nn.ModuleList(torch.nn.Linear(256, size, bias=bias) for size in (outputs, 5))
    inputs = torch.randn(1, rows, 256)
    expected = [layer(inputs) for layer in layers]
    use_onednn(layers)
    twins = lean(layers, torch.float32)
    joined = together(twins)
    for _ in range(40):  # before and after their weights are packed
        torch.testing.assert_close(twins[0](inputs), expected[0])
        torch.testing.assert_close(list(joined(inputs)), expected)
    assert twins[0].packed.keywords["weight"].is_mkldnn == onednn


@torch.no_grad()
def test_layers_of_which_only_some_have_a_bias_keep_their_own():
    layers = torch.nn.ModuleList(torch.nn.Linear(8, 4, bias=bias) for bias in (False, True))
    inputs = torch.randn(1, 2, 8)
    both = together(lean(layers, torch.float32))
    for _ in range(40):
        torch.testing.assert_close(list(both(inputs)), [layer(inputs) for layer in layers])


@needs_onednn
@pytest.mark.parametrize("enabled", [False, True])
@torch.no_grad()
def test_onednn_can_be_turned_off_and_a_layer_is_captured_either_way(monkeypatch, enabled):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", enabled)
    layer = torch.nn.Linear(256, 128)
    use_onednn(layer)
    twin = lean(layer, torch.float32)
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph.code)
        return graph.forward

    inputs = torch.randn(8, 256)
    torch.compiler.reset()
    torch.compile(lambda: twin(inputs), backend=backend, fullgraph=True)()
    assert ("mkldnn" in graphs[0]) == enabled
    for _ in range(40):
        twin(inputs)
    assert twin.packed.keywords["weight"].is_mkldnn == enabled
