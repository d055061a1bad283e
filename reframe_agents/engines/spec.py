"""A policy that has not been loaded yet, in a form that can be compared and sent to a worker."""

import sys
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from reframe_agents.engines.endpoint_client import Endpoint, is_endpoint
from reframe_agents.engines.engine import EngineName
from reframe_agents.engines.registry import BASELINES, load_policy
from reframe_agents.models.fingerprint import model_fingerprint
from reframe_agents.policy import Policy
from reframe_agents.runtime.released_hashes import digest, sampled_hash
from reframe_agents.runtime.secrets import without_secrets
from reframe_env import Settings
from reframe_env.files.fingerprint import file_fingerprint
from reframe_env.plugins import load_object

# These decide how fast a reply comes, and never what it is.
_FREE_OPTIONS = {
    "concurrency",
    "timeout_s",
    "retries",
    "key_variable",
    "gpu_memory_utilization",
    "kv_cache_memory_bytes",
    "max_num_seqs",
    "max_num_batched_tokens",
    "enforce_eager",
}


class PolicySpec(BaseModel, frozen=True):
    """The arguments of `load_policy`."""

    model: str
    served_model: str | None = None
    engine: EngineName = "transformers"
    engine_options: dict[str, Any] = {}
    adapter: str | None = None
    device: str = "auto"

    @property
    def runs_here(self) -> bool:
        return self.model not in BASELINES and not is_endpoint(self.model)

    @property
    def folder(self) -> Path | None:
        path = Path(self.model).expanduser()
        return path.absolute() if self.runs_here and path.is_dir() else None

    def load(self, settings: Settings) -> Policy:
        return load_policy(settings=settings, **self.model_dump())

    def named(self) -> Self:
        """Return this with an endpoint's options checked, and the name of the model it serves."""
        if not is_endpoint(self.model) or self.engine != "transformers":  # which `load` refuses
            return self
        served = Endpoint(self.model, self.served_model, self.engine_options).model
        return self.model_copy(update={"served_model": served})

    def portable(self) -> Self:
        """Return this for a process with another working folder."""
        return self.model_copy(update={"model": str(self.folder or self.model)})

    def identity(self) -> dict[str, Any]:
        """Return all that decides the replies, by the names that a user knows, and no secret.

        A model is known by its files, so it may move.
        """
        if self.runs_here:
            return {"the model": f"the files {model_fingerprint(self.model)}", **self._options()}
        return {"the model": self.model, **self._options()}

    def code_identity(self, settings: Settings) -> dict[str, str | None]:
        """Return the fingerprints of the user's own adapter, dialect, grader and tools."""
        names = [self.adapter, settings.dialect, settings.grader, *(settings.tools or ())]
        own = [name for name in names if name and ":" in name]
        return {f"the code of {name}": _code_fingerprint(name) for name in own}

    def released_identity(self) -> dict[str, Any]:
        """Return the identity under which release 0.1.0 stored this policy's replies."""
        weights = sorted(self.folder.glob("*.safetensors")) if self.folder else []
        model = f"the weights {digest(map(sampled_hash, weights))}" if weights else self.model
        return {"the model": model, **self._options()}

    def _options(self) -> dict[str, Any]:
        engine_options = without_secrets(self.engine_options)
        return {
            "--served-model": self.served_model,
            "--engine": self.engine,
            "--engine-option": {
                key: value for key, value in engine_options.items() if key not in _FREE_OPTIONS
            },
            "--adapter": self.adapter,
        }


def _code_fingerprint(name: str) -> str | None:
    """Return the fingerprint of the file that holds a user's own `module:object`, if one does."""
    load_object(name, "object")
    file = getattr(sys.modules[name.partition(":")[0]], "__file__", None)
    return file_fingerprint(file) if file else None
