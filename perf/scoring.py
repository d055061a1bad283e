"""The prefix tree against one row for each turn.

Each does the reference scoring, forward and backward on a GD-GRPO batch.
"""

import tempfile
from dataclasses import replace
from pathlib import Path

import harness
import torch
from workload import ScriptedTurns, write_model, write_rows

from reframe_agents import Rollouts
from reframe_agents.models.frozen import load_frozen
from reframe_agents.models.loading import Lora, load_model
from reframe_agents.models.segments import num_tokens
from reframe_agents.models.vision import Vision
from reframe_agents.scoring.forward import TreePass
from reframe_agents.scoring.scorer import Scorer
from reframe_algos import GdGrpo
from reframe_algos.training.update import Update, score_turns
from reframe_env import EpisodeSpec, Settings, load_dataset


def main() -> None:
    parser = harness.parser(__doc__, repeats=3)
    parser.add_argument(
        "--shape", default="8M", choices=["toy", "8M", "9B"], help="the model's size (8M)"
    )
    arguments = harness.start(parser)
    side, shape = (128, "toy") if arguments.quick else (1024, arguments.shape)
    with tempfile.TemporaryDirectory() as scratch:
        folder = write_model(Path(scratch, "model"), shape, arguments.device)
        large = shape == "9B"  # which fits one card only with LoRA and checkpointing
        model = load_model(
            folder, Settings(), device=arguments.device, train=True, lora=Lora() if large else None
        )
        reference = load_frozen(folder, model)
        (sample,) = load_dataset(write_rows(Path(scratch), 1, (side, side)))
        specs = [EpisodeSpec(sample, drop_original=rollout % 2 == 1) for rollout in range(8)]
        trajectories = list(Rollouts(ScriptedTurns(model.chat, 48), model.settings).play(specs))
        gradients = {}

        def step(tree: bool, features: str) -> None:
            """Run one round.

            `features` are "cached" from earlier rounds, encoded "once" in this one, or encoded for
            "each row".
            """
            vision = (
                model.vision
                if features == "cached"
                else Vision(model.adapter, model.vision.renderer)
            )
            if features == "each row":
                vision.cache.max_bytes = 0
            student = replace(model, vision=vision)
            frozen = replace(reference, vision=vision)
            # a row at a time needs no padding
            scorer = Scorer(tree=tree, checkpointing=large)
            budget = 16384 if tree else 1
            targets = GdGrpo().targets(
                trajectories, lambda _, turns: score_turns(scorer, frozen, turns, budget)
            )
            model.network.zero_grad()
            Update(targets, scorer, budget).backward(student, GdGrpo())
            gradients[tree] = torch.cat(
                [weight.grad.flatten() for weight in model.trained_parameters().values()]
            )

        contenders = {
            "tree": lambda _: step(True, "cached"),
            "rows": lambda _: step(False, "cached"),
            "tree_encoding": lambda _: step(True, "once"),
            "rows_encoding": lambda _: step(False, "each row"),
        }
        seconds = harness.interleave(contenders, arguments.repeats)

    rows = [
        (*turn.context, turn.ids[:-1]) for trajectory in trajectories for turn in trajectory.turns
    ]
    tokens = {"rows": sum(map(num_tokens, rows)), "tree": len(TreePass(model, rows).tree.tokens)}
    gain = seconds["rows"] / seconds["tree"]
    bound = tokens["rows"] / tokens["tree"]
    results = {
        "share_of_bound": gain / bound,
        "speedup": seconds["rows_encoding"] / seconds["tree_encoding"],
        "gain": gain,
        "bound": bound,
        "gradient_error": (
            torch.dist(gradients[True], gradients[False]) / gradients[False].norm()
        ).item(),
        "seconds": seconds,
        "tokens": tokens | {"prompt": num_tokens(trajectories[0].turns[0].context)},
        "parameters": model.network.num_parameters(),
    }
    harness.report(arguments, results)


if __name__ == "__main__":
    main()
