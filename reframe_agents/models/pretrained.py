"""Reading a checkpoint with transformers: all of it, or not at all.

Only safetensors are read, and no code of a model's own is run.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import torch
import transformers
from safetensors import SafetensorError

from reframe_agents.models.location import (
    ADAPTER_CONFIG,
    CONFIG,
    Location,
    first_line,
    hub_is_offline,
)
from reframe_agents.models.stored import restore_precision
from reframe_env import InputError

_PROCESSOR_FILES = ("processor_config.json", "preprocessor_config.json")
_OTHER_FILES = (
    *("tokenizer.json", "tokenizer.model", "vocab.json", "merges.txt"),
    *("special_tokens_map.json", "added_tokens.json", "video_preprocessor_config.json"),
    *("chat_template.jinja", "chat_template.json"),
)


def load_config(model: Location) -> Any:
    config = transformers.AutoConfig.from_pretrained(_source(model), **_options(model))
    is_vision_language = type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    if not is_vision_language or config.is_encoder_decoder:
        raise InputError(
            f"{model.name} is a {config.model_type} model. "
            "Use a vision-language model that can chat."
        )
    return config


def load_network(model: Location, dtype: torch.dtype) -> Any:
    """Return a whole model's network. transformers alone would fill a gap with random weights."""
    load_config(model)
    network, report = transformers.AutoModelForImageTextToText.from_pretrained(
        _source(model),
        dtype=dtype,
        use_safetensors=True,
        ignore_mismatched_sizes=True,  # so that they are reported, and refused below
        output_loading_info=True,
        **_options(model),
    )
    faults = {
        "missing": report["missing_keys"],
        "unused": report["unexpected_keys"],
        "of another shape": [key for key, *_ in report["mismatched_keys"]],
    }
    found = [f"{fault}: {_some(keys)}" for fault, keys in faults.items() if keys]
    if found:
        raise InputError(
            f"The weights of {model.name} do not fit its config.json ({'; '.join(found)}). Merge "
            "any adapter, and save the vision-language model alone with save_pretrained."
        )
    record_tying(network)
    if dtype != torch.float32:
        restore_precision(network, model)
    return network


def load_shapes(model: Location) -> Any:
    """Return a whole model's network with no weights in it."""
    config = load_config(model)
    with torch.device("meta"):
        return transformers.AutoModelForImageTextToText.from_config(config)


def load_processor(model: Location, base: Location) -> Any:
    """Return a model's processor. An adapter has from its base only the parts that it lacks."""
    own = _tokenizer_folder(model) if model != base else None
    has_processor = own is not None and any(map(own.file, _PROCESSOR_FILES))
    source = own if own and has_processor else base
    processor = transformers.AutoProcessor.from_pretrained(_source(source), **_options(source))
    if own and not has_processor:
        tokenizer = transformers.AutoTokenizer.from_pretrained(own.name, **_options(own))
        processor.tokenizer = tokenizer
        processor.chat_template = tokenizer.chat_template or processor.chat_template
    template = processor.chat_template or processor.tokenizer.chat_template
    processor.chat_template = template.get("default") if isinstance(template, dict) else template
    return processor


def adopt_generation_config(network: Any, adapter: Location) -> None:
    """Take an adapter's own EOS ids, if it came with any."""
    if adapter.file("generation_config.json") is not None:
        network.generation_config = transformers.GenerationConfig.from_pretrained(
            _source(adapter), revision=adapter.revision
        )


def is_tied(network: Any) -> bool:
    """Whether the head's weight is the embedding's."""
    return network.get_output_embeddings().weight is network.get_input_embeddings().weight


def record_tying(network: Any) -> None:
    """Have the configuration say whether the head is the embedding, so that a copy loads alike."""
    if not is_tied(network):
        network.config.tie_word_embeddings = False
        network.config.get_text_config().tie_word_embeddings = False


@contextmanager
def explained(name: str) -> Iterator[None]:
    """Turn what the libraries raise about a model's files into a message that names the model."""
    transformers.utils.logging.disable_progress_bar()
    try:
        yield
    except InputError:
        raise
    except ImportError as error:
        raise InputError(
            f"The model {name} needs a package that is not installed: {first_line(error)}"
        ) from None
    except (OSError, ValueError, KeyError, SafetensorError) as error:
        raise InputError(
            f"The model {name} cannot be loaded: {first_line(error)} Check the name and the "
            "connection, and that its files are whole and in safetensors format."
        ) from None


def _tokenizer_folder(adapter: Location) -> Location | None:
    """Return a folder with an adapter's tokenizer and processor, or None if it has no tokenizer.

    Given a hub id, transformers asks for a config.json, which an adapter does not have.
    """
    config = adapter.file("tokenizer_config.json")
    if config is None:
        return None
    for filename in (*_PROCESSOR_FILES, *_OTHER_FILES):
        adapter.file(filename)
    return Location(str(config.parent))


def _options(model: Location) -> dict[str, Any]:
    return {"revision": model.revision, "trust_remote_code": False}


def _source(model: Location) -> str:
    """Return what transformers is to read. Offline it gets the cached folder in place of an id.

    With an id, it waits for the hub even if it is told `local_files_only`.
    """
    if model.revision is None or not hub_is_offline():
        return model.name
    config = model.file(CONFIG) or model.file(ADAPTER_CONFIG)
    return str(config.parent) if config else model.name


def _some(keys: Collection[str]) -> str:
    others = f" and {len(keys) - 1} more" if len(keys) > 1 else ""
    return f"{min(keys)}{others}"
