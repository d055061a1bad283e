"""A whole GRPO step, with rollouts, scoring and an update: TRL's GRPOTrainer against ours.

short: a small Qwen3.5 crops once and answers. Its figures are the top-level keys.
long: the same with reasoning before each, of log-normal length: median 100 tokens, longest 600.
receipt: the real SmolVLM-256M with LoRA, in one turn, since TRL cannot give it tools.
"""

import argparse
import contextlib
import json
import os
import statistics
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # before TRL is imported
os.environ["TRL_EXPERIMENTAL_SILENCE"] = "1"

import datasets
import harness
import peft
import torch
import transformers
import trl
from PIL import Image
from uneven import Script, ScriptedEngine, script_trl
from warm import write_warm_model
from workload import QUESTION, write_model

from reframe_agents.models.onednn import use_onednn
from reframe_agents.models.precision import uses_bfloat16
from reframe_agents.models.segments import num_tokens
from reframe_algos import load_recipe
from reframe_algos.runs.durable import whole_or_absent
from reframe_algos.training.metrics import timed
from reframe_algos.training.rows import TrainingRows
from reframe_algos.training.trainer import Trainer
from reframe_env import Episode, EpisodeSpec, InputError, load_dataset
from reframe_env.dialects.registry import load_dialect
from reframe_env.rules.answers import extract_answer
from reframe_env.rules.geometry import area, as_box, fit, to_pixels

GROUP = 8
KL_WEIGHT = 0.03
TURN_TOKENS = 80
CROP_TOKENS = 256
SEED = 0
SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"


@dataclass(frozen=True)
class Case:
    """One comparison.

    Attributes:
        rows: A question for each step. The first step only warms up.
        cpu_micro_batch: The rows in each of TRL's passes that suit it on a CPU.
    """

    model: str
    rows: list[dict[str, Any]]
    turn_tokens: int = TURN_TOKENS
    rollouts: int = GROUP
    tools: bool = True
    lora_rank: int | None = None
    script: Script | None = None
    cpu_micro_batch: int = 1


def short_case(arguments: argparse.Namespace, scratch: Path) -> Case:
    side, shape = _sizes(arguments)
    warm = arguments.keep / f"warm-{shape}"
    if not warm.exists():
        with whole_or_absent(warm) as partial:
            write_warm_model(partial, scratch, shape, side, arguments.device)
    return Case(str(warm), _photo_rows(arguments, scratch))


def long_case(arguments: argparse.Namespace, scratch: Path) -> Case:
    script = Script(2, 4, 12) if arguments.quick else Script(GROUP, 100, 600)
    return Case(
        write_model(scratch / "model", _sizes(arguments)[1], arguments.device),
        _photo_rows(arguments, scratch),
        turn_tokens=script.longest + TURN_TOKENS,
        rollouts=script.rollouts,
        script=script,
    )


def receipt_case(arguments: argparse.Namespace, scratch: Path) -> Case:
    path = arguments.receipts
    if path.is_dir():
        path = min(path.glob("*.jsonl"), default=path)
    rows = {}  # by picture, so that no step finds its picture's features cached
    for sample in load_dataset(path):
        image = sample.sources[0].location
        rows.setdefault(
            image, {"image": image, "question": sample.question, "answer": sample.answers[0]}
        )
        if len(rows) > arguments.repeats:
            break
    else:
        raise InputError(f"{path} has {len(rows)} pictures, and needs one more than --repeats.")
    rollouts, turn_tokens = (2, 2) if arguments.quick else (GROUP, 32)
    return Case(
        arguments.receipt_model,
        list(rows.values()),
        turn_tokens,
        rollouts,
        tools=False,
        lora_rank=16,
        cpu_micro_batch=rollouts,  # its rows are too short to fill a pass alone
    )


CASES = {"short": short_case, "long": long_case, "receipt": receipt_case}


def _sizes(arguments: argparse.Namespace) -> tuple[int, str]:
    return (64, "toy") if arguments.quick else (1024, "8M")


def _photo_rows(arguments: argparse.Namespace, scratch: Path) -> list[dict[str, Any]]:
    """Return a question about a new picture for each step. The warm-up's is small."""
    sides = [64] + [_sizes(arguments)[0]] * arguments.repeats
    photos = [
        harness.write_photo(scratch / f"photo-{seed}.jpg", (side, side), seed)
        for seed, side in enumerate(sides)
    ]
    return [QUESTION | {"image": str(photo)} for photo in photos]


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


def our_trainer(case: Case, arguments: argparse.Namespace, scratch: Path) -> Trainer:
    # The trainer shuffles, so each row is put where its step will look for it.
    places = TrainingRows(case.rows).order(SEED, 0).argsort()
    data = scratch / "rows.jsonl"
    data.write_text("".join(json.dumps(case.rows[step]) + "\n" for step in places), "utf-8")
    algorithm = {"name": "grpo", "rollouts": case.rollouts, "kl_weight": KL_WEIGHT}
    recipe = load_recipe(
        {
            "model": case.model,
            "data": data,
            "seed": SEED,
            "questions": 1,
            "algorithm": algorithm | ({} if case.tools else {"mode": "direct"}),
            "env": {
                "crop_tokens": CROP_TOKENS,
                "turn_tokens": case.turn_tokens,
                "cpu_bfloat16": arguments.bfloat16,
                "disk_cache_mb": 0,  # or a second run would find the features of the first
            },
            "lora": {"rank": case.lora_rank} if case.lora_rank else None,
            "device": arguments.device,
        }
    )
    if case.script is None:
        return Trainer(recipe)
    return Trainer(recipe, start_sampler=lambda _, model, __: ScriptedEngine(model, case.script))


def trl_trainer(ours: Trainer, case: Case, arguments: argparse.Namespace, scratch: Path) -> Any:
    """Return TRL's trainer on our model, questions, precision and sampling.

    It has its fastest settings on the device.
    """
    on_cpu = arguments.device == "cpu"
    half = uses_bfloat16(ours.model.device, ours.recipe.env)
    micro_batch = arguments.trl_micro_batch or (case.cpu_micro_batch if on_cpu else GROUP)
    micro_batch = min(micro_batch, case.rollouts)
    # Its limit is on a whole episode, the tool's result included.
    limit = 2 * case.turn_tokens + CROP_TOKENS + 64 if case.tools else case.turn_tokens
    config = trl.GRPOConfig(
        str(scratch),
        use_cpu=on_cpu,
        bf16=half,
        gradient_checkpointing=False,
        max_steps=ours.steps,
        num_generations=case.rollouts,
        per_device_train_batch_size=micro_batch,
        gradient_accumulation_steps=case.rollouts // micro_batch,
        beta=KL_WEIGHT,
        max_tool_calling_iterations=1,
        max_completion_length=limit,
        chat_template_kwargs={"enable_thinking": False},
        shuffle_dataset=False,
        log_multimodal=False,
        logging_steps=1,
        report_to=[],
        save_strategy="no",
        disable_tqdm=True,
    )

    def reward(completions: list[Any], answer: list[str], **_: Any) -> list[float]:
        found = [extract_answer(str(completion[-1]["content"])) for completion in completions]
        return [float(given == wanted) for given, wanted in zip(found, answer, strict=True)]

    # Frozen weights may be bfloat16, as ours are. Trained ones are float32.
    dtype = torch.bfloat16 if half and case.lora_rank else torch.float32
    network = transformers.AutoModelForImageTextToText.from_pretrained(case.model, dtype=dtype)
    network.requires_grad_(False)
    network.get_decoder().requires_grad_(True)
    network.get_output_embeddings().requires_grad_(True)
    processor = transformers.AutoProcessor.from_pretrained(case.model, padding_side="left")
    if hasattr(processor.image_processor, "do_image_splitting"):
        processor.image_processor.do_image_splitting = False  # one tile a picture, as ours has
    lora = None
    if case.lora_rank:
        layers = ours.model.peft.active_peft_config.target_modules
        lora = peft.LoraConfig(
            r=case.lora_rank, lora_alpha=2 * case.lora_rank, target_modules=layers
        )
    trainer = trl.GRPOTrainer(
        network,
        reward,
        config,
        _trl_rows(ours, case),
        processing_class=processor,
        peft_config=lora,
        environment_factory=CropTool if case.tools else None,
    )
    if arguments.lend_onednn:
        for model in filter(None, (trainer.model, trainer.ref_model)):
            use_onednn(model)
    if case.script:
        script_trl(trainer, case.script)
    return trainer


def _trl_rows(ours: Trainer, case: Case) -> datasets.Dataset:
    rows = []
    for place in ours.batches.rows.order(SEED, 0):
        sample = ours.batches.rows.samples[int(place)]
        episode = Episode(EpisodeSpec(sample, ours.algorithm.mode), ours.recipe.env)
        system = load_dialect(ours.recipe.env).conversation(episode, ())[0]
        # With tools, the chat template writes all but the last part.
        instructions = str(system.parts[-1]) if case.tools else system.text
        prompt = [
            {"role": "system", "content": instructions},
            {"role": "user", "content": sample.question},
        ]
        answer = extract_answer(sample.answers[0]) or sample.answers[0]  # a letter comes boxed
        rows.append({"prompt": prompt, "image": sample.sources[0].location, "answer": answer})
    return datasets.Dataset.from_list(rows).cast_column("image", datasets.Image())


def compare(case: Case, arguments: argparse.Namespace, scratch: Path) -> dict[str, Any]:
    turnabout = Turnabout(our_trainer(case, arguments, scratch))
    theirs = trl_trainer(turnabout.ours, case, arguments, scratch)
    theirs.add_callback(turnabout)
    prompt_tokens = {}
    generate = theirs._generate_single_turn

    def noting_the_prompt(ids: list[list[int]], *args: Any, **kwargs: Any) -> Any:
        prompt_tokens.setdefault(theirs.state.global_step, len(ids[0]))
        return generate(ids, *args, **kwargs)

    theirs._generate_single_turn = noting_the_prompt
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
            key.removeprefix("seconds/"): statistics.median(values)
            for key, values in ours.items()
            if key.startswith("seconds/")
        },
        "generated_tokens": both("completions/mean_length", "generated_tokens"),
        "prompt_tokens": {"trl": prompt_tokens[1], "ours": ours["prompt_tokens"][0]},
        "parameters": turnabout.ours.model.network.num_parameters(),
        "bfloat16": theirs.args.bf16,
    }
    if case.tools:
        results["call_rate"] = both("tools/call_frequency", "call_rate")
        results["failed_call_rate"] = both("tools/failure_frequency", "failed_call_rate")
    return results


def main() -> None:
    parser = harness.parser(__doc__, repeats=1)
    parser.add_argument(
        "--case",
        choices=CASES,
        action="append",
        help="may be repeated; by default short and long, and receipt if --receipts is given",
    )
    parser.add_argument(
        "--receipts", type=Path, help="a file of rows about receipts, or a folder with a .jsonl"
    )
    parser.add_argument("--receipt-model", default=SMOLVLM, help="for that case (%(default)s)")
    parser.add_argument(
        "--bfloat16",
        action="store_true",
        help="on both sides, if the CPU has it; a GPU always does",
    )
    parser.add_argument(
        "--lend-onednn", action="store_true", help="give TRL our float32 linear layers for CPUs"
    )
    parser.add_argument(
        "--trl-micro-batch",
        type=int,
        choices=[1, 2, 4, 8],
        help="rows in TRL's passes (1 on a CPU with tools, otherwise 8)",
    )
    parser.add_argument(
        "--keep", type=Path, default=Path("runs/perf"), help="where the warmed model is kept"
    )
    arguments = harness.start(parser)
    names = arguments.case or [name for name in CASES if name != "receipt" or arguments.receipts]
    if "receipt" in names and not (arguments.receipts and arguments.receipts.exists()):
        parser.error("the receipt case needs --receipts, with a file or a folder that exists")

    found = {}
    for name in names:
        with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(sys.stderr):
            try:
                case = CASES[name](arguments, Path(scratch))
                found[name] = compare(case, arguments, Path(scratch))
            except InputError as error:
                raise SystemExit(str(error)) from None
        harness.release_memory()
    results = found.pop("short", {}) | found
    results |= {"lent_onednn": arguments.lend_onednn, "trl_version": trl.__version__}
    harness.report(arguments, results)


if __name__ == "__main__":
    main()
