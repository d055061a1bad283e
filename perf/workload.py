"""The models, questions and scripted turns that the benchmarks run on."""

import json
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from harness import write_photo
from tokenizer import qwen_tokenizer, real_template

from reframe_agents import Context, Reply
from reframe_agents.models.chat import Chat
from reframe_agents.models.tiny import write_random_qwen
from reframe_env import CropImage
from reframe_env.dialects.qwen_calls import write_block

QUESTION = {"question": "Which side is brighter?", "options": ["left", "right"], "answer": "A"}


def _shape(
    hidden: int, layers: int, tower_hidden: int, tower_depth: int
) -> dict[str, dict[str, Any]]:
    rope = {
        "rope_type": "default",
        "rope_theta": 1e4,
        "partial_rotary_factor": 0.25,
        "mrope_section": [3, 3, 2],
    }
    text = {
        "hidden_size": hidden,
        "intermediate_size": 3 * hidden,
        "num_hidden_layers": layers,
        "head_dim": 64,
    }
    text |= {"num_attention_heads": hidden // 64, "num_key_value_heads": max(1, hidden // 128)}
    text |= {"linear_num_key_heads": hidden // 64, "linear_num_value_heads": hidden // 32}
    text |= {"linear_key_head_dim": 32, "linear_value_head_dim": 32}
    vision = {
        "depth": tower_depth,
        "hidden_size": tower_hidden,
        "intermediate_size": 2 * tower_hidden,
        "num_heads": 2,
    }
    return {
        "text": text | {"rope_parameters": rope},
        "vision": vision | {"num_position_embeddings": 64},
    }


SHAPES = {
    "toy": _shape(64, 4, 16, 1),
    "8M": _shape(256, 8, 64, 2),
    "45M": _shape(512, 12, 64, 2),
    # transformers' defaults for this family are Qwen3.5-9B's.
    "9B": {"text": {"hidden_size": 4096, "vocab_size": 248320}, "vision": {}},
}


def write_model(folder: Path, shape: str, device: str = "cpu") -> str:
    """Save a Qwen3.5 with random weights."""
    tokenizer = qwen_tokenizer(real_template("qwen3_5"))
    with torch.device(device):
        write_random_qwen(
            folder,
            "qwen3_5",
            tokenizer,
            **SHAPES[shape],
            dtype=torch.bfloat16 if shape == "9B" else torch.float32,
        )
    return str(folder)


def write_rows(
    folder: Path, count: int, size: tuple[int, int], *, photos: int | None = None
) -> Path:
    """Write questions about new pictures, or about a few `photos` in turn.

    The evidence is near the top left corner.
    """
    names = [
        write_photo(folder / f"{size[0]}-{seed}.jpg", size, seed).name
        for seed in range(photos or count)
    ]
    row = QUESTION | {"boxes_px": [[side * share for share in (0.2, 0.5) for side in size]]}
    path = folder / f"{size[0]}-{count}.jsonl"
    with path.open("w", encoding="utf-8") as file:
        file.writelines(
            json.dumps(row | {"image": names[index % len(names)]}) + "\n" for index in range(count)
        )
    return path


def quarter_crop(rng: random.Random) -> str:
    """Return one of 10,000 calls, so that a group's rollouts share no crop.

    Each cuts 256 tokens out of 1,024.
    """
    return write_block(
        CropImage(1, [corner + rng.randrange(10) for corner in (100, 100, 600, 600)]).as_call()
    )


class ScriptedTurns:
    """Crops, then answers, in turns of `length` random ids.

    No two turns share a token, the worst case for a tree.
    """

    def __init__(self, chat: Chat, length: int) -> None:
        self.chat = chat
        self.length = length

    def act(self, contexts: Sequence[Context], *, seeds: Sequence[int]) -> list[Reply]:
        replies = []
        for context, rng in zip(contexts, map(random.Random, seeds), strict=True):
            text = (
                f"\\boxed{{{rng.choice('AB')}}}" if context.episode.attempts else quarter_crop(rng)
            )
            replies.append(Reply(text, ids=tuple(rng.choices(range(20, 900), k=self.length))))
        return replies
