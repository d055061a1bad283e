"""What an evaluation is of, in a form that can be stored, compared, and sent to a worker."""

import hashlib
import json
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from reframe_agents.engines.endpoint_client import Endpoint, is_endpoint
from reframe_agents.engines.engine import EngineName
from reframe_agents.engines.registry import BASELINES, load_policy
from reframe_agents.evaluation.parts import BenchmarkPart, Part
from reframe_agents.policy import Policy
from reframe_env import Settings, load_dataset
from reframe_env.benchmarks import load_benchmarks
from reframe_env.datasets.tables import split_encoding
from reframe_env.dialects.registry import load_dialect
from reframe_env.rules.settings import Scope, keys_of

# These decide how fast a reply comes, or whether a file is opened at all, and never what the reply is.
_FREE_OPTIONS = {
    *("concurrency", "timeout_s", "retries", "key_variable", "hf_token"),
    *(
        "gpu_memory_utilization",
        "kv_cache_memory_bytes",
        "max_num_seqs",
        "max_num_batched_tokens",
        "enforce_eager",
    ),
}
_FREE_SETTINGS = keys_of(Scope.LIMIT, Scope.MACHINE)
_BLOCK_BYTES = 2**16
_BLOCKS = 2**10


class Player(BaseModel, frozen=True):
    """A policy by name: the arguments of `load_policy`."""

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
        """Return this with an endpoint's options checked, and with the name of the model that it serves."""
        if not is_endpoint(self.model) or self.engine != "transformers":  # which `load` refuses
            return self
        served = Endpoint(self.model, self.served_model, self.engine_options).model
        return self.model_copy(update={"served_model": served})

    def identity(self) -> dict[str, Any]:
        """Return all that decides the replies. A folder is known by its weights, so it may move."""
        weights = sorted(self.folder.glob("*.safetensors")) if self.folder else []
        return {
            "the model": f"the weights {digest(map(_sample_file, weights))}"
            if weights
            else self.model,
            "--served-model": self.served_model,
            "--engine": self.engine,
            "--engine-option": {
                key: value for key, value in self.engine_options.items() if key not in _FREE_OPTIONS
            },
            "--adapter": self.adapter,
        }


class Plan(BaseModel, frozen=True):
    """Either `data`, or `benchmarks` under `root`, to be put to `player`."""

    player: Player
    settings: Settings
    data: str | None = None
    media_root: str | None = None
    benchmarks: tuple[str, ...] = ()
    root: str = ""
    limit: int | None = None
    tool_gain: bool = False
    dependence: bool = False
    seed: int = 0
    batch_size: int = 16

    @cached_property
    def parts(self) -> list[Part]:
        if self.data is None:
            return [
                BenchmarkPart(b, self.limit)
                for b in load_benchmarks(self.benchmarks, self.root, self.settings)
            ]
        samples = load_dataset(self.data, self.settings, media_root=self.media_root)
        return [Part(samples, min(len(samples), self.limit or len(samples)))]

    def conditions(self) -> dict[str, Any]:
        """Return what two runs must share for their predictions to be mixed, by the names that a user knows."""
        settings = self.settings.model_dump(mode="json", exclude=_FREE_SETTINGS)
        settings["prompts"] = (
            f"the wording {digest(sorted(load_dialect(self.settings).prompts.items()))}"
        )
        named = (
            self.player.identity()
            | {"--seed": self.seed}
            | {f"env.{k}": value for k, value in settings.items()}
        )
        if self.data is not None:  # the same rows may lie beside other pictures
            named |= {
                "--media-root": _absolute(self.media_root),
                "the first question's media": self._first_media(),
            }
        return json.loads(json.dumps(named, default=str))  # as they will be when read back

    def questions_digest(self, part: Part) -> str:
        """Return what tells a part's questions from any others, whatever the limit. No media file is read whole."""
        if isinstance(part, BenchmarkPart):
            return benchmark_digest(part)
        (path, encoding) = split_encoding(Path(self.data or "").expanduser())
        first = part.samples[0]
        rows = [_sample_file(path), encoding] if path.is_file() else self.data
        return digest([rows, len(part.samples), first.id, first.question, first.answers])

    def portable(self) -> "Plan":
        """Return a copy for a process with another working folder. It opens the questions again by itself."""
        changes = {"root": _absolute(self.root) or "", "media_root": _absolute(self.media_root)}
        changes["data"] = self.data and _if_file(self.data)
        player = self.player.model_copy(
            update={"model": str(self.player.folder or self.player.model)}
        )
        settings = self.settings.replace(prompts=_if_file(self.settings.prompts))
        fields = {name: getattr(self, name) for name in Plan.model_fields}
        return Plan.model_validate(fields | changes | {"player": player, "settings": settings})

    def _first_media(self) -> str:
        files = dict.fromkeys(
            s.location for s in self.parts[0].samples[0].sources if s.kind in ("image", "video")
        )
        return f"the bytes {digest(_sample_file(Path(file)) for file in files)}"


def benchmark_digest(part: BenchmarkPart) -> str:
    return digest(
        (question.id, question.text, question.answer) for question in part.whole.questions
    )


def digest(items: Iterable[object]) -> str:
    return hashlib.sha256(
        json.dumps(list(items), sort_keys=True, default=str).encode()
    ).hexdigest()[:16]


def _sample_file(path: Path) -> str:
    """Return a hash of a whole file of up to 64 MB, or of a larger one's size and of blocks from all through it."""
    size = path.stat().st_size
    hashed = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        for start in range(0, size, max(_BLOCK_BYTES, size // _BLOCKS)):
            file.seek(start)
            hashed.update(file.read(_BLOCK_BYTES))
    return hashed.hexdigest()


def _absolute(path: str | None) -> str | None:
    return str(Path(path).expanduser().absolute()) if path else None


def _if_file(name: str) -> str:
    """Return a file's path as an absolute one, and any other name as it is."""
    path = Path(name).expanduser().absolute()
    return str(path) if split_encoding(path)[0].is_file() else name
