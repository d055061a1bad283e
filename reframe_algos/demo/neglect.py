"""Planting the paper's fault: a model that has made up its mind before a tool returns."""

import random
from pathlib import Path

import torch

from reframe_agents import Rollouts
from reframe_agents.engines.sampling import Sampling
from reframe_agents.engines.transformers_engine import TransformersPolicy
from reframe_agents.models.loading import load_model
from reframe_agents.runtime.progress import progress_bar
from reframe_agents.runtime.seeds import derive_seed
from reframe_algos.demo.base import SETTINGS, lesson_loss
from reframe_algos.demo.corpus import Corpus
from reframe_env import EpisodeSpec
from reframe_env.rules.answers import boxed

_STEPS = 200
_LR = 2e-3
_SCENES_PER_TASK = 3


def plant_neglect(start: Path, folder: Path, seed: int, *, steps: int | None = None) -> None:
    """Train on exchanges that end with the answer that the model gives without any tool."""
    steps = steps or _STEPS
    model = load_model(str(start), SETTINGS, device="cpu", train=True)
    unchanged = load_model(str(start), SETTINGS, device="cpu")
    guesser = Rollouts(TransformersPolicy(unchanged, Sampling(temperature=0)), SETTINGS)
    corpus = Corpus(model.chat, SETTINGS, random.Random(derive_seed(seed, "neglect")))
    optimizer = torch.optim.AdamW(
        model.trained_parameters().values(), _LR, betas=(0.9, 0.98), weight_decay=0
    )
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.05, steps)
    with progress_bar("neglect", steps) as report:
        for step in range(steps):
            scenes = [
                corpus.new_scene(modality) for modality in ("image", "video") * _SCENES_PER_TASK
            ]
            lessons = [(corpus.caption(samples), 1.0) for samples in scenes]
            specs = [EpisodeSpec(sample, "direct") for samples in scenes for sample in samples]
            for guess in guesser.play(specs):
                lessons += corpus.exchange(guess.episode.sample, boxed(guess.outcome.prediction))
            lesson_loss(model, lessons).backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
            report(step + 1, "")
    model.save(folder)
