"""Tiny random checkpoints of the real Qwen classes, processor and chat templates."""

from pathlib import Path

from safetensors.torch import load_file, save_file

from perf.tokenizer import qwen_tokenizer, real_template
from reframe_agents.models.tiny import write_random_qwen


def write_qwen(
    folder, family="qwen3_5", *, seed=0, spare_rows=20, template=None, hidden=32, **changes
):
    dense = family.removesuffix("_moe")
    tokenizer = qwen_tokenizer(template or real_template(dense))
    rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_interleaved": True}
    text = {
        "hidden_size": hidden,
        "intermediate_size": 2 * hidden,
        "vocab_size": len(tokenizer) + spare_rows,
    }
    text |= {
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 16,
        "initializer_range": 0.15,
    }
    vision = {
        "depth": 2,
        "hidden_size": 16,
        "intermediate_size": 32,
        "num_heads": 2,
        "num_position_embeddings": 16,
    }
    if family != dense:
        text |= {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
        text |= {"shared_expert_intermediate_size": 16}
    if dense == "qwen3_5":
        text |= {
            "num_hidden_layers": 3,
            "layer_types": ["linear_attention", "full_attention", "linear_attention"],
        }
        text |= {"linear_key_head_dim": 8, "linear_value_head_dim": 8}
        text |= {"linear_num_key_heads": 2, "linear_num_value_heads": 4}
        text |= {
            "rope_parameters": rope | {"partial_rotary_factor": 0.5, "mrope_section": [2, 1, 1]}
        }
    else:
        text |= {"num_hidden_layers": 3, "rope_parameters": rope | {"mrope_section": [4, 2, 2]}}
        vision |= {"deepstack_visual_indexes": [0, 1]}
    write_random_qwen(
        folder,
        family,
        tokenizer,
        text=text | changes,
        vision=vision | {"initializer_range": 0.15},
        seed=seed,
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
