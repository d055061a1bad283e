"""Small Qwen checkpoints with random weights: ordinary model folders, of the real classes."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

_MEDIA_TOKENS = {
    "vision_start_token_id": "<|vision_start|>",
    "vision_end_token_id": "<|vision_end|>",
    "image_token_id": "<|image_pad|>",
    "video_token_id": "<|video_pad|>",
}
# A token for each role, and no line breaks: every token saved here is saved in every sequence.
_ROLE_TOKENS = ("<|system|>", "<|user|>", "<|assistant|>")
_TEMPLATE = (
    "{% for message in messages %}<|{{ message.role }}|>"
    "{% if message.content is string %}{{ message.content }}{% else %}"
    "{% for part in message.content %}"
    "{% if part.type == 'text' %}{{ part.text }}"
    "{% else %}<|vision_start|><|{{ part.type }}_pad|><|vision_end|>{% endif %}"
    "{% endfor %}{% endif %}<|im_end|>{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)


def phrase_tokenizer(phrases: Iterable[str]) -> Any:
    """Return a tokenizer that spells text in as few of these phrases as it can, or in bytes."""
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    pieces = [
        *sorted(to_bytes.alphabet()),
        *(to_bytes.pre_tokenize_str(phrase)[0][0] for phrase in phrases),
    ]
    backend = Tokenizer(models.Unigram([(piece, -1.0) for piece in dict.fromkeys(pieces)]))
    backend.pre_tokenizer = to_bytes
    backend.decoder = decoders.ByteLevel()
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, chat_template=_TEMPLATE
    )
    special = [*_ROLE_TOKENS, *_MEDIA_TOKENS.values()]
    tokenizer.add_special_tokens(
        {"eos_token": "<|im_end|>", "pad_token": "<|pad|>", "additional_special_tokens": special}
    )
    return tokenizer


def write_random_qwen(
    folder: Path,
    family: Literal["qwen3_5", "qwen3_5_moe", "qwen3_vl", "qwen3_vl_moe"],
    tokenizer: Any,
    *,
    text: Mapping[str, Any],
    vision: Mapping[str, Any],
    seed: int = 0,
    dtype: torch.dtype = torch.float32,
) -> None:
    """Save a new model and its processor. `text` and `vision` configure its two parts."""
    ids = {
        "vocab_size": len(tokenizer),
        "eos_token_id": tokenizer.eos_token_id,
        "pad_token_id": tokenizer.pad_token_id,
    }
    config = transformers.AutoConfig.for_model(
        family,
        text_config=ids | dict(text),
        vision_config={"out_hidden_size": text["hidden_size"], **vision},
        **{key: tokenizer.convert_tokens_to_ids(token) for key, token in _MEDIA_TOKENS.items()},
    )
    tower = config.vision_config
    pixels = {
        "patch_size": tower.patch_size,
        "temporal_patch_size": tower.temporal_patch_size,
        "merge_size": tower.spatial_merge_size,
        "image_mean": [0.5] * 3,
        "image_std": [0.5] * 3,
        "size": {
            "shortest_edge": (tower.patch_size * tower.spatial_merge_size) ** 2,
            "longest_edge": 2**24,
        },
    }
    transformers.utils.logging.disable_progress_bar()
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        transformers.AutoModelForImageTextToText.from_config(config, dtype=dtype).save_pretrained(
            folder
        )
    transformers.Qwen3VLProcessor(
        image_processor=transformers.Qwen2VLImageProcessor(**pixels),
        video_processor=transformers.Qwen3VLVideoProcessor(**pixels),
        tokenizer=tokenizer,
        chat_template=tokenizer.chat_template,
    ).save_pretrained(folder)
