"""Which way a model's weights take to vLLM. `tests/vllm` has vLLM itself."""

import peft
import pytest

from reframe_agents.engines.vllm_route import choose_route
from reframe_agents.engines.vllm_start import shared_gpu_share
from reframe_agents.models.frozen import load_frozen
from reframe_agents.models.loading import Lora
from reframe_env import InputError
from tests.agents.models.saved import disturb, foreign_adapter, load, plain
from tests.families import write_family
from tests.helpers import SMALL

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")
HALF = {"dtype": "bfloat16"}
BEYOND_VLLM = {
    "dora": lambda: lora(use_dora=True),
    "bias": lambda: lora(lora_bias=True),
    "pissa": lambda: lora(init_lora_weights="pissa"),
    "head": lambda: lora("lm_head"),
    "embedding": lambda: lora("embed_tokens"),
    "tower": lambda: lora("qkv"),
    "rank": lambda: lora(rank_pattern={"q_proj": 513}),
    "ia3": lambda: peft.IA3Config(target_modules=["q_proj"], feedforward_modules=[]),
}


def lora(*more, **options):
    return peft.LoraConfig(r=2, target_modules=["q_proj", *more], **options)


@pytest.fixture
def base(checkpoints):
    return checkpoints["qwen3_vl"]


def test_a_whole_model_is_sent_only_if_it_is_trained(base):
    model = load(base)
    assert not list(choose_route(model, {}, train=False).weights(model))
    sent = dict(choose_route(model, {}, train=True).weights(model))
    assert sent.keys() == dict(model.network.named_parameters()).keys()


def test_the_students_adapter_is_sent_alone_even_beside_a_teachers(base, tmp_path):
    foreign_adapter(plain(base), lora("qkv", use_dora=True), tmp_path)
    student = load(base, train=True, lora=Lora(rank=9))
    assert load_frozen(str(tmp_path), student).network is student.network
    route = choose_route(student, HALF, train=True)
    assert route.lora.options["max_lora_rank"] == 16
    sizes = [weight.numel() for _, weight in route.weights(student)]
    assert sizes == [weight.numel() for weight in student.trained_parameters().values()]


@pytest.mark.parametrize("kind", BEYOND_VLLM)
def test_an_adapter_that_vllms_lora_cannot_take_is_merged(base, tmp_path, kind):
    config = BEYOND_VLLM[kind]()
    if kind == "bias":  # which needs a bias to merge into
        config.target_modules = {"qkv"}
    foreign_adapter(plain(base), config, tmp_path)
    route = choose_route(load(tmp_path, merge=False), HALF, train=False)
    assert route.reloads and not route.lora


def test_a_merge_that_would_round_an_adapter_away_is_refused(base, tmp_path):
    wrapped = peft.get_peft_model(plain(base).bfloat16().float(), lora(use_dora=True))
    disturb(wrapped, std=1e-5)
    wrapped.save_pretrained(tmp_path)
    model = load(tmp_path, merge=False)
    for name, weight in model.network.named_parameters():
        if ".lora_" not in name:
            weight.data = weight.data.bfloat16().float()  # as published weights are
    with pytest.raises(InputError, match=r"is DoRA.*keep only \d+%.*transformers engine"):
        choose_route(model, HALF, train=False)
    assert choose_route(model, {"dtype": "float32"}, train=False).reloads


def test_training_an_adapter_that_must_be_merged_is_refused_in_bfloat16(base):
    model = load(base, train=True, lora=Lora(rank=2), train_vision=True)
    with pytest.raises(InputError, match=r"adapts model\.visual.*train_vision=false"):
        choose_route(model, HALF, train=True)
    with pytest.raises(InputError, match="dtype is 'int4'"):
        choose_route(model, {"dtype": "int4"}, train=True)


@pytest.mark.parametrize("parameters", [2e9, 9.4e9, 27e9])
def test_beside_a_trainer_vllm_has_as_much_cache_whatever_the_models_size(parameters):
    card_bytes = 85e9
    spare_bytes = shared_gpu_share(parameters, card_bytes) * card_bytes - 2 * parameters
    assert spare_bytes == pytest.approx(17e9)


def test_a_family_whose_pictures_vllm_would_size_itself_is_refused(tmp_path):
    model = load(write_family(tmp_path, "qwen2_5_vl"), SMALL.replace(pixels_per_token=28))
    with pytest.raises(InputError, match=r"is a qwen2_5_vl model.*transformers engine"):
        choose_route(model, {}, train=False)
