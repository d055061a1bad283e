"""What is known of each model family. A family is added here, and nowhere else."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

GENERIC = "reframe_agents.models.adapter:Adapter"
_QWEN = "reframe_agents.models.qwen"
_SMOLVLM = "reframe_agents.models.smolvlm"


@dataclass(frozen=True)
class Family:
    """Facts about the models of one `model_type`. The defaults are those of an unlisted one.

    Attributes:
        adapter: Its `Adapter`, as `module:Class`, so that the table is read without torch.
        dialect: The form in which it was taught to write calls.
        box_units: The scale on which it was taught to write boxes.
        padded_results: Whether it was taught tools' results with newlines inside their tags.
        vllm_pixels: What stops vLLM's processor from sizing pictures itself. Only a family that
            has these runs on the vllm engine.
        vllm_cpu_dtype: What vLLM computes in on a CPU.
        vllm_text_config: Keys of the decoder's config that vLLM reads and transformers leaves out.
        vllm_transposes_experts: Whether vLLM expects experts' matrices as the family was
            published, which is the transpose of what transformers holds and saves.
    """

    adapter: str = GENERIC
    dialect: str = "hermes"
    box_units: str = "thousandths"
    padded_results: bool = True
    vllm_pixels: Mapping[str, Any] | None = None
    vllm_cpu_dtype: str = "float32"
    vllm_text_config: Mapping[str, Any] | None = None
    vllm_transposes_experts: bool = False


_QWEN3 = Family(f"{_QWEN}:QwenAdapter", vllm_pixels={"do_resize": False})
# On a CPU, vLLM has kernels for its linear attention in bfloat16 alone.
_QWEN35 = replace(_QWEN3, dialect="qwen", vllm_cpu_dtype="bfloat16")
# SmolVLM was taught no calls at all, and learns the paper's in its warm-up.
_SMOL = Family(dialect="qwen", padded_results=False, vllm_pixels={"do_image_splitting": False})

FAMILIES = {
    "qwen3_5": _QWEN35,
    "qwen3_vl": _QWEN3,
    "qwen3_5_moe": _QWEN35,
    "qwen3_vl_moe": replace(
        _QWEN3, vllm_text_config={"norm_topk_prob": True}, vllm_transposes_experts=True
    ),
    "qwen2_5_vl": Family(f"{_QWEN}:Qwen25Adapter", box_units="pixels"),
    "idefics3": replace(_SMOL, adapter=f"{_SMOLVLM}:SmolVLMAdapter"),
    "smolvlm": replace(_SMOL, adapter=f"{_SMOLVLM}:SmolVLM2Adapter"),
}


def family_of(model_type: str) -> Family:
    return FAMILIES.get(model_type, Family())


def family_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that suit a model that Reframe has not trained, given its config.json."""
    family = family_of(str(config.get("model_type")))
    settings: dict[str, Any] = {"dialect": family.dialect, "box_units": family.box_units}
    settings["padded_results"] = family.padded_results
    match config.get("vision_config"):
        case {"patch_size": int(patch_px), "spatial_merge_size": int(merge)}:
            settings["pixels_per_token"] = patch_px * merge
    return settings
