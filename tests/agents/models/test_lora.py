"""An adapter gives the model that PEFT trained, in both engines and in an export, or is refused."""

import peft
import pytest
import torch
import transformers as hf

from reframe_agents.engines.vllm_weights import check_fits_base, merged_weights
from reframe_agents.models import loading
from reframe_agents.models.export import export_model
from reframe_agents.models.frozen import load_frozen
from reframe_agents.models.loading import Lora
from reframe_env import InputError
from tests.agents.models.saved import (
    edit_json,
    foreign_adapter,
    load,
    logits,
    our_adapter,
    plain,
    rewrite_weights,
)
from tests.checkpoints import write_qwen

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")
LAYERS = ["q_proj", "down_proj"]
ENDS = ["embed_tokens", "lm_head"]


def lora(targets=LAYERS, **options):
    return peft.LoraConfig(r=2, target_modules=targets, **options)


KINDS = {
    "lora": lora,
    "dora": lambda: lora(use_dora=True),
    "rslora": lambda: lora(use_rslora=True),
    "pissa": lambda: lora(init_lora_weights="pissa"),
    "head": lambda: lora([*LAYERS, "lm_head"]),
    "embedding": lambda: lora([*LAYERS, "embed_tokens"]),
    "whole head": lambda: lora(modules_to_save=["lm_head"]),
    "whole ends": lambda: lora(modules_to_save=ENDS),
    "ia3": lambda: peft.IA3Config(target_modules=LAYERS, feedforward_modules=["down_proj"]),
}


def resave(source, folder, change):
    """Save a random model whose configuration is that of `source`, after `change`."""
    config = change(hf.AutoConfig.from_pretrained(source))
    torch.manual_seed(0)
    hf.AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
    hf.AutoProcessor.from_pretrained(source).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def tied(checkpoints, tmp_path_factory):
    def tie(config):
        config.tie_word_embeddings = True
        config.text_config.tie_word_embeddings = True
        return config

    return resave(checkpoints["qwen3_vl"], tmp_path_factory.mktemp("tied"), tie)


def assert_same_weights(found, network):
    torch.testing.assert_close(dict(found), dict(network.named_parameters()), atol=1e-5, rtol=0)


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_adapter_on_a_tied_head_is_the_trained_model(tied, kind, tmp_path):
    trained = logits(foreign_adapter(plain(tied), KINDS[kind](), tmp_path / "adapter"))
    assert not torch.allclose(trained, logits(plain(tied)), atol=1e-2)
    merged = load(tmp_path / "adapter").network
    torch.testing.assert_close(logits(merged), trained, atol=1e-4, rtol=0)
    export_model(str(tmp_path / "adapter"), tmp_path / "out")
    torch.testing.assert_close(logits(plain(tmp_path / "out")), trained, atol=1e-4, rtol=0)

    model = load(tmp_path / "adapter", merge=False)
    assert_same_weights(merged_weights(model, torch.float32), merged)
    torch.testing.assert_close(logits(model.network), trained, atol=1e-4, rtol=0)
    if kind in ("head", "embedding", "whole head", "whole ends"):
        with pytest.raises(InputError, match=r"a head of its own.*reframe export"):
            check_fits_base(model)
        model = load(tmp_path / "out")
    check_fits_base(model)


def test_an_adapter_stays_unmerged_in_bfloat16_and_is_in_the_weights_that_vllm_gets(
    base, tmp_path, monkeypatch
):
    our_adapter(base, tmp_path / "adapter", std=0.3)
    merged = dict(load(tmp_path / "adapter").network.named_parameters())
    monkeypatch.setattr(loading, "uses_bfloat16", lambda device, settings: True)
    model = load(tmp_path / "adapter")
    assert any(".lora_" in name for name, _ in model.network.named_parameters())
    sent = {name: weight.float() for name, weight in merged_weights(model, torch.float32)}
    torch.testing.assert_close(sent, merged, rtol=0.01, atol=0.01)


@pytest.mark.parametrize("with_processor", [False, True])
def test_an_adapter_brings_its_own_tokens_and_template(tmp_path, with_processor):
    base = write_qwen(tmp_path / "base", "qwen3_vl", spare_rows=0)
    processor = hf.AutoProcessor.from_pretrained(base)
    processor.tokenizer.add_tokens(["<look>"])
    template = processor.chat_template + "{# tuned #}"
    processor.chat_template = template
    processor.tokenizer.chat_template = template
    network = plain(base)
    network.resize_token_embeddings(len(processor.tokenizer), mean_resizing=False)
    trained = foreign_adapter(network, lora(modules_to_save=ENDS), tmp_path / "adapter")
    (processor if with_processor else processor.tokenizer).save_pretrained(tmp_path / "adapter")

    model = load(tmp_path / "adapter")
    ids = torch.tensor([model.chat.encode_reply("a<look>")])
    assert ids[0, -1] == len(processor.tokenizer) - 1
    assert model.adapter.processor.chat_template == template
    torch.testing.assert_close(logits(model.network, ids), logits(trained, ids), atol=1e-4, rtol=0)
    with pytest.raises(InputError, match="another vocabulary"):
        check_fits_base(model)


@pytest.mark.parametrize(
    "change",
    [
        lambda weights: {key.replace("language_model.", ""): w for key, w in weights.items()},
        lambda weights: dict(list(weights.items())[1:]),
        lambda weights: weights | {"base_model.model.other.lora_A.weight": torch.ones(2, 2)},
        lambda weights: dict.fromkeys(list(weights)[:1], torch.ones(3, 3)),
    ],
    ids=["of the text-only class", "one missing", "one unused", "another shape"],
)
def test_an_adapter_whose_weights_do_not_all_find_a_place_is_refused(base, tmp_path, change):
    student = our_adapter(base, tmp_path / "adapter")
    rewrite_weights(tmp_path / "adapter" / "adapter_model.safetensors", change)
    uses = (load, lambda name: load(name, train=True, lora=Lora(rank=2)))
    for use in (*uses, lambda name: load_frozen(str(name), student)):
        with pytest.raises(InputError, match="does not fit its base"):
            use(tmp_path / "adapter")


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"num_virtual_tokens": 4}, "learns a prompt"),
        ({"alora_invocation_tokens": [5]}, "switched on by certain tokens"),
        ({"megatron_config": {"a": 1}, "megatron_core": "this"}, "names a module to import"),
    ],
)
def test_an_adapter_that_is_more_than_weights_is_refused(base, tmp_path, keys, cause):
    our_adapter(base, tmp_path / "adapter")
    edit_json(tmp_path / "adapter" / "adapter_config.json", **keys)
    with pytest.raises(InputError, match=cause):
        load(tmp_path / "adapter")


def test_an_adapter_that_changes_its_base_is_neither_continued_nor_put_on_a_student(base, tmp_path):
    trained = foreign_adapter(plain(base), KINDS["pissa"](), tmp_path / "adapter")
    with pytest.raises(InputError, match="training cannot continue it"):
        load(tmp_path / "adapter", train=True, lora=Lora(rank=2))
    student = load(base, train=True, lora=Lora(rank=2))
    teacher = load_frozen(str(tmp_path / "adapter"), student)
    torch.testing.assert_close(logits(teacher.network), logits(trained), atol=1e-4, rtol=0)
    torch.testing.assert_close(logits(student.network), logits(plain(base)))


def test_lora_reaches_routed_experts_and_they_survive_a_save(checkpoints, tmp_path):
    def with_experts(config):
        keys = config.to_dict()
        for part in (keys, keys["text_config"], keys["vision_config"]):
            del part["model_type"]
        keys["text_config"] |= {"num_experts": 4, "num_experts_per_tok": 2}
        keys["text_config"] |= {"moe_intermediate_size": 16, "shared_expert_intermediate_size": 16}
        return hf.Qwen3_5MoeConfig(**keys)

    base = resave(checkpoints["qwen3_5"], tmp_path / "base", with_experts)
    student = our_adapter(base, tmp_path / "adapter")
    trained = logits(student.network)
    merged = load(tmp_path / "adapter").network
    before = dict(plain(base).named_parameters())
    experts = {name: w for name, w in merged.named_parameters() if ".experts." in name}
    assert experts
    assert not any(torch.equal(weight, before[name]) for name, weight in experts.items())
    torch.testing.assert_close(logits(merged), trained, atol=1e-4, rtol=0)
    assert_same_weights(merged_weights(student, torch.float32), merged)
    resumed = load(tmp_path / "adapter", train=True, lora=Lora(rank=2))
    assert resumed.trained_parameters().keys() == student.trained_parameters().keys()
    for name, wanted in ((base, logits(plain(base))), (tmp_path / "adapter", trained)):
        frozen = load_frozen(str(name), resumed)
        with frozen.running():
            torch.testing.assert_close(logits(frozen.network), wanted, atol=1e-4, rtol=0)
