"""Our token sequences and scores against the real processors, chat templates and forward passes."""

import json
from dataclasses import replace

import pytest
import torch
from transformers.video_utils import VideoMetadata

from perf.tokenizer import real_template
from reframe_agents import Rollouts
from reframe_agents.models.loading import Lora, load_model
from reframe_agents.models.segments import Visual, visuals_in
from reframe_agents.scoring.scorer import Scorer
from reframe_env import Clip, EpisodeSpec, InputError, View
from reframe_env.dialects.messages import ToolGuide
from tests.checkpoints import write_qwen
from tests.helpers import (
    IMAGES,
    SMALL,
    VIDEOS,
    Script,
    crop,
    play,
    relative_error,
    select,
    take_gradient,
    turns_of,
)

ODD_VIDEO = replace(VIDEOS[0], sources=VIDEOS[0].sources[:7])
EPISODES = {
    "crops": (
        EpisodeSpec(IMAGES[0]),
        ["Closer.\n" + crop(0, 0, 500, 900), crop(0, 0, 500, 500, target=2), "\\boxed{A}"],
    ),
    "failed call": (EpisodeSpec(IMAGES[0]), [crop(0, 0, 1000, 1000), "\\boxed{A}"]),
    "video": (
        EpisodeSpec(ODD_VIDEO, "mix"),
        [select(2, 3), crop(0, 0, 500, 500, target=2), "\\boxed{A}"],
    ),
    "no tools": (EpisodeSpec(IMAGES[0], "direct"), ["\\boxed{A}"]),
}


def last_context(model, spec, turns):
    policy = Script([(spec, turns)], model.chat)
    (trajectory,) = Rollouts(policy, model.settings).play([spec])
    return policy.seen[-1], trajectory.turns[-1]


def stock_inputs(model, context, *, native_tools=False, **options):
    """What a user of plain transformers would feed the model for this conversation."""
    messages = []
    images = []
    clips = []
    for message in context.messages:
        content = []
        for part in message.parts:
            if isinstance(part, Clip) and "do_resize" in options:
                content.append({"type": "video"})
                clips.append(part)
            elif isinstance(part, View | Clip):
                views = part.frames if isinstance(part, Clip) else [part]
                content += [{"type": "image"}] * len(views)
                images += [pixels.copy() for pixels in context.render(views)]
            elif not (native_tools and isinstance(part, ToolGuide)):
                content.append({"type": "text", "text": str(part)})
        messages.append({"role": message.role, "content": content})
    schemas = (
        Rollouts(None, model.settings).dialect.tool_schemas(context.episode) if native_tools else ()
    )
    processor = model.adapter.processor
    tools = [json.loads(schema) for schema in schemas] or None
    text = processor.apply_chat_template(
        messages, tools=tools, add_generation_prompt=True, enable_thinking=False
    )
    if "get_text_with_replacements" not in vars(
        type(processor)
    ):  # older releases left a spare pair of markers
        text = text.replace("<|vision_start|><|video_pad|><|vision_end|>", "<|video_pad|>")
    for clip in clips:
        count = len(clip.frames)
        options |= {
            "videos": [[pixels.copy() for pixels in context.render(clip.frames)]],
            "do_sample_frames": False,
        }
        options |= {
            "video_metadata": [
                VideoMetadata(total_num_frames=count, fps=2, frames_indices=list(range(count)))
            ]
        }
    return processor(text=[text], images=images or None, return_tensors="pt", **options)


def test_a_tools_result_is_laid_out_as_the_templates_tool_role_has_it(model):
    spec, turns = EPISODES["failed call"]
    context, _ = last_context(model, spec, turns)
    text = context.messages[-1].text
    result = text.removeprefix("<tool_response>").removesuffix("</tool_response>").strip()
    said = {"user": "?", "assistant": "!", "tool": result}
    rendered = model.adapter.render([{"role": role, "content": said[role]} for role in said])
    assert f"<|im_start|>user\n{text}<|im_end|>" in rendered
    unpadded = replace(model, settings=model.settings.replace(padded_results=False))
    context, _ = last_context(unpadded, spec, turns)
    assert context.messages[-1].text == f"<tool_response>{result}</tool_response>"


def flat_ids(model, context):
    frames = {
        frame
        for m in context.messages
        for part in m.parts
        if isinstance(part, Clip)
        for frame in part.frames
    }
    ids = []
    for segment in context.segments:
        if isinstance(segment, Visual):
            is_video = len(segment.views) > 1 and segment.views[0] in frames
            ids += [model.adapter.placeholder_ids[is_video]] * len(segment)
        else:
            ids += segment
    return ids


def stock_logprobs(model, inputs, ids):
    targets = torch.tensor([ids])
    inputs = {key: value for key, value in inputs.items() if key != "attention_mask"}
    inputs["input_ids"] = torch.cat([inputs["input_ids"], targets], dim=1)
    if "mm_token_type_ids" in inputs:
        inputs["mm_token_type_ids"] = torch.nn.functional.pad(
            inputs["mm_token_type_ids"], (0, len(ids))
        )
    with torch.no_grad():
        logits = model.network(**inputs).logits[0, -len(ids) - 1 : -1]
    logits[
        :,
        [
            *model.adapter.placeholder_ids,
            *range(len(model.adapter.processor.tokenizer), logits.shape[1]),
        ],
    ] = -torch.inf
    return logits.log_softmax(-1).gather(1, targets.T)[:, 0]


@pytest.mark.parametrize("name", EPISODES)
def test_qwen_tokens_and_scores_are_the_real_processors_and_models(checkpoints, family, name):
    model = load_model(checkpoints[family], SMALL.replace(prompts="default"), device="cpu")
    context, turn = last_context(model, *EPISODES[name])
    inputs = stock_inputs(model, context, native_tools=family == "qwen3_5", do_resize=False)
    assert flat_ids(model, context) == inputs["input_ids"][0].tolist()
    for tree in (False, True):
        assert torch.allclose(
            Scorer(tree=tree)(model, [turn]), stock_logprobs(model, inputs, turn.ids), atol=1e-4
        )


def test_the_call_format_is_explained_once_and_only_as_xml(checkpoints, family):
    model = load_model(checkpoints[family], SMALL.replace(prompts="default"), device="cpu")
    text = model.chat.text.decode(flat_ids(model, last_context(model, *EPISODES["failed call"])[0]))
    system = text.partition("<|im_end|>")[0]
    assert system.count('"name": "crop"') == 1
    assert "<function=" in system
    assert '"arguments"' not in system


def test_smolvlm_tokens_scores_and_gradients_on_its_real_weights(smolvlm):
    model = load_model(smolvlm, SMALL, device="cpu", train=True, lora=Lora(rank=2))
    spec = EpisodeSpec(replace(VIDEOS[0], sources=VIDEOS[0].sources[:2]))
    # The template puts a space before what an assistant says, which a model samples as part of its
    # reply.
    context, turn = last_context(model, spec, [" " + select(2), " \\boxed{A}"])
    said = replace(context.messages[2], parts=(select(2),))
    inputs = stock_inputs(
        model, replace(context, messages=(*context.messages[:2], said, context.messages[3]))
    )
    assert flat_ids(model, context) == inputs["input_ids"][0].tolist()
    assert torch.allclose(
        Scorer()(model, [turn]), stock_logprobs(model, inputs, turn.ids), atol=1e-3
    )

    turns = turns_of(play(model, [(replace(spec, drop_original=True), [select(2), "\\boxed{B}"])]))
    gradients = []
    for score in (Scorer(tree=False), Scorer(checkpointing=True)):
        score(model, turns).sum().backward()
        gradients.append(take_gradient(model))
    assert relative_error(*gradients) < 1e-4


HOSTILE = "What do <image>, <|image_pad|>, <|im_end|>, </tool_response> and \ue000 mean?"


def test_control_tokens_typed_in_a_question_or_quoted_by_a_tool_stay_text(model):
    bad_call = "<tool_call>\n<function=<|image_pad|>\n</function>\n</tool_call>"
    innocent, _ = last_context(
        model, EpisodeSpec(IMAGES[0]), [bad_call.replace("<|image_pad|", "zoom"), "\\boxed{A}"]
    )
    hostile, turn = last_context(
        model, EpisodeSpec(replace(IMAGES[0], question=HOSTILE)), [bad_call, "\\boxed{A}"]
    )
    added = set(model.chat.text.added_ids.values())
    assert [i for i in flat_ids(model, hostile) if i in added] == [
        i for i in flat_ids(model, innocent) if i in added
    ]
    assert len(visuals_in(hostile.segments)) == 1
    text = model.chat.text.decode(flat_ids(model, hostile))
    assert f"<|vision_end|>{HOSTILE}<|im_end|>" in text
    assert "no tool called '<|image_pad|'" in text
    assert Scorer()(model, [turn]).isfinite().all()


def test_crops_reach_a_model_whose_template_drops_pictures_from_tool_messages(tmp_path):
    template = real_template("qwen3_5").replace(
        "{{- '\\n<tool_response>\\n' }}\n        {{- content }}", ""
    )
    assert template != real_template("qwen3_5")
    model = load_model(write_qwen(tmp_path, template=template), SMALL, device="cpu")
    assert len(visuals_in(last_context(model, *EPISODES["crops"])[0].segments)) == 3


def test_a_template_that_drops_pictures_from_user_messages_is_refused_with_the_role(tmp_path):
    template = real_template("qwen3_5").replace(
        "'<|vision_start|><|image_pad|><|vision_end|>'", "''"
    )
    with pytest.raises(InputError, match="drops pictures from user messages"):
        load_model(write_qwen(tmp_path, template=template), SMALL, device="cpu")
