"""A whole GRPO step: TRL's GRPOTrainer against ours.

It has rollouts with one crop, scoring and an update.
"""

import argparse
import contextlib
import os
import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # before TRL is imported
os.environ["TRL_EXPERIMENTAL_SILENCE"] = "1"

import datasets
import harness
import transformers
import trl
from PIL import Image
from warm import write_warm_model
from workload import write_rows

from reframe_agents.models.segments import num_tokens
from reframe_algos import load_recipe
from reframe_algos.runs.durable import whole_or_absent
from reframe_algos.training.metrics import timed
from reframe_algos.training.trainer import Trainer
from reframe_env import Episode, EpisodeSpec
from reframe_env.rules.geometry import area, as_box, fit, to_pixels

GROUP = 8
KL_WEIGHT = 0.03
TURN_TOKENS = 80
CROP_TOKENS = 256


class CropTool:
    """Our crop, as a TRL environment.

    TRL makes the tool's schema from its signature and docstring.
    """

    def reset(self, image: Image.Image, **row: Any) -> None:
        self.image = image

    def crop(self, target_image: int, bbox_2d: list[int] = (), bboxes_2d: list[list[int]] = ()):
        """Return regions of an image, cut from its full-resolution source.

        Args:
            target_image: The number of the image to cut from.
            bbox_2d: One region, as [x1, y1, x2, y2].
            bboxes_2d: Several regions. Give this or bbox_2d, not both.
        """
        if (box := as_box(bbox_2d)) is None or area(box) > 500_000:
            raise ValueError("bad box")
        region = self.image.crop(to_pixels(box, self.image.size))
        picture = region.resize(
            fit(*region.size, budget=CROP_TOKENS, floor=3, unit=32), Image.Resampling.LANCZOS
        )
        line = f"Image 2 shows {list(box)} of image {target_image}:"
        return [{"type": "text", "text": line}, {"type": "image", "image": picture}]


class Turnabout(transformers.TrainerCallback):
    """Times each of TRL's steps, and takes one of ours after it."""

    def __init__(self, ours: Trainer) -> None:
        self.ours = ours
        self.found = defaultdict(list)

    def on_train_begin(self, *args: Any, **kwargs: Any) -> None:
        self.began = harness.clock()

    def on_step_end(self, *args: Any, **kwargs: Any) -> None:
        middle = harness.clock()
        metrics = {}
        with timed(metrics, "data"):
            batch = self.ours.batches.load(self.ours.done)
        rollout = self.ours.roll_out(batch)
        graded = self.ours.grade(rollout)
        targets = self.ours.make_targets(graded)
        metrics |= rollout.metrics | graded.metrics | targets.metrics | self.ours.update(targets)
        trajectories = graded.batch.trajectories
        metrics |= {"trl_s": middle - self.began, "ours_s": harness.clock() - middle}
        metrics["prompt_tokens"] = num_tokens(trajectories[0].turns[0].context)
        for key, value in metrics.items():
            self.found[key].append(value)
        self.began = harness.clock()


def trl_trainer(ours: Trainer, arguments: argparse.Namespace, scratch: str) -> Any:
    """Return TRL's trainer on our model, questions and sampling.

    It has its fastest settings on the device.
    """
    rows = []
    for sample in ours.batches.rows.samples:
        system = ours.rollouts.dialect.conversation(
            Episode(EpisodeSpec(sample), ours.recipe.env), ()
        )[0].parts[-1]
        prompt = [
            {"role": "system", "content": str(system)},
            {"role": "user", "content": sample.question},
        ]
        rows.append({"prompt": prompt, "image": sample.sources[0].location})
    config = trl.GRPOConfig(
        scratch,
        use_cpu=arguments.device == "cpu",
        bf16=arguments.device != "cpu",
        gradient_checkpointing=False,
        max_steps=ours.steps,
        num_generations=GROUP,
        per_device_train_batch_size=arguments.trl_micro_batch,
        gradient_accumulation_steps=GROUP // arguments.trl_micro_batch,
        beta=KL_WEIGHT,
        max_tool_calling_iterations=1,
        max_completion_length=2 * TURN_TOKENS + CROP_TOKENS + 64,  # it counts the tool's result too
        chat_template_kwargs={"enable_thinking": False},
        shuffle_dataset=False,
        log_multimodal=False,
        logging_steps=1,
        report_to=[],
        save_strategy="no",
        disable_tqdm=True,
    )

    def reward(completions: list[Any], **_: Any) -> list[float]:
        return [float("\\boxed{A}" in str(completion[-1]["content"])) for completion in completions]

    data = datasets.Dataset.from_list(rows).cast_column("image", datasets.Image())
    network = transformers.AutoModelForImageTextToText.from_pretrained(ours.recipe.model)
    network.model.visual.requires_grad_(False)
    return trl.GRPOTrainer(network, reward, config, data, environment_factory=CropTool)


def main() -> None:
    parser = harness.parser(__doc__, repeats=3)
    parser.add_argument(
        "--trl-micro-batch",
        type=int,
        choices=[1, 2, 4, 8],
        help="rows in TRL's passes (CPU 1, GPU 8)",
    )
    parser.add_argument(
        "--keep", type=Path, default=Path("runs/perf"), help="where the warmed model is kept"
    )
    arguments = harness.start(parser)
    arguments.trl_micro_batch = arguments.trl_micro_batch or (
        1 if arguments.device == "cpu" else GROUP
    )
    side, shape = (64, "toy") if arguments.quick else (1024, "8M")
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(sys.stderr):
        if not (warm := arguments.keep / f"warm-{shape}").exists():
            with whole_or_absent(warm) as partial:
                write_warm_model(partial, Path(scratch), shape, side, arguments.device)
        recipe = {
            "model": warm,
            "data": write_rows(
                Path(scratch), arguments.repeats + 1, (side, side)
            ),  # a new picture each step
            "questions": 1,
            "algorithm": {"name": "grpo", "rollouts": GROUP, "kl_weight": KL_WEIGHT},
            "env": {"crop_tokens": CROP_TOKENS, "turn_tokens": TURN_TOKENS},
            "device": arguments.device,
        }
        turnabout = Turnabout(Trainer(load_recipe(recipe)))
        theirs = trl_trainer(turnabout.ours, arguments, scratch)
        theirs.add_callback(turnabout)
        lengths = []
        generate = theirs._generate_single_turn
        theirs._generate_single_turn = lambda ids, *a, **k: (
            lengths.append(len(ids[0])),
            generate(ids, *a, **k),
        )[1]
        theirs.train()

    ours = {key: values[1:] for key, values in turnabout.found.items()}  # the first step warms up
    logs = [entry for entry in theirs.state.log_history if "completions/mean_length" in entry][1:]
    seconds = {name: statistics.median(ours[f"{name}_s"]) for name in ("trl", "ours")}

    def both(their_key: str, our_key: str) -> dict[str, float]:
        return {
            "trl": statistics.fmean(log[their_key] for log in logs),
            "ours": statistics.fmean(ours[our_key]),
        }

    results = {
        "speedup": seconds["trl"] / seconds["ours"],
        "seconds": seconds,
        "our_seconds": {
            key[8:]: statistics.median(values)
            for key, values in ours.items()
            if key.startswith("seconds/")
        },
        "generated_tokens": both("completions/mean_length", "generated_tokens"),
        "call_rate": both("tools/call_frequency", "call_rate"),
        "failed_call_rate": both("tools/failure_frequency", "failed_call_rate"),
        "prompt_tokens": {"trl": lengths[0], "ours": ours["prompt_tokens"][0]},
        "parameters": turnabout.ours.model.network.num_parameters(),
        "trl_version": trl.__version__,
    }
    harness.report(arguments, results)


if __name__ == "__main__":
    main()
