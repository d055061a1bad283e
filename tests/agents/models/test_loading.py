"""A whole checkpoint loads as what was trained, or not at all."""

import json

import pytest
import torch

from reframe_agents import Rollouts
from reframe_agents.engines.sampling import Sampling
from reframe_agents.engines.transformers_engine import TransformersPolicy
from reframe_agents.models.names import is_hub_id
from reframe_env import EpisodeSpec, InputError, Message
from tests.agents.models.saved import edit_json, load, rewrite_weights
from tests.checkpoints import write_qwen
from tests.families import chat_ml
from tests.helpers import IMAGES, SMALL

NORM = "model.language_model.norm.weight"
QUESTION = [Message("user", ("Why?",))]


def first_reply(model):
    policy = TransformersPolicy(model, Sampling(temperature=0))
    (trajectory,) = Rollouts(policy, model.settings).play([EpisodeSpec(IMAGES[0])])
    return trajectory.turns[0].reply


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda weights: {k: w for k, w in weights.items() if k != NORM}, f"missing: {NORM}"),
        (lambda weights: weights | {"v_head.weight": torch.ones(2)}, "unused: v_head.weight"),
        (lambda weights: weights | {NORM: torch.ones(3)}, f"of another shape: {NORM}"),
        (lambda weights: {f"base_model.model.{k}": w for k, w in weights.items()}, "missing: "),
    ],
)
def test_weights_that_do_not_fit_the_network_are_refused_by_name(base, change, cause):
    rewrite_weights(base / "model.safetensors", change)
    with pytest.raises(InputError, match=cause):
        load(base)


def test_a_template_that_only_the_tokenizer_holds_is_used(base):
    wanted = load(base).chat.encode(QUESTION)
    template = base / "chat_template.jinja"
    edit_json(base / "tokenizer_config.json", chat_template=template.read_text())
    template.unlink()
    assert load(base).chat.encode(QUESTION) == wanted


def test_a_reply_ends_at_any_of_the_models_eos_ids_which_is_no_part_of_its_text(base):
    model = load(base)
    ids = first_reply(model).ids
    place = next(place for place, token in enumerate(ids) if token != ids[0])
    edit_json(base / "generation_config.json", eos_token_id=[model.chat.end_of_turn, ids[place]])
    reply = first_reply(load(base))
    assert (reply.ids, reply.finish) == (ids[: place + 1], "stop")
    assert reply.text == model.chat.text.decode(ids[:place])


@pytest.mark.parametrize(
    ("rope", "limit"),
    [({}, 50), ({"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 50}, 200)],
)
def test_a_context_is_limited_by_the_setting_or_the_model_whichever_is_less(base, rope, limit):
    text = json.loads((base / "config.json").read_text())["text_config"]
    text["max_position_embeddings"] = 50
    text["rope_parameters"] |= rope
    edit_json(base / "config.json", text_config=text)
    chat = load(base).chat
    assert chat.context_limit(SMALL) == limit
    assert chat.context_limit(SMALL.replace(context_tokens=40)) == 40


def test_a_question_beyond_the_models_own_limit_is_refused(base):
    text = json.loads((base / "config.json").read_text())["text_config"]
    edit_json(base / "config.json", text_config=text | {"max_position_embeddings": 50})
    with pytest.raises(InputError, match="the model takes 50 at most"):
        first_reply(load(base))


def test_a_thinking_reply_begins_inside_a_thought_if_the_template_has_any(checkpoints, tmp_path):
    def opening(folder, thinking):
        chat = load(folder, SMALL.replace(thinking=thinking)).chat
        return chat.text.decode(chat.encode(QUESTION)[-1])

    assert opening(checkpoints["qwen3_5"], True).endswith("assistant\n<think>\n")
    assert opening(checkpoints["qwen3_5"], False).endswith("</think>\n\n")
    plain = write_qwen(tmp_path, "qwen3_vl", template=chat_ml("<|image_pad|>"))
    with pytest.raises(InputError, match=r"Set env\.thinking=false"):
        opening(plain, True)


def test_a_name_under_a_folder_that_exists_is_no_hub_id(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert is_hub_id("runs/typo")
    (tmp_path / "runs").mkdir()
    assert not is_hub_id("runs/typo")
