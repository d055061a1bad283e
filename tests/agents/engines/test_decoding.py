"""The decoding step and its lean decoder, against each family's own layers."""

import peft
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from perf.fakes import every_kernel_dispatched
from reframe_agents import Mark, Reply, Rollouts, TransformersPolicy, Turn
from reframe_agents.engines.decoding import length_bucket, row_bucket
from reframe_agents.models.frozen import load_frozen
from reframe_agents.models.loading import Lora, load_model
from reframe_agents.scoring.scorer import Scorer
from tests.agents.engines.forced_calls import call_twice, specs
from tests.agents.engines.steps import ROWS, decoded, scored, started
from tests.agents.models.saved import disturb, foreign_adapter, load, plain
from tests.checkpoints import write_qwen
from tests.families import BUILDERS, write_family
from tests.helpers import SMALL, turns_of


@pytest.fixture
def bfloat16(monkeypatch):
    """Compute as on a GPU, whether or not this CPU is quick at it."""
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    return SMALL.replace(cpu_bfloat16=True)


# The mixtures of experts go through the same in tests/agents/scoring/test_experts.py.
@pytest.mark.parametrize("name", ["qwen3_5", "qwen3_vl", "qwen2_5_vl", "idefics3", "smolvlm"])
@torch.no_grad()
def test_each_fast_family_agrees_with_rows_under_lora_dropout_and_repairs(tmp_path, name):
    folder = (write_family if name in BUILDERS else write_qwen)(tmp_path, name)
    settings = SMALL.replace(turn_tokens=4, pixels_per_token=28 if name == "qwen2_5_vl" else 32)
    model = load(folder, settings, train=True, lora=Lora(rank=2))
    disturb(model.network)
    for weight in model.adapter.decoder.parameters():
        if weight.ndim == 1:  # norms and biases start at values that would hide a mistake
            weight.add_(0.2 * torch.randn_like(weight))
    rollouts = Rollouts(TransformersPolicy(model), settings, batch_size=3)
    trajectories = list(rollouts.play(specs()[4:9], intervene=call_twice))
    assert model.adapter.fast
    assert max(len(trajectory.turns) for trajectory in trajectories) == 3
    assert any(trajectory.episode.spec.drop_original for trajectory in trajectories)
    for turn in turns_of(trajectories):
        count = turn.marks.count(Mark.SAMPLED)
        expected = Scorer(tree=False)(model, [turn])[:count].tolist()
        assert expected == pytest.approx(turn.reply.logprobs[:count], abs=1e-4)


def test_a_model_of_recurrent_layers_alone_decodes(tmp_path):
    model = load(write_qwen(tmp_path, layer_types=["linear_attention"] * 3))
    with torch.no_grad(), model.running():
        turns = [Turn(Reply(""), "", context=ROWS[0], ids=(40, 50))]
        decoding = started(model, ROWS[:1])
        logprobs = model.logits(decoding.advance([40]), 1).log_softmax(-1)
        assert logprobs[0, 50].item() == pytest.approx(Scorer()(model, turns)[1].item(), abs=1e-4)


def test_the_base_that_shares_an_adapters_network_decodes_as_the_base(checkpoints):
    student = load(checkpoints["qwen3_5"], train=True, lora=Lora(rank=2))
    disturb(student.network)
    base = decoded(load_frozen(checkpoints["qwen3_5"], student))
    assert torch.allclose(base, scored(load(checkpoints["qwen3_5"])), atol=1e-4)
    assert (decoded(student) - base).abs().max() > 0.1


def test_an_adapter_that_is_more_than_plain_lora_keeps_its_own_forward_pass(checkpoints, tmp_path):
    config = peft.LoraConfig(r=2, target_modules=["up_proj", "in_proj_qkv"], use_dora=True)
    foreign_adapter(plain(checkpoints["qwen3_5"]), config, tmp_path)
    model = load(tmp_path, train=True, lora=Lora(rank=2))
    assert torch.allclose(decoded(model), scored(model), atol=1e-4)


@pytest.mark.parametrize(
    "more", [{"trainable_token_indices": [40, 51]}, {"modules_to_save": ["layers.1", "lm_head"]}]
)
def test_an_adapter_with_new_tokens_or_whole_layers_decodes_unmerged(
    checkpoints, tmp_path, bfloat16, more
):
    config = peft.LoraConfig(r=2, target_modules=["up_proj"], **more)
    foreign_adapter(plain(checkpoints["qwen3_5"]), config, tmp_path)
    model = load(tmp_path, bfloat16)
    assert any(isinstance(module, peft.tuners.lora.LoraLayer) for module in model.network.modules())
    merged = scored(load(tmp_path))
    assert (decoded(model) - merged).abs().mean() < 0.05
    assert (scored(load(checkpoints["qwen3_5"])) - merged).abs().mean() > 0.2


@pytest.mark.parametrize("whole", ["self_attn", "layers.0", "layers.1", "layers.2"])
@pytest.mark.parametrize("merge", [False, True])
@torch.no_grad()
def test_layers_that_an_adapter_holds_whole_score_and_decode_as_in_peft(
    checkpoints, family, tmp_path, whole, merge
):
    config = peft.LoraConfig(r=2, target_modules=["up_proj"], modules_to_save=[whole])
    theirs = foreign_adapter(plain(checkpoints[family]), config, tmp_path)
    model = load(tmp_path, merge=merge)
    ids = torch.tensor(ROWS[2])
    torch.testing.assert_close(
        model.network(input_ids=ids).logits, theirs(input_ids=ids).logits, atol=1e-4, rtol=0
    )
    assert torch.allclose(scored(model, tree=True), scored(model), atol=1e-4)
    assert torch.allclose(decoded(model), scored(model), atol=1e-4)


@pytest.mark.parametrize("lora", [None, Lora(rank=2)], ids=["full", "lora"])
def test_in_bfloat16_a_step_casts_no_weight_and_agrees_with_rows(checkpoints, bfloat16, lora):
    model = load(checkpoints["qwen3_5"], bfloat16, train=True, lora=lora)
    disturb(model.network, std=0.02)
    assert (decoded(model) - scored(model)).abs().mean() < 0.05
    cast = []

    class Casts(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            if func is torch.ops.aten._to_copy.default:
                cast.append(args[0].untyped_storage().data_ptr())
            return func(*args, **(kwargs or {}))

    with torch.no_grad(), model.running():
        decoding = started(model, ROWS[:1])
    # Anew, so that autocast has nothing cached.
    with torch.no_grad(), model.running(), every_kernel_dispatched(), Casts():
        decoding.head(decoding.advance([40]))
    weights = {weight.untyped_storage().data_ptr() for weight in model.network.parameters()}
    assert weights.isdisjoint(cast)
    with torch.no_grad(), model.running(), Casts():
        model.adapter.decoder.layers[0].mlp(torch.zeros(1, model.network.lm_head.in_features))
    assert not weights.isdisjoint(cast)  # the model's own layers do cast them


@torch.no_grad()
def test_an_update_that_a_merge_would_round_away_reaches_the_step(checkpoints, bfloat16):
    model = load(checkpoints["qwen3_vl"], bfloat16, train=True, lora=Lora(rank=1, alpha=1))
    layer = model.adapter.decoder.layers[0].mlp.up_proj
    signs = torch.tensor([1.0, -1.0]).repeat(layer.in_features // 2)
    layer.base_layer.weight.fill_(1)
    layer.lora_A["default"].weight.copy_(signs)
    layer.lora_B["default"].weight.fill_(2**-12)
    assert ((layer.base_layer.weight + layer.get_delta_weight("default")).bfloat16() == 1).all()
    with model.running():
        _, up = started(model).decoder.layers[0].mlp.project(signs.bfloat16()[None])
        assert (up == layer.in_features * 2**-12).all()


def test_decoding_merges_no_adapter_into_experts(tmp_path, monkeypatch):
    model = load(write_qwen(tmp_path, "qwen3_vl_moe"), train=True, lora=Lora(rank=2))
    disturb(model.network)
    expected = scored(model)

    def forbid_merging(decoding):
        monkeypatch.delattr(peft.tuners.lora.ParamWrapper, "_activate_lora")

    assert torch.allclose(decoded(model, forbid_merging), expected, atol=1e-4)


def test_a_thousand_tokens_meet_few_lengths_and_waste_little():
    for prompt in range(1, 40_000, 37):
        lengths = {length_bucket(prompt + decoded) for decoded in range(0, 1001, 20)}
        assert len(lengths) <= 8
        assert prompt <= min(lengths) <= max(prompt + 256, 1.125 * prompt)
    assert [row_bucket(rows) for rows in (1, 2, 3, 5, 8, 9, 17)] == [1, 2, 4, 6, 8, 10, 24]


def test_a_step_is_captured_whole_and_once_for_each_bucket(checkpoints):
    model = load(checkpoints["qwen3_5"], train=True, lora=Lora(rank=2))
    disturb(model.network)
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph.forward

    def capture(decoding):
        decoding.step = torch.compile(decoding.step, backend=backend, fullgraph=True, dynamic=False)

    assert torch.allclose(decoded(model, capture), scored(model), atol=1e-4)
    assert len(graphs) == 2  # for three steps, in the last of which a row outgrows 64 tokens


@pytest.mark.slow
@pytest.mark.parametrize("name", ["qwen3_5", "qwen3_vl", "qwen3_5_moe", "idefics3"])
def test_a_step_survives_functionalization_in_bfloat16(tmp_path, bfloat16, name):
    folder = (write_family if name in BUILDERS else write_qwen)(tmp_path, name)
    model = load(folder, bfloat16, train=True, lora=Lora(rank=2))
    disturb(model.network, std=0.02)
    torch.compiler.reset()

    def capture(decoding):
        options = {"backend": "aot_eager", "fullgraph": True, "dynamic": False}
        decoding.step = torch.compile(decoding.step, **options)

    assert torch.allclose(decoded(model, capture), decoded(model), atol=0.02)


@pytest.mark.gpu
@torch.no_grad()
def test_on_a_gpu_a_cuda_graph_replays_the_step(checkpoints, family):
    model = load_model(checkpoints[family], SMALL, device="cuda", train=True, lora=Lora(rank=2))
    expected = decoded(model)  # which also warms up the libraries

    def capture(decoding):
        step = decoding.step
        graphs = {}

        def replay(*bucket):
            if bucket not in graphs:
                graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(graph):
                    graphs[bucket] = graph, step(*bucket)
            graph, hidden = graphs[bucket]
            graph.replay()
            return hidden

        decoding.step = replay

    assert torch.allclose(decoded(model, capture), expected, atol=0.02)
