"""A frozen tower's features on disk, shared by every run and evaluation on this machine."""

import hashlib
import json
from contextlib import suppress
from functools import cached_property

import safetensors.torch
import torch
import transformers
from safetensors import SafetensorError
from torch import Tensor

from reframe_agents.models.adapter import Adapter
from reframe_env import Settings
from reframe_env.media.disk import DiskCache

VERSION = 1
MIN_TOWER_WEIGHTS = 10**7  # a smaller tower encodes a picture about as fast as a file is read
_LEAVE_BYTES = 2**30  # of the disk, for checkpoints


class FeatureStore:
    """Keyed by content: the pixels, and all that decides what the tower makes of them.

    So a picture that was moved or renamed is found, and one that was edited is not.
    """

    def __init__(self, adapter: Adapter, settings: Settings) -> None:
        self.adapter = adapter
        self.tower = torch.nn.ModuleList(adapter.tower)
        self.disk = DiskCache("features", settings)

    @property
    def usable(self) -> bool:
        """Whether stored features are sure to be right, and quicker to read than to compute."""
        if self.adapter.network.device.type != "cpu" or self.disk.max_bytes == 0:
            return False
        if not type(self.adapter).encode.__module__.startswith("reframe_agents."):
            return False  # a user's `encode` can be edited without a trace in the key
        weights = dict(self.tower.named_parameters())
        if any("lora_" in name for name in weights):
            return False  # the weights do not say which adapter is switched on
        return sum(weight.numel() for weight in weights.values()) >= MIN_TOWER_WEIGHTS

    def key(self, pixels: Tensor) -> str:
        digest = hashlib.sha256(self._tower_digest)
        digest.update(_describe(pixels))
        digest.update(_bytes_of(pixels))
        return f"{digest.hexdigest()[:32]}.safetensors"

    def get(self, key: str) -> Tensor | None:
        """Return stored features. A file that is missing or damaged is a miss."""
        path = self.disk.find(key)
        if path is None:
            return None
        try:
            return safetensors.torch.load(path.read_bytes())["features"]
        except (OSError, SafetensorError):
            return None

    def put(self, key: str, features: Tensor) -> None:
        data = safetensors.torch.save({"features": features.contiguous()})
        with suppress(OSError):  # a cache that cannot be written costs only time
            self.disk.write({key: data}, leave_bytes=_LEAVE_BYTES)

    @cached_property
    def _tower_digest(self) -> bytes:
        adapter = self.adapter
        config = adapter.network.config
        tower_config = getattr(config, "vision_config", config).to_diff_dict()
        tower_config.pop("dtype", None)  # the stored type; the weights below have the one in use
        facts = [
            VERSION,
            transformers.__version__,
            config.model_type,
            adapter.processor.image_processor.to_dict(),
            tower_config,
            torch.is_autocast_enabled("cpu"),
        ]
        digest = hashlib.sha256(json.dumps(facts, sort_keys=True, default=str).encode())
        for weight in self.tower.state_dict().values():
            digest.update(_describe(weight))
            digest.update(_bytes_of(weight))
        return digest.digest()


def _describe(tensor: Tensor) -> bytes:
    return f"{tensor.dtype}{tuple(tensor.shape)}".encode()


def _bytes_of(tensor: Tensor) -> memoryview:
    return tensor.contiguous().flatten().view(torch.uint8).numpy(force=True).data
