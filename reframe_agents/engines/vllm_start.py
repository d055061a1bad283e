"""Starting vLLM in this process, set up to draw from the distribution that the scorer scores."""

import dataclasses
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout, suppress
from typing import Any

import torch
from torch import Tensor

from reframe_agents.engines.sampling import Sampling
from reframe_agents.engines.vllm_route import Route
from reframe_agents.models.model import Model
from reframe_env import InputError
from reframe_env.errors import suggest
from reframe_env.files.yaml_files import parse_yaml
from reframe_env.plugins import require_extra

# vLLM reads these when it is imported. It would log to stdout, report usage, and ask the network
# for its own address.
_ENVIRONMENT = {
    "VLLM_LOGGING_STREAM": "ext://sys.stderr",
    "VLLM_LOGGING_LEVEL": "WARNING",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
}
_FIXED = {
    "generation_config": "vllm",  # not the checkpoint's
    "load_format": "safetensors",
    "trust_remote_code": False,
    # Weights are handed over as tensors, which only a worker in this process can take.
    "distributed_executor_backend": "uni",
    "tensor_parallel_size": 1,
    "pipeline_parallel_size": 1,
    "data_parallel_size": 1,
}
_OURS = {
    *_FIXED,
    "model",
    "revision",
    "tokenizer",
    "logprobs_mode",
    "mm_processor_kwargs",
    "enable_sleep_mode",
    "enable_lora",
    "max_lora_rank",
    "lora_target_modules",
}
_CACHE_SHARE = 0.2  # of a card that a trainer uses too: for vLLM's cache and activations
# Left alone, vLLM fills the card, and then has no room for a layer on its way in.
_RELOADING_SHARE = 0.85


def shared_gpu_share(num_parameters: int, card_bytes: float) -> float:
    """Return the share of a trainer's card that vLLM takes by default: its weights, and a fifth."""
    return min(_RELOADING_SHARE, 2 * num_parameters / card_bytes + _CACHE_SHARE)


def check_request(sampling: Sampling, options: Mapping[str, Any]) -> None:
    if sampling.top_p < 1 and sampling.temperature not in (0, 1):
        raise InputError(
            f"sampling.top_p is {sampling.top_p} and sampling.temperature is "
            f"{sampling.temperature}, but vLLM reports log-probabilities either before the "
            "temperature or after top-p. Set one of the two to 1."
        )
    taken = sorted(_OURS & options.keys())
    if taken:
        raise InputError(
            f"The engine option {taken[0]} is set by Reframe, which depends on its value. "
            "Remove it."
        )
    require_extra("vllm", "The vllm engine", "vllm")


def import_vllm() -> Any:
    os.environ.update(_ENVIRONMENT | dict(os.environ) | {"VLLM_ENABLE_V1_MULTIPROCESSING": "0"})
    import vllm

    return vllm


def start_vllm(
    model: Model, sampling: Sampling, options: Mapping[str, Any], route: Route, *, shared_gpu: bool
) -> Any:
    """Return a `vllm.LLM` that holds the model's base, without any adapter or later training."""
    check_request(sampling, options)
    vllm = import_vllm()
    known = {field.name for field in dataclasses.fields(vllm.EngineArgs)}
    unknown = sorted(options.keys() - known)
    if unknown:
        raise InputError(
            f"vLLM has no option {unknown[0]!r}. {suggest(unknown[0], known - _OURS):.200}"
        )
    arguments: dict[str, Any] = {
        "max_model_len": model.chat.context_limit(model.settings),
        "enable_prefix_caching": True,
        # Each sequence needs room for its linear attention's state, and an H100's default is 1,024.
        "max_num_seqs": 128,
        "use_tqdm_on_load": False,
    }
    family = model.family
    if family.vllm_text_config:
        arguments["hf_overrides"] = {"text_config": dict(family.vllm_text_config)}
    arguments |= memory_options(model, route, shared_gpu=shared_gpu)
    arguments |= {key: _typed(value) for key, value in options.items()}
    arguments |= _FIXED
    arguments["dtype"] = route.dtype
    if route.lora:
        arguments |= route.lora.options
    if route.reloads and family.vllm_transposes_experts:
        arguments["load_format"] = "dummy"  # it cannot read what transformers has saved
    if torch.distributed.is_initialized():
        # vLLM must join the trainer's process group, in which each engine still works alone.
        arguments["distributed_executor_backend"] = "external_launcher"
    arguments["logprobs_mode"] = "processed_logprobs" if sampling.top_p == 1 else "raw_logprobs"
    try:
        with redirect_stdout(sys.stderr), _own_configs(), _no_group_left_on_failure():
            llm = vllm.LLM(model.base.name, revision=model.base.revision, **arguments)
    except (ValueError, RuntimeError, OSError) as error:
        cause = " ".join(str(error).split())
        raise InputError(
            f"vLLM cannot start with {model.name}: {cause:.600} Change the engine's options, such "
            "as gpu_memory_utilization, or use the transformers engine."
        ) from None
    llm.apply_model(lambda network: _ban_tokens(network, model))
    return llm


def memory_options(model: Model, route: Route, *, shared_gpu: bool) -> dict[str, Any]:
    """Return the default arguments of `vllm.LLM` that say how much of a GPU it takes."""
    if shared_gpu:
        card_bytes = torch.cuda.get_device_properties(0).total_memory
        return {
            "enable_sleep_mode": True,
            "gpu_memory_utilization": shared_gpu_share(model.network.num_parameters(), card_bytes),
            # That cache caps torch's allocator for the whole process, at what it held when vLLM
            # started, which is before the trainer has its optimiser's state.
            "enable_extensible_kv_cache": False,
        }
    if route.reloads and torch.cuda.is_available():
        return {"gpu_memory_utilization": _RELOADING_SHARE}
    return {}


def _typed(value: Any) -> Any:
    """Return the number or truth value that a command line gave as text."""
    if isinstance(value, str):
        with suppress(InputError):  # in YAML 1.1, "no" and "off" are false too
            return parse_yaml(f"%YAML 1.1\n---\n{value}", "an engine option")
    return value


def _ban_tokens(network: Any, model: Model) -> None:
    """Rule out what `Model.restrict` does.

    A request's `logit_bias` would be missing from raw log-probabilities.
    """
    compute_logits = network.compute_logits
    size = model.chat.text.size
    placeholders = model.adapter.placeholder_ids

    def compute_allowed_logits(hidden: Tensor) -> Tensor:
        logits = compute_logits(hidden)
        logits[:, size:] = -torch.inf
        for token in placeholders:
            logits[:, token] = -torch.inf
        return logits

    network.compute_logits = compute_allowed_logits


@contextmanager
def _no_group_left_on_failure() -> Iterator[None]:
    """Close the process group of a start that fails. The next would take it for a trainer's."""
    from vllm.distributed import cleanup_dist_env_and_memory

    had_group = torch.distributed.is_initialized()
    try:
        yield
    except BaseException:
        if not had_group:
            cleanup_dist_env_and_memory()
        raise


@contextmanager
def _own_configs() -> Iterator[None]:
    """Forget the configuration classes that vLLM registers.

    With its class for Qwen3.5, transformers could load no further model.
    """
    from transformers import CONFIG_MAPPING

    before = dict(CONFIG_MAPPING._extra_content)
    try:
        yield
    finally:
        CONFIG_MAPPING._extra_content = before
