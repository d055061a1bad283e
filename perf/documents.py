"""Accuracy, visual tokens and seconds a question on documents: an agent against its rivals.

Scores use every row up to --limit. Times use one question from each of the first --timed pages, in
one batch, with no stored features, so that every contender encodes all that it looks at.
"""

import argparse
import json
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import harness
import torch
from PIL import Image

from reframe_agents import Context, Policy, Reply, evaluate, load_policy
from reframe_agents.engines.registry import evaluation_settings
from reframe_agents.models.loading import base_model, load_model
from reframe_env import Answer, CropImage, Sample, Settings, load_dataset

PRETRAINED = "HuggingFaceTB/SmolVLM-256M-Instruct"
CONTENDERS = ("untrained", "tiling", "no-tools", "fixed-crop", "agent", "gd-grpo")


class Stock:
    """The pretrained model through its own processor and `generate`, with our fast kernels."""

    def __init__(self, name: str, *, tiling: bool) -> None:
        self.model = load_model(name, Settings(cpu_bfloat16=True), device="cpu")
        self.tiling = tiling
        self.visual_tokens: list[int] = []
        self._features: dict[str, torch.Tensor] = {}  # of the last page, for its other questions

    def act(self, contexts: Sequence[Context], *, seeds: Sequence[int]) -> list[Reply]:
        answers = [Answer(self._answer(context.episode.sample)) for context in contexts]
        return [
            Reply(context.dialect.write(answer, context.episode))
            for context, answer in zip(contexts, answers, strict=True)
        ]

    @torch.no_grad()
    def _answer(self, sample: Sample) -> str:
        network = self.model.network
        processor = self.model.adapter.processor
        text = {"type": "text", "text": f"{sample.question}\nGive a very brief answer."}
        messages = [{"role": "user", "content": [{"type": "image"}, text]}]
        page = sample.sources[0].location
        inputs = processor(
            text=processor.apply_chat_template(messages, add_generation_prompt=True),
            images=[[Image.open(page).convert("RGB")]],
            do_image_splitting=self.tiling,
            return_tensors="pt",
        )
        if page not in self._features:
            tiles = inputs["pixel_values"][0].to(network.dtype).split(1)
            states = [network.model.vision_model(tile).last_hidden_state for tile in tiles]
            self._features = {page: network.model.connector(torch.cat(states))}
        ids = inputs["input_ids"]
        is_visual = ids == network.config.image_token_id
        embeds = network.get_input_embeddings()(ids)
        embeds[is_visual] = self._features[page].flatten(0, 1)
        self.visual_tokens.append(int(is_visual.sum()))
        reply = network.generate(
            inputs_embeds=embeds,
            attention_mask=inputs["attention_mask"],
            max_new_tokens=24,
            do_sample=False,
        )
        return processor.decode(reply[0], skip_special_tokens=True).strip().removesuffix(".")


class FixedCrop:
    """Crops one box for each question, whatever the page, and lets the agent read it."""

    def __init__(self, reader: Any, boxes: dict[str, list[int]]) -> None:
        self.reader = reader
        self.chat = reader.chat
        self.settings = reader.settings
        self.boxes = boxes

    def act(self, contexts: Sequence[Context], *, seeds: Sequence[int]) -> list[Reply]:
        if contexts[0].episode.attempts:
            return self.reader.act(contexts, seeds=seeds)
        return [Reply(self._call(context)) for context in contexts]

    def _call(self, context: Context) -> str:
        crop = CropImage(1, self.boxes[context.episode.sample.question])
        return context.dialect.write(crop.as_call(), context.episode)


def load(name: str, arguments: argparse.Namespace, **changes: Any) -> Policy:
    if name in ("untrained", "tiling"):
        base = base_model(arguments.agent) if arguments.agent else PRETRAINED
        return Stock(base, tiling=name == "tiling")
    folder = {"no-tools": arguments.no_tools, "gd-grpo": arguments.gd_grpo}.get(
        name, arguments.agent
    )
    policy = load_policy(folder, settings=evaluation_settings(folder, **changes), device="cpu")
    if name != "fixed-crop":
        return policy
    views = json.loads(arguments.results.read_text(encoding="utf-8"))["fixed_views"]
    return FixedCrop(policy, {view["question"]: view["box"] for view in views})


def scores(name: str, arguments: argparse.Namespace) -> dict[str, Any]:
    policy = load(name, arguments)
    found = evaluate(policy, arguments.data, limit=arguments.limit, batch_size=16, intervals=True)
    if isinstance(policy, Stock):
        found["visual_tokens"] = sum(policy.visual_tokens) / len(policy.visual_tokens)
        del found["intervals"]["visual_tokens"]  # of the environment's views, which it does not use
    return found


def seconds(arguments: argparse.Namespace) -> dict[str, float]:
    by_page = {sample.sources: sample for sample in load_dataset(arguments.data, Settings())}
    rows = list(islice(by_page.values(), arguments.timed))
    policies = {name: load(name, arguments, cache_mb=0, disk_cache_mb=0) for name in arguments.only}
    for policy in policies.values():
        evaluate(policy, rows[-1:])  # to warm up

    totals = dict.fromkeys(policies, 0.0)
    for _ in range(arguments.repeats):
        for name, policy in policies.items():
            began = harness.clock()
            evaluate(policy, rows, batch_size=len(rows))
            totals[name] += harness.clock() - began
    return {name: total / len(rows) / arguments.repeats for name, total in totals.items()}


def main() -> None:
    parser = harness.parser(__doc__, repeats=1)
    parser.add_argument("data", help="a file of held-out rows")
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("--agent", help="the model that smolvlm/documents left")
    parser.add_argument(
        "--results", type=Path, help="the agent's results.json, for its fixed crops"
    )
    parser.add_argument("--no-tools", help="a model tuned on the same rows with env.tools=[]")
    parser.add_argument("--gd-grpo", help="the agent after GD-GRPO")
    parser.add_argument("--limit", type=int, help="rows to score; 0 scores none (all)")
    parser.add_argument("--timed", type=int, default=16, help="pages to time (%(default)s)")
    arguments = harness.start(parser)

    results: dict[str, Any] = {}
    if arguments.limit != 0:
        results["scores"] = {name: scores(name, arguments) for name in arguments.only}
    if arguments.timed:
        results["seconds"] = seconds(arguments)
    harness.report(arguments, results)


if __name__ == "__main__":
    main()
