"""Tiny random checkpoints of the other families, with their real model and processor classes."""

import importlib.resources

import torch
import transformers as hf

from perf.tokenizer import qwen_tokenizer

TEXT = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "initializer_range": 0.15,
    "max_position_embeddings": 32768,
}
TEXT |= {"num_attention_heads": 2, "num_key_value_heads": 1}
TOWER = {
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
TOWER |= {"image_size": 32, "patch_size": 8}
SQUARE = {"height": 32, "width": 32}


def shipped(name):
    return (importlib.resources.files("trl") / "chat_templates" / f"{name}.jinja").read_text(
        "utf-8"
    )


def chat_ml(marker, *, pictures_first=False):
    """A template with no tool role. Like LLaVA-OneVision's, it can put pictures before text."""
    parts = "m.content | sort(attribute='type')" if pictures_first else "m.content"
    return (
        "{% for m in messages %}<|im_start|>{{ m.role }}{{ '\\n' }}{% for part in " + parts + " %}"
        "{{ part.text if part.type == 'text' else '"
        + marker
        + "' }}{% endfor %}<|im_end|>{{ '\\n' }}{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant{{ '\\n' }}{% endif %}"
    )


def tokenizer_with(template, *others, **named):
    tokenizer = qwen_tokenizer(template)
    tokenizer.add_tokens([*others, *named.values()], special_tokens=True)
    tokenizer._set_model_specific_special_tokens(named)
    return tokenizer, TEXT | {"vocab_size": len(tokenizer), "pad_token_id": tokenizer.pad_token_id}


def qwen2_5_vl():
    tokenizer, text = tokenizer_with(template := shipped("qwen2_5_vl"))
    text |= {
        "rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 3, 3]}
    }
    text |= {"bos_token_id": None, "eos_token_id": tokenizer.eos_token_id}
    tower = {
        "depth": 2,
        "hidden_size": 16,
        "intermediate_size": 32,
        "num_heads": 2,
        "out_hidden_size": 32,
    }
    ids = {
        f"{k}_token_id": tokenizer.convert_tokens_to_ids(f"<|{k}_pad|>") for k in ("image", "video")
    }
    config = hf.Qwen2_5_VLConfig(
        text_config=text, vision_config=tower | {"fullatt_block_indexes": [1]}, **ids
    )
    return config, hf.Qwen2_5_VLProcessor(
        hf.Qwen2VLImageProcessor(), tokenizer, hf.Qwen2VLVideoProcessor(), chat_template=template
    )


def idefics3():
    template = shipped("smolvlm")
    tokenizer, text = tokenizer_with(
        template, "<fake_token_around_image>", "<image>", "<end_of_utterance>", "<global-img>"
    )
    image = tokenizer.convert_tokens_to_ids("<image>")
    config = hf.Idefics3Config(
        text_config=text | {"model_type": "llama"},
        vision_config=TOWER,
        image_token_id=image,
        pad_token_id=0,
    )
    pictures = hf.Idefics3ImageProcessor(
        size={"longest_edge": 64}, max_image_size={"longest_edge": 32}
    )
    return config, hf.Idefics3Processor(
        pictures, tokenizer, image_seq_len=4, chat_template=template
    )


def smolvlm():
    template = shipped("smolvlm")
    marks = ("<fake_token_around_image>", "<image>", "<end_of_utterance>", "<global-img>")
    tokenizer, text = tokenizer_with(template, *marks)
    config = hf.SmolVLMConfig(
        text_config=text | {"model_type": "llama"},
        vision_config=TOWER,
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        pad_token_id=0,
    )
    sizes = {"size": {"longest_edge": 64}, "max_image_size": {"longest_edge": 32}}
    return config, hf.SmolVLMProcessor(
        hf.SmolVLMImageProcessor(**sizes),
        tokenizer,
        hf.SmolVLMVideoProcessor(**sizes),
        image_seq_len=4,
        chat_template=template,
    )


def gemma3():
    named = {
        "boi_token": "<start_of_image>",
        "eoi_token": "<end_of_image>",
        "image_token": "<image_soft_token>",
    }
    tokenizer, text = tokenizer_with(
        template := shipped("gemma3"), "<start_of_turn>", "<end_of_turn>", **named
    )
    text |= {
        "head_dim": 16,
        "sliding_window": 24,
        "layer_types": ["sliding_attention", "full_attention"],
    }
    ids = {f"{name}_index": tokenizer.convert_tokens_to_ids(token) for name, token in named.items()}
    config = hf.Gemma3Config(text_config=text, vision_config=TOWER, mm_tokens_per_image=4, **ids)
    return config, hf.Gemma3Processor(
        hf.Gemma3ImageProcessor(size=SQUARE), tokenizer, chat_template=template, image_seq_length=4
    )


def llava_onevision():
    template = chat_ml("<image>", pictures_first=True)
    grids = [[32, 32], [32, 64], [64, 64]]
    tokenizer, text = tokenizer_with(template, image_token="<image>", video_token="<video>")
    config = hf.LlavaOnevisionConfig(
        text_config=text | {"model_type": "qwen2"},
        vision_config=TOWER | {"model_type": "siglip_vision_model", "vision_use_head": False},
        image_token_index=tokenizer.image_token_id,
        video_token_index=tokenizer.video_token_id,
        image_grid_pinpoints=grids,
    )
    pictures = hf.LlavaOnevisionImageProcessor(size=SQUARE, image_grid_pinpoints=grids)
    options = {
        "num_image_tokens": 16,
        "vision_feature_select_strategy": "full",
        "chat_template": template,
    }
    return config, hf.LlavaOnevisionProcessor(
        pictures, tokenizer, hf.LlavaOnevisionVideoProcessor(), **options
    )


def internvl():
    named = {
        "start_image_token": "<img>",
        "end_image_token": "</img>",
        "context_image_token": "<IMG_CONTEXT>",
    }
    tokenizer, text = tokenizer_with(
        template := chat_ml("<IMG_CONTEXT>\\n"), video_token="<video>", **named
    )
    image = tokenizer.context_image_token_id
    config = hf.InternVLConfig(
        text_config=text | {"model_type": "qwen2"},
        vision_config=TOWER,
        image_token_id=image,
        image_seq_length=4,
    )
    pictures = hf.GotOcr2ImageProcessor(size=SQUARE, max_patches=4)
    return config, hf.InternVLProcessor(
        pictures, tokenizer, hf.InternVLVideoProcessor(), image_seq_length=4, chat_template=template
    )


def llava(**changes):
    tokenizer, text = tokenizer_with(
        template := shipped("llava_next"), "</s>", image_token="<image>"
    )
    config = hf.LlavaConfig(
        text_config=text | {"model_type": "llama"} | changes,
        vision_config=TOWER | {"model_type": "clip_vision_model"},
        image_token_index=tokenizer.image_token_id,
        vision_feature_layer=-1,
    )
    pictures = hf.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=SQUARE)
    options = {
        "patch_size": 8,
        "vision_feature_select_strategy": "default",
        "num_additional_image_tokens": 1,
    }
    return config, hf.LlavaProcessor(pictures, tokenizer, chat_template=template, **options)


BUILDERS = {
    builder.__name__: builder
    for builder in (qwen2_5_vl, idefics3, smolvlm, gemma3, llava_onevision, internvl, llava)
}


def write_family(folder, name, **changes):
    config, processor = BUILDERS[name](**changes)
    torch.manual_seed(0)
    network = hf.AutoModelForImageTextToText.from_config(config)
    for key, weight in network.named_parameters():
        if "project" in key and weight.ndim == 2:  # some start at zero, and would show nothing
            torch.nn.init.normal_(weight, std=0.3)
    network.save_pretrained(folder)
    processor.save_pretrained(folder)
    return str(folder)
