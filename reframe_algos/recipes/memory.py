"""An estimate of one worker's memory on its GPU. `docs/performance.md` has the arithmetic."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, get_args

from torch import nn

from reframe_agents.engines.engine import ENGINES
from reframe_agents.engines.vllm_start import shared_gpu_share
from reframe_agents.models.adapter import Adapter
from reframe_agents.scoring.scorer import LOGITS_PER_CHUNK
from reframe_algos.algorithms.divergences import Divergence
from reframe_algos.recipes.schema import Recipe

_FLOAT = 4
_PIXEL_CACHES = 1.75  # of cache_mb: the renderer's views, and its sources


@dataclass(frozen=True)
class Shape:
    """A model's sizes.

    Attributes:
        language, tower: Parameters of the language model, and of the rest.
        layer: Parameters of the largest decoder layer.
        outside: Parameters of the language model outside its layers.
        adapted, adapted_tower: The summed inputs and outputs of the linear layers, which LoRA
            multiplies by its rank.
        layer_values: For each decoder layer, the values that its backward pass needs, a token:
            those that a GPU holds in bfloat16, and those that stay float32.
        key_values: The keys and values of all attention layers, a token.
        state_values: The states of all linear-attention layers, a sequence.
    """

    language: int
    tower: int
    layer: int
    outside: int
    adapted: int
    adapted_tower: int
    hidden: int
    vocabulary: int
    layer_values: tuple[tuple[float, float], ...]
    attention_layers: int
    key_values: int
    state_values: int

    @classmethod
    def of(cls, adapter: Adapter) -> "Shape":
        tower = nn.ModuleList(adapter.tower)
        layers = list(getattr(adapter.decoder, "layers", [adapter.decoder]))
        language = _count(adapter.network) - _count(tower)
        head = adapter.network.get_output_embeddings()
        keyed = [
            m.out_features
            for n, m in adapter.decoder.named_modules()
            if n.endswith(("k_proj", "v_proj"))
        ]
        return cls(
            language=language,
            tower=_count(tower),
            layer=max(map(_count, layers)),
            outside=language - sum(map(_count, layers)),
            adapted=_sides(adapter.decoder),
            adapted_tower=_sides(tower),
            hidden=head.in_features,
            vocabulary=head.out_features,
            layer_values=tuple(_saved_values(layer, head.in_features) for layer in layers),
            attention_layers=len(keyed) // 2,
            key_values=sum(keyed),
            state_values=sum(
                m.num_v_heads * m.head_k_dim * m.head_v_dim for m in _recurrent(adapter.decoder)
            ),
        )


@dataclass(frozen=True)
class Load:
    """A batch's work.

    Attributes:
        prompt: Tokens of a first turn's context.
        reply: Tokens that an episode generates.
        returned: Tokens that a call and its result add.
        rollouts: Episodes for each question.
    """

    prompt: int
    reply: int
    returned: int
    rollouts: int


Sizes = dict[str, float]


def estimate(
    recipe: Recipe,
    shape: Shape,
    frozen: Sequence[Shape],
    load: Load,
    *,
    on_gpu: bool,
    card_bytes: float = 0,
) -> dict[str, dict[str, int]]:
    """Return bytes by purpose: at the "start", those "held" from then on, and each phase's.

    Args:
        frozen: The reference and teachers that do not share the student's network.
    """
    worker = _Worker(recipe, shape, frozen, load, on_gpu)
    phases = {
        "start": worker.start(),
        "held": worker.held(),
        "rollout": worker.rollout(card_bytes),
        "update": worker.update(),
    }
    return {
        phase: {name: round(size) for name, size in sizes.items() if size}
        for phase, sizes in phases.items()
    }


class _Worker:
    """The bytes that one worker needs in each phase."""

    def __init__(
        self, recipe: Recipe, shape: Shape, frozen: Sequence[Shape], load: Load, on_gpu: bool
    ) -> None:
        self.recipe = recipe
        self.shape = shape
        self.frozen = frozen
        self.load = load
        self.on_gpu = on_gpu
        self.half = 2 if on_gpu else _FLOAT  # bytes of a value that a GPU holds in bfloat16
        self.trained_tower = shape.tower if recipe.train_vision else 0
        self.trained = shape.language + self.trained_tower
        if recipe.lora:
            adapted_tower = shape.adapted_tower if recipe.train_vision else 0
            self.trained = recipe.lora.rank * (shape.adapted + adapted_tower)
        self.questions = math.ceil(recipe.questions / recipe.workers)
        self.episode_tokens = load.prompt + load.reply + load.returned
        self.token_bytes_by_layer = [
            self.half * halved + _FLOAT * exact for halved, exact in shape.layer_values
        ]

    def start(self) -> Sizes:
        """Each model is whole until it is sharded, and no two frozen ones are whole at once."""
        width = self.half if self.recipe.lora else _FLOAT
        size: float = width * (self.shape.language + self.shape.tower)
        size += max((self.half * (m.language + m.tower) for m in self.frozen), default=0)
        if self.recipe.on_ray:
            size += self._frozen_bytes()
        return {"whole models": size}

    def held(self) -> Sizes:
        recipe = self.recipe
        frozen_tower = self.shape.tower - self.trained_tower  # which is never sharded
        if recipe.lora:
            base = (self.shape.language + self.trained_tower) / recipe.workers + frozen_tower
            weights = self.half * base + self._trained_bytes()
        else:
            weights = _FLOAT * frozen_tower + self._trained_bytes()
        sizes = {
            "weights": weights,
            "optimiser": 2 * self._trained_bytes(),
            "reference and teachers": self._frozen_bytes(),
        }
        if recipe.algorithm.moving_average is not None:
            sizes["moving average"] = self._trained_bytes()
        if self.on_gpu and recipe.resize != "pillow":
            sizes["cached pixels"] = _PIXEL_CACHES * recipe.env.cache_mb * 2**20
        return sizes

    def rollout(self, card_bytes: float) -> Sizes:
        recipe = self.recipe
        load = self.load
        sizes: Sizes = {"weights to compute with": self._copied_bytes()}
        if recipe.on_ray:  # the shards are gathered for sampling
            whole = self.shape.language + self.trained_tower
            sizes["weights to compute with"] = self.half * whole
        if not ENGINES[recipe.engine].copies_weights:
            episodes = min(recipe.rollout_batch, self.questions * load.rollouts)
            prefilled = math.ceil(episodes / load.rollouts) * load.prompt
            prefilled += episodes * (load.reply + load.returned)
            cached = episodes * self.episode_tokens + prefilled
            states = 3 * _FLOAT * self.shape.state_values * episodes
            sizes["caches"] = self.half * self.shape.key_values * cached + states
            sizes["activations"] = prefilled * max(self.token_bytes_by_layer) / 2
        elif card_bytes and not recipe.engine_workers:
            default = shared_gpu_share(self.shape.language + self.shape.tower, card_bytes)
            share = float(recipe.engine_options.get("gpu_memory_utilization", default))
            sizes["vLLM"] = card_bytes * share
        return sizes

    def update(self) -> Sizes:
        recipe = self.recipe
        shape = self.shape
        load = self.load
        question_tokens = load.rollouts * self.episode_tokens
        if recipe.prefix_tree:
            question_tokens -= (load.rollouts - 1) * load.prompt
        tokens = min(recipe.micro_batch_tokens, self.questions * question_tokens)
        tokens = max(tokens, self.episode_tokens)  # an episode is never split
        episodes = max(1.0, load.rollouts * tokens / question_tokens)

        # Each branch of the tree copies the keys before it.
        keys = self.half * episodes * self.episode_tokens * shape.key_values
        layers = self.token_bytes_by_layer
        if recipe.activation_checkpointing:
            activations = tokens * (_FLOAT * len(layers) * shape.hidden + 1.25 * max(layers))
            activations += 2 * keys / max(1, shape.attention_layers)
        else:
            activations = tokens * sum(layers) + keys

        computing = self._copied_bytes()
        if recipe.on_ray:  # the root unit and three layers are whole at a time
            weight_bytes = self.half
            gradient_bytes = 0 if recipe.lora else self.half + _FLOAT
            gathered = shape.outside + self.trained_tower + 3 * shape.layer
            computing = (weight_bytes + gradient_bytes) * gathered
        logits = min(LOGITS_PER_CHUNK, episodes * load.reply * shape.vocabulary)
        return {
            "gradients": self._trained_bytes(),
            "weights to compute with": computing,
            "activations": activations,
            "logits": 3 * _FLOAT * logits,
            "teachers' heads": self._copied_heads() * self.half * shape.hidden * shape.vocabulary,
        }

    def _copied_heads(self) -> int:
        """Return how many heads are held whole for a divergence over the whole vocabulary."""
        algorithm = self.recipe.algorithm
        if getattr(algorithm, "divergence", None) not in get_args(Divergence):
            return 0
        averages = int(algorithm.moving_average is not None)
        if self.recipe.on_ray:  # each is gathered from its shards
            return len(algorithm.frozen_models) + averages
        return 0 if self.recipe.lora else averages

    def _trained_bytes(self) -> float:
        return _FLOAT * self.trained / self.recipe.workers

    def _frozen_bytes(self) -> float:
        return sum(self.half * (m.language / self.recipe.workers + m.tower) for m in self.frozen)

    def _copied_bytes(self) -> float:
        """On one GPU, the float32 weights are copied to bfloat16."""
        return self.half * self.trained if self.on_gpu else 0


def peak(parts: dict[str, dict[str, int]]) -> int:
    total = {phase: sum(sizes.values()) for phase, sizes in parts.items()}
    return max(total["start"], total["held"] + max(total["rollout"], total["update"]))


def _saved_values(layer: nn.Module, hidden: int) -> tuple[float, float]:
    """The factors are what autograd saves, as multiples of the linear layers' outputs."""
    attention = [module for module in layer.modules() if hasattr(module, "k_proj")]
    exact = 4 * hidden + 3.5 * sum(map(_outputs, _recurrent(layer)))  # the norms and the delta rule
    return 2 * (_outputs(layer) + _routed_outputs(layer)) + sum(map(_outputs, attention)), exact


def _routed_outputs(layer: nn.Module) -> int:
    """Return the outputs of the experts to which one token is sent."""
    chosen = sum(getattr(module, "top_k", 0) for module in layer.modules())
    weights = layer.named_parameters()
    return chosen * sum(w.shape[1] for name, w in weights if ".experts." in name and w.ndim == 3)


def _outputs(module: nn.Module) -> int:
    return sum(part.out_features for part in module.modules() if isinstance(part, nn.Linear))


def _recurrent(module: nn.Module) -> list[Any]:
    return [part for part in module.modules() if hasattr(part, "num_v_heads")]


def _sides(module: nn.Module) -> int:
    layers = [part for part in module.modules() if isinstance(part, nn.Linear)]
    sides = sum(layer.in_features + layer.out_features for layer in layers)
    for name, weight in module.named_parameters():
        if ".experts." in name and weight.ndim == 3:  # a stack of linear layers
            count, rows, columns = weight.shape
            sides += count * (rows + columns)
    return sides


def _count(module: nn.Module) -> int:
    return sum(weight.numel() for weight in module.parameters())
