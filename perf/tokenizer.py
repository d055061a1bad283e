"""A small tokenizer of Qwen's real class, with Qwen's real chat templates, which TRL ships.

The tests use it too.
"""

import importlib.resources
from typing import Any

import transformers
from tokenizers import pre_tokenizers

from reframe_env import CropImage, SelectFrames
from reframe_env.dialects.qwen_calls import write_block
from reframe_env.dialects.wording import load_prompts

TEMPLATES = {"qwen3_5": "qwen3_5_think", "qwen3_vl": "qwen3_vl"}
_SPECIAL = [
    "<|im_start|>",
    "<|vision_start|>",
    "<|vision_end|>",
    "<|image_pad|>",
    "<|video_pad|>",
    "<|box_start|>",
]
_TAGS = [
    "<tool_call>",
    "</tool_call>",
    "<tool_response>",
    "</tool_response>",
    "<think>",
    "</think>",
]


def real_template(family: str) -> str:
    return (
        importlib.resources.files("trl") / "chat_templates" / f"{TEMPLATES[family]}.jinja"
    ).read_text("utf-8")


def qwen_tokenizer(template: str, size: int = 1000) -> Any:
    """Learn merges from our own prompts.

    They then take about as many tokens as in a full vocabulary.
    """
    alphabet = {
        letter: index for index, letter in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))
    }
    calls = [
        write_block(action.as_call())
        for action in (CropImage(1, (1, 2, 3, 4)), SelectFrames([1, 2]))
    ]
    corpus = [
        template.replace("\\n", "\n"),
        *load_prompts("default").values(),
        *calls * 5,
        "answer " * 50,
    ]
    tokenizer = transformers.Qwen3_5Tokenizer(vocab=alphabet, merges=[])
    tokenizer = tokenizer.train_new_from_iterator(corpus, vocab_size=size, show_progress=False)
    tokenizer.add_special_tokens({"eos_token": "<|im_end|>", "additional_special_tokens": _SPECIAL})
    tokenizer.add_tokens(_TAGS)
    tokenizer.chat_template = template
    return tokenizer
