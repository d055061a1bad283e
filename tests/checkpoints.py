"""Tiny random checkpoints of the real Qwen classes, with the real tokenizer class, processor and chat templates."""

import importlib.util
from pathlib import Path

import transformers
from safetensors.torch import load_file, save_file
from tokenizers import pre_tokenizers

from reframe_agents.models.tiny import write_random_qwen
from reframe_env import CropImage, SelectFrames
from reframe_env.dialects.qwen_calls import write_block
from reframe_env.dialects.wording import load_prompts

SPECIAL = ["<|im_start|>", "<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>", "<|box_start|>"]
TAGS = ["<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>", "<think>", "</think>"]
TEMPLATES = {"qwen3_5": "qwen3_5_think", "qwen3_vl": "qwen3_vl"}


def real_template(family):
    folder = Path(importlib.util.find_spec("trl").submodule_search_locations[0]) / "chat_templates"
    return (folder / f"{TEMPLATES[family]}.jinja").read_text(encoding="utf-8")


def qwen_tokenizer(template, vocabulary=1000):
    alphabet = {letter: index for index, letter in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}
    calls = [write_block(action.as_call()) for action in (CropImage(1, (1, 2, 3, 4)), SelectFrames([1, 2]))]
    corpus = [template.replace("\\n", "\n"), *load_prompts("default").values(), *calls * 5, "answer " * 50]
    tokenizer = transformers.Qwen3_5Tokenizer(vocab=alphabet, merges=[])
    tokenizer = tokenizer.train_new_from_iterator(corpus, vocab_size=vocabulary, show_progress=False)
    tokenizer.add_special_tokens({"eos_token": "<|im_end|>", "additional_special_tokens": SPECIAL})
    tokenizer.add_tokens(TAGS)
    tokenizer.chat_template = template
    return tokenizer


def write_qwen(folder, family="qwen3_5", *, seed=0, spare_rows=20, template=None, hidden=32, **changes):
    tokenizer = qwen_tokenizer(template or real_template(family))
    rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_interleaved": True}
    text = {"hidden_size": hidden, "intermediate_size": 2 * hidden, "vocab_size": len(tokenizer) + spare_rows}
    text |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16, "initializer_range": 0.15}
    vision = {"depth": 2, "hidden_size": 16, "intermediate_size": 32, "num_heads": 2, "num_position_embeddings": 16}
    if family == "qwen3_5":
        text |= {"num_hidden_layers": 3, "layer_types": ["linear_attention", "full_attention", "linear_attention"]}
        text |= {"linear_key_head_dim": 8, "linear_value_head_dim": 8}
        text |= {"linear_num_key_heads": 2, "linear_num_value_heads": 4}
        text |= {"rope_parameters": rope | {"partial_rotary_factor": 0.5, "mrope_section": [2, 1, 1]}}
    else:
        text |= {"num_hidden_layers": 3, "rope_parameters": rope | {"mrope_section": [4, 2, 2]}}
        vision |= {"deepstack_visual_indexes": [0, 1]}
    write_random_qwen(
        folder, family, tokenizer, text=text | changes, vision=vision | {"initializer_range": 0.15}, seed=seed
    )
    # Slow the decay, or the recurrent state would carry too little for a leak in it to show.
    edit_weights(folder, lambda name, weight: weight.fill_(-4) if name.endswith("A_log") else None)
    return str(folder)


def edit_weights(folder, edit):
    path = Path(folder) / "model.safetensors"
    weights = {name: weight.clone() for name, weight in load_file(path).items()}
    for name, weight in weights.items():
        edit(name, weight)
    save_file(weights, path, metadata={"format": "pt"})
