"""One GD-GRPO and one OG-MOPD step at the paper's token budgets.

The model has Qwen3.5-9B's shape, random weights and LoRA.
"""

import json
import random
import tempfile
from pathlib import Path
from typing import Any

import harness
import torch
from workload import QUESTION, ScriptedTurns, write_model, write_rows

from reframe_agents import Rollouts
from reframe_algos import load_recipe
from reframe_algos.training.trainer import Trainer

TURN_TOKENS = 256
FRAMES = 64


def take_step(recipe: str, keys: dict[str, Any], save_to: Path | None = None) -> dict[str, float]:
    """Random weights never call, so the turns are scripted.

    All that follows them is the trainer's own.
    """
    trainer = Trainer(load_recipe(recipe, **keys))
    trainer.rollouts.policy = ScriptedTurns(
        trainer.model.chat, min(TURN_TOKENS, trainer.recipe.env.turn_tokens)
    )
    on_gpu = trainer.model.device.type == "cuda"
    if on_gpu:
        torch.cuda.reset_peak_memory_stats()
    began = harness.clock()
    batch = trainer.batches.load(0)
    # The engine's own memory counts too: a full rollout batch, prefilled and decoded for a few
    # tokens.
    sampler = Rollouts(trainer.engine, trainer.recipe.env.replace(turn_tokens=4))
    list(sampler.play(trainer.algorithm.episodes(batch.samples, progress=0, rng=random.Random(0))))
    graded = trainer.grade(trainer.roll_out(batch))
    metrics = graded.metrics | trainer.update(trainer.make_targets(graded))
    results = {
        "seconds": harness.clock() - began,
        "grad_norm": metrics["grad_norm"],
        "call_rate": metrics["call_rate"],
    }
    if save_to:
        trainer.model.save(save_to)
    return results | ({"peak_gb": torch.cuda.max_memory_allocated() / 1e9} if on_gpu else {})


def main() -> None:
    arguments = harness.start(harness.parser(__doc__, repeats=1))
    photo, frame = ((128, 96), (64, 32)) if arguments.quick else ((4000, 3000), (1280, 720))
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        rows = write_rows(scratch, 1 if arguments.quick else 7, photo)
        frames = [
            harness.write_photo(scratch / f"frame-{seed}.jpg", frame, seed).name
            for seed in range(4)
        ]
        evidence = {
            "preferred_tool": "select",
            "tool_applicable": True,
            "evidence_frames": list(range(9, 17)),
        }
        video = {
            "question": QUESTION["question"],
            "answer": "A",
            "is_video": True,
            "tool_metadata": evidence,
        }
        mixed = scratch / "mix.jsonl"
        mixed.write_text(
            rows.read_text() + json.dumps(video | {"image": frames * (FRAMES // 4)}),
            encoding="utf-8",
        )
        keys = {
            "model": write_model(
                scratch / "model", "toy" if arguments.quick else "9B", arguments.device
            ),
            "device": arguments.device,
            "lora": {"rank": 16},
            "env": {"turn_tokens": 8} if arguments.quick else {},
        }
        teacher = scratch / "teacher"
        results = {
            "gd_grpo": take_step(
                "paper/image-rl",
                keys | {"data": rows, "questions": 1 if arguments.quick else 4},
                teacher,
            )
        }
        harness.release_memory()
        teachers = {"teachers": dict.fromkeys(("image", "video"), str(teacher))}
        results["og_mopd"] = take_step(
            "paper/og-mopd",
            keys | {"data": mixed, "questions": 2 if arguments.quick else 8, "algorithm": teachers},
        )
    harness.report(arguments, results)


if __name__ == "__main__":
    main()
