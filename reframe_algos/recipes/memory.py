"""An estimate of the memory that one worker needs on its GPU. `docs/scaling.md` explains the arithmetic."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import nn

from reframe_agents.engines.vllm_start import GPU_SHARE
from reframe_agents.models.adapter import Adapter
from reframe_agents.scoring.scorer import LOGITS_PER_CHUNK
from reframe_algos.recipes.schema import Recipe

_FLOAT = 4
_PIXEL_CACHES = 1.75  # of cache_mb: the renderer's views, and its sources


@dataclass(frozen=True)
class Shape:
    """A model's sizes.

    Attributes:
        language, tower: Parameters of the language model, and of the rest.
        layer: Parameters of the largest decoder layer. `outside` has those of the language model outside its layers.
        adapted, adapted_tower: The summed inputs and outputs of the linear layers, which LoRA multiplies by its rank.
        layer_values: For each decoder layer, the values that its backward pass needs, a token: those that a GPU
            holds in bfloat16, and those that stay float32.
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
        reply: Tokens that an episode generates. `returned` has those that a call and its result add.
        rollouts: Episodes for each question.
    """

    prompt: int
    reply: int
    returned: int
    rollouts: int


def estimate(
    recipe: Recipe,
    shape: Shape,
    frozen: Sequence[Shape],
    load: Load,
    *,
    on_gpu: bool,
    card_bytes: float = 0,
) -> dict[str, dict[str, int]]:
    """Return bytes by what they are for: at the "start", those "held" from then on, and what each phase adds.

    Args:
        frozen: The reference and teachers that do not share the student's network.
    """
    half = 2 if on_gpu else _FLOAT
    ranks = recipe.workers
    sharded = recipe.on_ray
    tower = shape.tower if recipe.train_vision else 0
    if recipe.lora:
        trained = recipe.lora.rank * (shape.adapted + (shape.adapted_tower if tower else 0))
        weights = (
            half * ((shape.language + tower) / ranks + shape.tower - tower)
            + _FLOAT * trained / ranks
        )
    else:
        trained = shape.language + tower
        weights = _FLOAT * (trained / ranks + shape.tower - tower)
    held = {
        "weights": weights,
        "optimiser": 2 * _FLOAT * trained / ranks,
        "reference and teachers": sum(
            half * (other.language / ranks + other.tower) for other in frozen
        ),
        "cached pixels": _PIXEL_CACHES
        * recipe.env.cache_mb
        * 2**20
        * (on_gpu and recipe.resize != "pillow"),
    }
    whole = [half * (other.language + other.tower) for other in frozen]
    loading = (half if recipe.lora else _FLOAT) * (shape.language + shape.tower) + max(
        whole, default=0
    )
    start = {"whole models": loading + held["reference and teachers"] * sharded}

    layers = [
        half * halved + _FLOAT * exact for halved, exact in shape.layer_values
    ]  # bytes a token
    questions = math.ceil(recipe.questions / ranks)
    length = load.prompt + load.reply + load.returned
    # Sharded weights are gathered for sampling. On one GPU, float32 ones are copied to bfloat16.
    rollout: dict[str, float] = {
        "weights to compute with": half * (shape.language + tower if sharded else trained * on_gpu)
    }
    if recipe.engine == "transformers":
        episodes = min(recipe.rollout_batch, questions * load.rollouts)
        prefilled = math.ceil(episodes / load.rollouts) * load.prompt + episodes * (
            length - load.prompt
        )
        caches = (
            half * shape.key_values * (episodes * length + prefilled)
            + 3 * _FLOAT * shape.state_values * episodes
        )
        rollout |= {"caches": caches, "activations": prefilled * max(layers) / 2}
    elif not recipe.engine_workers:
        rollout["vLLM"] = card_bytes * float(
            recipe.engine_options.get("gpu_memory_utilization", GPU_SHARE)
        )

    own = load.reply + load.returned if recipe.prefix_tree else length
    question = load.rollouts * own + load.prompt * recipe.prefix_tree
    tokens = max(length, min(recipe.micro_batch_tokens, questions * question))
    episodes_in_pass = max(1.0, load.rollouts * tokens / question)
    keys = (
        half * episodes_in_pass * length * shape.key_values
    )  # each branch of the tree copies the keys before it
    if recipe.activation_checkpointing:
        activations = tokens * (_FLOAT * len(layers) * shape.hidden + 1.25 * max(layers))
        activations += 2 * keys / max(1, shape.attention_layers)
    else:
        activations = tokens * sum(layers) + keys
    gathered = shape.outside + tower + 3 * shape.layer
    update = {
        "gradients": _FLOAT * trained / ranks,
        "weights to compute with": (half + (half + _FLOAT) * (not recipe.lora)) * gathered
        if sharded
        else half * trained * on_gpu,
        "activations": activations,
        "logits": 3
        * _FLOAT
        * min(LOGITS_PER_CHUNK, episodes_in_pass * load.reply * shape.vocabulary),
    }
    parts: dict[str, dict[str, float]] = {
        "start": start,
        "held": held,
        "rollout": rollout,
        "update": update,
    }
    return {
        phase: {name: round(size) for name, size in sizes.items() if size}
        for phase, sizes in parts.items()
    }


def peak(parts: dict[str, dict[str, int]]) -> int:
    total = {phase: sum(sizes.values()) for phase, sizes in parts.items()}
    return max(total["start"], total["held"] + max(total["rollout"], total["update"]))


def _saved_values(layer: nn.Module, hidden: int) -> tuple[float, float]:
    """The factors were read off the tensors that autograd saves, as multiples of the linear layers' outputs."""
    attention = [module for module in layer.modules() if hasattr(module, "k_proj")]
    exact = 4 * hidden + 3.5 * sum(map(_outputs, _recurrent(layer)))  # the norms and the delta rule
    return 2 * _outputs(layer) + sum(map(_outputs, attention)), exact


def _outputs(module: nn.Module) -> int:
    return sum(part.out_features for part in module.modules() if isinstance(part, nn.Linear))


def _recurrent(module: nn.Module) -> list[Any]:
    return [part for part in module.modules() if hasattr(part, "num_v_heads")]


def _sides(module: nn.Module) -> int:
    return sum(
        part.in_features + part.out_features
        for part in module.modules()
        if isinstance(part, nn.Linear)
    )


def _count(module: nn.Module) -> int:
    return sum(weight.numel() for weight in module.parameters())
