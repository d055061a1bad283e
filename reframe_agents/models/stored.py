"""What a checkpoint holds that transformers would round or drop."""

import re
from collections.abc import Iterator
from typing import Any

from safetensors import safe_open
from torch import Tensor

from reframe_agents.models.location import Location

# Qwen3.5's recurrence reads these in float32. A decay rate's rounding compounds over every token.
_PRECISE = re.compile(r"layers\.\d+\.linear_attn\.(A_log|dt_bias|norm\.weight)$")
# Qwen3.5's head for multi-token prediction, which vLLM can use to decode speculatively.
_UNUSED = re.compile(r"^mtp\.")


def stays_float32(name: str) -> bool:
    """Return whether the weight of this name is float32 even in a bfloat16 model."""
    return _PRECISE.search(name) is not None


def restore_precision(network: Any, model: Location) -> None:
    """Read again, as float32, those of a bfloat16 network's weights that must stay so."""
    weights = {
        match[0]: weight
        for name, weight in network.named_parameters()
        for match in _PRECISE.finditer(name)
    }
    if not weights:
        return
    for name, stored in _read(model, _PRECISE):
        match = _PRECISE.search(name)
        if match and not _UNUSED.search(name):
            weights[match[0]].data = stored.float().clone()


def unused_weights(model: Location) -> dict[str, Tensor]:
    """Return the tensors for which the network has no place, and which a saved copy should keep."""
    return dict(_read(model, _UNUSED))


def _read(model: Location, wanted: re.Pattern[str]) -> Iterator[tuple[str, Tensor]]:
    paths = [model.file("model.safetensors")]
    if paths == [None]:
        shards = model.json("model.safetensors.index.json").get("weight_map", {})
        filenames = {filename for name, filename in shards.items() if wanted.search(name)}
        paths = [model.file(filename) for filename in sorted(filenames)]
    for path in filter(None, paths):
        with safe_open(path, "pt") as file:
            for name in filter(wanted.search, file.keys()):
                yield name, file.get_tensor(name)
