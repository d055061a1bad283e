"""What a decoded token costs in operations, and how many shapes its attention takes.

On a GPU an operation is a kernel launch, and a shape is a plan or a graph to be made. Operations
are counted on fake tensors of Qwen3.5-9B's shape, in bfloat16 with LoRA, so no weights are needed.
Views are free and are not counted. The first release's engine is counted beside today's.
"""

import json
import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import harness
import numpy as np
import torch
from fakes import every_kernel_dispatched, fake_weights
from lockstep import ReleasedDecoding, ReleasedPolicy
from torch.utils._python_dispatch import TorchDispatchMode
from workload import SHAPES, write_model, write_rows

from reframe_agents import Context, Rollouts, Sampling, TransformersPolicy
from reframe_agents.engines.decoding import Decoding
from reframe_agents.engines.drafts import Draft, Drafter
from reframe_agents.engines.prefixes import Prefiller
from reframe_agents.models.hooks import install_hooks
from reframe_agents.models.loading import Lora, load_model, load_skeleton
from reframe_agents.models.lora import start_lora
from reframe_agents.models.model import Model
from reframe_agents.models.segments import num_tokens
from reframe_agents.policy import Policy, Request
from reframe_agents.scoring.forward import TreePass, run_layers
from reframe_env import EpisodeSpec, Settings, load_dataset

ROWS = 16
SAMPLING = Sampling(top_p=0.95)


class Counting(TorchDispatchMode):
    """Counts the operations that run inside it, and collects attention's shapes."""

    def __init__(self) -> None:
        super().__init__()
        self.operations: Counter[str] = Counter()
        self.shapes: set[tuple[torch.Size, torch.Size]] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.overloadpacket.__name__
        if func.namespace == "aten" and not func.is_view and name != "_unsafe_view":
            self.operations[name] += 1
        if "scaled_dot_product" in name:
            self.shapes.add((args[0].shape, args[1].shape))
        return func(*args, **(kwargs or {}))


def second_call(work: Callable[[], object]) -> Counter[str]:
    """Return the operations of `work`, once a first call has filled autocast's cache."""
    work()
    with every_kernel_dispatched(), Counting() as counting:
        work()
    return counting.operations


def weightless_9b(folder: Path, layers: int | None) -> Model:
    """Return Qwen3.5-9B's decoder with LoRA, on the meta device. `folder` is a small Qwen3.5."""
    path = folder / "config.json"
    config = json.loads(path.read_text("utf-8"))
    config["text_config"] = SHAPES["9B"]["text"] | ({"num_hidden_layers": layers} if layers else {})
    path.write_text(json.dumps(config), "utf-8")
    model = load_skeleton(str(folder), Settings())
    model.network.to(torch.bfloat16).requires_grad_(False).eval()
    start_lora(model.adapter, Lora(), train_vision=False)
    install_hooks(model.adapter.decoder)
    return model


def count_network(model: Model, device: str) -> dict[str, Counter[str]]:
    """Return each engine's operations from a token to the next logits."""
    row = ((20, 21, 22, 23),)
    decoder = model.adapter.decoder
    with (
        fake_weights(model.network, device),
        torch.no_grad(),
        torch.autocast(model.device.type, torch.bfloat16),
    ):
        prefixes = Prefiller(model, ROWS).prefill([row] * ROWS, [()] * ROWS)
        ours = Decoding(model, prefixes[0])
        ours.add(prefixes)
        prefill = TreePass(model, [row] * ROWS, remember=True)
        prefill.run(model, np.array([3]))
        released = ReleasedDecoding(prefill.memory, model.device)
        tokens = torch.zeros(ROWS, dtype=torch.int64, device=device)

        def released_step() -> object:
            embeds = decoder.embed_tokens(tokens)
            hidden = run_layers(model, embeds, released.advance(), released)
            return model.network.lm_head(decoder.norm(hidden))

        return {
            "ours": second_call(lambda: ours.head(ours.advance([0] * ROWS))),
            "released": second_call(released_step),
        }


def count_sampling(model: Model, context: Context) -> Counter[str]:
    """Return the operations of drawing a token. It reads values, so these tensors are real."""
    logits = torch.zeros(ROWS, model.network.lm_head.out_features, device=model.device)
    logits[:, 20:30] = 20  # peaked, as a trained model's are
    drafts = [Draft(Request(context, seed)) for seed in range(ROWS)]
    return second_call(lambda: Drafter(model, SAMPLING).extend(drafts, logits))


def count_shapes(policy: Policy, context: Context) -> int:
    """Return how many shapes attention takes while two replies are decoded."""
    with every_kernel_dispatched(), Counting() as counting:
        replies = policy.act([context] * 2, seeds=[0, 1])
    assert {len(reply.ids) for reply in replies} == {context.max_tokens}
    return sum(query[0] == 2 for query, _ in counting.shapes)  # the prefill's has one row


def main() -> None:
    arguments = harness.start(harness.parser(__doc__, repeats=1))
    tokens = 80 if arguments.quick else 1000
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(write_model(Path(scratch, "model"), "toy"))
        # Buckets widen with the length, so a short prompt meets the most of them.
        toy = load_model(str(folder), Settings(prompts="tiny"), device=arguments.device)
        toy.chat.stop_ids = frozenset()
        (sample,) = load_dataset(write_rows(Path(scratch), 1, (64, 64)))
        rollouts = Rollouts(TransformersPolicy(toy), toy.settings)
        request = rollouts.start(EpisodeSpec(sample, "direct")).request
        context = replace(request.context, max_tokens=tokens, stop=())
        shapes = count_shapes(TransformersPolicy(toy), context)
        released_shapes = count_shapes(ReleasedPolicy(toy), context)
        sampling = count_sampling(toy, context)
        large = weightless_9b(folder, 4 if arguments.quick else None)
        network = count_network(large, arguments.device)

    ours = network["ours"] + sampling
    released = network["released"] + sampling
    results = {
        "operations_per_token": ours.total(),
        "shapes": shapes,
        "casts_per_token": ours["_to_copy"],
        "released": {
            "operations_per_token": released.total(),
            "shapes": released_shapes,
            "casts_per_token": released["_to_copy"],
        },
        "commonest": dict(ours.most_common(8)),
        "layers": len(large.adapter.decoder.layers),
        "tokens": {"prompt": num_tokens(context.segments), "decoded": tokens},
    }
    harness.report(arguments, results)


if __name__ == "__main__":
    main()
