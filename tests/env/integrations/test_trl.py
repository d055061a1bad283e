"""The real GRPOTrainer. A random model is held to scripts, so that its calls are known."""

import pickle
from functools import partial
from types import SimpleNamespace

import pytest
import torch
import transformers
from PIL import Image
from transformers.utils import get_json_schema

from examples.trl_grpo import make_trainer
from reframe_env import Call, InputError, QwenDialect, Reply, Settings
from reframe_env.integrations.trl import grpo_arguments
from tests.env.integrations.tiles import (
    ELSEWHERE,
    ON_THE_TILE,
    SMALL,
    colour_at,
    our_terms,
    write_rows,
)

CROP = Call("crop", ON_THE_TILE)
RED = r"\boxed{red}"


def written(action):
    return action if isinstance(action, str) else QwenDialect(Settings()).write(action)


def hold_to(scripts, trainer):
    """Have the nth rollout of each step say the turns of the nth script."""
    tokenizer = trainer.processing_class.tokenizer
    generate = trainer.model.generate

    def held(input_ids, **inputs):
        turn = tokenizer.decode(input_ids[0]).count("<tool_response>")
        going = [script for script in scripts if len(script) > turn]
        assert len(going) == len(input_ids)
        said = [tokenizer.encode(written(script[turn])) for script in going]

        def allowed(row, ids):
            return said[row][len(ids) - input_ids.shape[1] :][:1] or [tokenizer.eos_token_id]

        return generate(input_ids=input_ids, prefix_allowed_tokens_fn=allowed, **inputs)

    trainer.model.generate = held


@pytest.mark.ray  # which runs it where loopback is the only network
def test_trl_takes_steps_with_our_tools_and_our_reward(checkpoints, tmp_path):
    scripts = [
        [CROP, RED],
        [Call("crop", ELSEWHERE), Call("paint", {}), r"\boxed{white}"],
        [Call("crop", {"target_image": 9}), RED + " I think."],
        [RED],
    ]
    data = write_rows(tmp_path)
    network = transformers.AutoModelForImageTextToText.from_pretrained(checkpoints["qwen3_5"])
    before = network.lm_head.weight.detach().clone()
    trainer = make_trainer(
        network,
        data,
        output_dir=str(tmp_path / "run"),
        use_cpu=True,
        bf16=False,
        max_steps=2,
        num_generations=4,
        per_device_train_batch_size=4,
        learning_rate=1e-3,
        logging_steps=1,
        report_to=[],
        save_strategy="no",
    )
    hold_to(scripts, trainer)
    [reward] = trainer.reward_funcs
    seen = []

    def noted(**given):
        seen.append((reward(**given), given["completions"]))
        return seen[-1][0]

    trainer.reward_funcs = [noted]
    trainer.train()

    assert len(seen) == 2
    for step, (rewards, completions) in enumerate(seen):
        ours = [our_terms(data, map(written, script), step / 2)["total"] for script in scripts]
        assert rewards == pytest.approx(ours) and len(set(ours)) == 4
        assert completions[0][1]["content"][-1]["image"].getpixel((5, 5)) == (255, 0, 0)
    assert seen[0][0][0] > seen[1][0][0] > 1  # the call's bonus decays
    logged = trainer.state.log_history[0]
    assert logged["reward"] == pytest.approx(sum(seen[0][0]) / 4)
    assert logged["reframe/answer"] == 0.75 and logged["grad_norm"] > 0
    assert not torch.equal(network.lm_head.weight, before)


class Played:
    """One row's environment, called as TRL calls it."""

    def __init__(self, data, **options):
        self.arguments = grpo_arguments(data, **SMALL, **options)
        self.row = self.arguments["train_dataset"][0]
        self.environment = self.arguments["environment_factory"][self.row["environment"]]()
        self.environment.reset(**self.row)

    def reward(self, turns):
        state = SimpleNamespace(global_step=0, max_steps=1)
        [reward] = self.arguments["reward_funcs"]
        return reward([turns], [self.environment], state, lambda *_: None)[0]


CALLING = {"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "crop"}}]}
RESULT = {"role": "tool", "content": ""}


def test_a_result_that_trl_takes_back_earns_nothing(tmp_path):
    data = write_rows(tmp_path)
    played = Played(data)
    played.environment.crop(**ON_THE_TILE)
    assert played.reward([CALLING]) == our_terms(data, [Reply("", "length")])["total"]
    assert played.reward([CALLING, RESULT]) == our_terms(data, [CROP, Reply("", "length")])["total"]


def test_a_row_of_another_file_brings_its_own_question(tmp_path):
    played = Played("drawn:image,size=tiny,rows=2")
    others = pickle.loads(pickle.dumps(grpo_arguments(write_rows(tmp_path))["train_dataset"]))
    played.environment.reset(**others[0])
    assert played.reward([{"role": "assistant", "content": RED}]) == 1


def test_a_call_too_many_ends_the_episode_as_it_does_here(tmp_path):
    data = write_rows(tmp_path)
    played = Played(data, max_calls=1)
    played.environment.crop(**ON_THE_TILE)
    assert played.environment.crop(**ELSEWHERE) == [{"type": "text", "text": "No calls are left."}]
    turns = [CALLING, RESULT, CALLING, RESULT, {"role": "assistant", "content": RED}]
    assert played.reward(turns) == our_terms(data, [CROP, CROP], max_calls=1)["total"]


def test_a_users_tool_is_described_and_its_text_stays_text(tmp_path):
    played = Played(write_rows(tmp_path), tools=["crop", colour_at])
    schema = get_json_schema(played.environment.colour_at)["function"]
    assert schema["description"] == "Return the colour of one pixel."
    assert schema["parameters"]["required"] == ["target_image"]
    assert '["centre", "corner"]' in schema["parameters"]["properties"]["where"]["description"]
    [block] = played.environment.colour_at(target_image=1)
    assert block["text"].startswith("(255, 0, 0)") and "<|im_end|>" not in block["text"]


def test_a_video_is_numbered_frames_with_its_own_tool():
    played = Played("drawn:video,size=tiny,rows=2")
    shown = played.row["prompt"][-1]["content"]
    assert [block["text"] for block in shown[:4:2]] == ["Frame 1:", "Frame 2:"]
    assert not hasattr(played.environment, "crop")
    result = played.environment.select(target_frames=[2, 3])
    assert sum(isinstance(block.get("image"), Image.Image) for block in result) == 2


def test_a_picture_that_breaks_stops_the_run_and_is_not_the_models_fault(tmp_path):
    played = Played(write_rows(tmp_path), cache_mb=0)
    (tmp_path / "tile.png").unlink()
    for attempt in (partial(played.environment.crop, **ON_THE_TILE), partial(played.reward, [])):
        with pytest.raises(InputError, match=r"tile\.png"):
            attempt()


@pytest.mark.parametrize("options", [{"drop_probability": 0.5}, {"dialect": "deepeyes"}])
def test_what_trl_cannot_do_is_refused(options):
    with pytest.raises(InputError, match=r"Leave (it|dialect) out"):
        grpo_arguments("drawn:image", **options)
