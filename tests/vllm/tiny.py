"""Tiny checkpoints of sizes that vLLM has kernels for."""

import json
from pathlib import Path

from safetensors.torch import load_file, save_file

from tests.checkpoints import write_qwen

OPTIONS = {
    "enforce_eager": True,
    "skip_mm_profiling": True,
    "kv_cache_memory_bytes": 200_000_000,
    "max_num_seqs": 16,
}
OPTIONS |= {"max_model_len": 2048}


def write_for_vllm(folder, family, seed=0, **changes):
    """The processor gets Qwen's own limits, which would make 64 tokens of a 3-token crop."""
    rope = {
        "rope_type": "default",
        "rope_theta": 1e4,
        "mrope_interleaved": True,
        "mrope_section": [6, 5, 5],
    }
    sizes = {"head_dim": 32, "rope_parameters": rope}
    if family.startswith("qwen3_5"):
        sizes = {"head_dim": 64, "linear_key_head_dim": 64, "linear_value_head_dim": 64}
        sizes |= {"rope_parameters": rope | {"partial_rotary_factor": 0.5}}
    write_qwen(folder, family, seed=seed, **{"hidden": 64, **sizes, **changes})
    path = Path(folder, "processor_config.json")
    config = json.loads(path.read_text())
    config["image_processor"]["size"] = {"shortest_edge": 65536, "longest_edge": 16777216}
    config["video_processor"]["size"] = {"shortest_edge": 4096, "longest_edge": 25165824}
    path.write_text(json.dumps(config))
    return str(folder)


def tie_embeddings(folder):
    """As in the smaller Qwens, whose checkpoints have no output head of their own."""
    config = Path(folder, "config.json")
    weights = Path(folder, "model.safetensors")
    keys = json.loads(config.read_text())
    tied = {"tie_word_embeddings": True}
    config.write_text(json.dumps(keys | tied | {"text_config": keys["text_config"] | tied}))
    kept = {
        name: weight.clone()
        for name, weight in load_file(weights).items()
        if name != "lm_head.weight"
    }
    save_file(kept, weights, metadata={"format": "pt"})
