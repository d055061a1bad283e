"""The model checker, on every family and on models that are broken on purpose."""

import json
from pathlib import Path

import pytest
import torch

from examples.custom_adapter import LlavaAdapter
from reframe_agents import Adapter
from reframe_agents.checks import assert_model_works, check_model
from reframe_agents.models.loading import load_model
from reframe_agents.scoring.scorer import Scorer
from reframe_algos import train
from reframe_cli.main import main
from reframe_env import EpisodeSpec
from tests.checkpoints import edit_weights, write_qwen
from tests.families import BUILDERS, chat_ml, write_family
from tests.helpers import IMAGES, SMALL, crop, play, relative_error, take_gradient, turns_of

QUICK = {"prompts": "short", "turn_tokens": 4, "device": "cpu"}


def failures(folder, **options):
    return {
        check.name: check.detail
        for check in check_model(folder, **QUICK | options)
        if not check.passed
    }


def test_qwen_passes_with_its_adapter_and_without(checkpoints, family):
    assert failures(checkpoints[family]) == failures(checkpoints[family], adapter="generic") == {}


@pytest.mark.parametrize("name", BUILDERS)
def test_another_family_passes_and_trains(tmp_path, name):
    folder = write_family(tmp_path / "model", name)
    env = {"pixels_per_token": 28} if name == "qwen2_5_vl" else {}
    assert failures(folder, prompts="default") == {}
    assert load_model(folder, SMALL.replace(**env)).adapter.fast == (
        name in ("qwen2_5_vl", "idefics3", "smolvlm")
    )

    algorithm = {"name": "gd-grpo", "rollouts": 4, "reward": "examples.custom_algorithm:brief"}
    recipe = {
        "model": folder,
        "data": "drawn:mix,size=tiny,rows=2",
        "steps": 2,
        "questions": 2,
        "algorithm": algorithm,
    }
    train(
        recipe,
        out=tmp_path / "run",
        env=SMALL.replace(**env),
        lora={"rank": 2},
        optimizer={"lr": 1e-2},
        device="cpu",
    )
    first, second = map(json.loads, (tmp_path / "run" / "metrics.jsonl").read_text().splitlines())
    assert first["grad_norm"] > 0
    assert first["kl"] < 1e-9 < second["kl"]
    assert max(first["sampler_gap"], second["sampler_gap"]) < 1e-4


def test_an_adapter_and_checkpointing_change_no_gradient(tmp_path):
    folder = write_family(tmp_path, "llava")
    gradients = []
    for adapter, scorer in [
        (None, Scorer()),
        (None, Scorer(checkpointing=True)),
        (LlavaAdapter, Scorer()),
    ]:
        model = load_model(folder, SMALL, adapter=adapter, device="cpu", train=True)
        turns = turns_of(
            play(model, [(EpisodeSpec(IMAGES[0]), [crop(0, 0, 500, 500), "\\boxed{A}"])])
        )
        scorer(model, turns).sum().backward()
        gradients.append(take_gradient(model))
    assert max(relative_error(gradient, gradients[0]) for gradient in gradients[1:]) < 1e-4


def test_a_template_with_no_system_role_gets_the_instructions_from_the_user(tmp_path):
    refusal = (
        "{% if messages[0].role == 'system' %}{{ raise_exception('No system role') }}{% endif %}"
    )
    folder = write_qwen(
        tmp_path, template=refusal + chat_ml("<|vision_start|><|image_pad|><|vision_end|>")
    )
    model = load_model(folder, SMALL, device="cpu")
    opening = play(model, [(EpisodeSpec(IMAGES[0]), ["\\boxed{A}"])])[0].turns[0].context[0]
    assert model.chat.text.decode(opening).startswith("<|im_start|>user\nLook closer")
    assert failures(folder) == {}


def test_a_blind_model_fails_at_the_command_line_and_in_a_test(tmp_path, capsys):
    folder = write_family(tmp_path, "llava")
    edit_weights(folder, lambda name, weight: weight.zero_() if "projector" in name else None)
    assert main(["check", "model", folder, "env.turn_tokens=4"]) == 1
    assert (
        "FAILED  every picture reaches the model: The scores do not change"
        in capsys.readouterr().out
    )
    with pytest.raises(AssertionError, match="projector have their trained weights"):
        assert_model_works(folder, **QUICK)


class WrongFeatures(LlavaAdapter):
    def encode(self, pictures):
        return super().encode([frames.flip(-1) for frames in pictures])


class Unfinished(Adapter):
    def encode(self, pictures):
        return [torch.zeros(3, 1, 5)] * len(pictures)


@pytest.mark.parametrize(
    ("adapter", "check", "fix"),
    [
        (
            "WrongFeatures",
            "the fast path equals the plain one",
            "Make encode do what the processor",
        ),
        ("Unfinished", "every picture reaches the model", "Mend the adapter"),
    ],
)
def test_a_faulty_adapter_is_named(tmp_path, adapter, check, fix):
    assert fix in failures(write_family(tmp_path, "llava"), adapter=f"{__name__}:{adapter}")[check]


def test_an_adapter_on_a_decoder_that_the_tree_cannot_run_is_caught(tmp_path):
    folder = write_family(tmp_path, "llava", model_type="mistral", sliding_window=40)
    found = failures(folder, adapter="examples.custom_adapter:LlavaAdapter")
    assert "knows only full causal attention" in found["the fast path equals the plain one"]
    assert "off-policy" in found["the sampler agrees with the scorer"]
    assert failures(folder) == {}


def test_a_tokenizer_that_spells_a_control_token_from_text_is_caught(tmp_path):
    folder = write_family(tmp_path, "llava")
    saved = json.loads((path := Path(folder, "tokenizer.json")).read_text("utf-8"))
    saved["added_tokens"].append(
        saved["added_tokens"][0] | {"content": "answer", "id": saved["model"]["vocab"]["answer"]}
    )
    path.write_text(json.dumps(saved), "utf-8")
    assert (
        "Typing 'answer' gives that control token"
        in failures(folder)["placeholders in a question stay text"]
    )
