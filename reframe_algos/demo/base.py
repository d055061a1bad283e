"""The stand-in for a pretrained model: a tiny Qwen3-VL, taught to read the drawn scenes."""

import random
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, count
from pathlib import Path

import torch

from reframe_agents import Turn, evaluate
from reframe_agents.engines.transformers_engine import TransformersPolicy
from reframe_agents.models.loading import load_model
from reframe_agents.models.model import Model
from reframe_agents.models.tiny import phrase_tokenizer, write_random_qwen
from reframe_agents.runtime.progress import progress_bar
from reframe_agents.runtime.seeds import derive_seed
from reframe_agents.scoring.scorer import Scorer
from reframe_algos.demo import tower
from reframe_algos.demo.corpus import Corpus, phrases
from reframe_algos.demo.muon import Muon
from reframe_env import Settings

# An image is shown in 16 tokens and a frame in 1, at a quarter of their size. A close-up takes 4.
SETTINGS = Settings(
    prompts="tiny",
    padded_results=False,
    pixels_per_token=8,
    min_tokens=4,
    image_tokens=16,
    frame_tokens=1,
    crop_tokens=4,
    selected_frame_tokens=4,
    turn_tokens=8,
    beneficial_coverage=0.5,
    cache_mb=128,
)
_TEXT = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "initializer_range": 0.06,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 1e4,
        "mrope_section": [4, 2, 2],
        "mrope_interleaved": True,
    },
}
_VISION = {
    "depth": 0,
    "hidden_size": 48,
    "num_heads": 2,
    "patch_size": 4,
    "temporal_patch_size": 1,
    "num_position_embeddings": 64,
    "deepstack_visual_indexes": [],
    "initializer_range": 0.06,
}
# Words must be as loud as the tower's features, or the model never learns to match the two.
_EMBEDDING_GAIN = 10
STEPS = 500
# How many scenes get a caption, and how many of those get questions.
_SCENES_PER_STEP = {"image": (12, 2), "video": (4, 3)}
_GOOD_AIM = 45  # a model that has learnt gets 51 to 57, since the calls in its lessons are rough
MORE_ROUNDS = 4
MORE_STEPS = 150
_MORE_SCENES = {"image": (8, 6), "video": (2, 2)}
_MUON_LR = 0.015
_ADAM_LR = 4e-3


def pretrain(folder: Path, seed: int, *, until_it_aims: bool = True) -> None:
    """Save a new base model. With `until_it_aims`, one that cannot aim a crop gets more steps."""
    with new_model(phrases(), SETTINGS, seed) as (model, rng):
        corpus = Corpus(model.chat, SETTINGS, rng)
        teach(model, corpus, STEPS, _SCENES_PER_STEP)
        for _ in range(MORE_ROUNDS if until_it_aims else 0):
            if _aim(model) >= _GOOD_AIM:
                break
            with progress_bar("base, until it aims", MORE_STEPS) as report:
                losses = _teach_language(model, corpus, MORE_STEPS, _MORE_SCENES)
                for step, loss in enumerate(losses, 1):
                    report(step, f"language loss {loss:.2f}")
        model.save(folder)


@contextmanager
def new_model(
    vocabulary: Sequence[str], settings: Settings, seed: int
) -> Iterator[tuple[Model, random.Random]]:
    """Yield a model with random weights, and the generator for its pretraining."""
    rng = random.Random(derive_seed(seed, "pretrain"))
    torch.manual_seed(rng.getrandbits(32))
    with tempfile.TemporaryDirectory() as scratch:
        write_random_qwen(
            Path(scratch),
            "qwen3_vl",
            phrase_tokenizer(vocabulary),
            text=_TEXT,
            vision=_VISION,
            seed=rng.getrandbits(32),
        )
        model = load_model(scratch, settings, device="cpu", train=True)
        model.adapter.decoder.embed_tokens.weight.data *= _EMBEDDING_GAIN
        yield model, rng


def teach(
    model: Model, corpus: Corpus, steps: int, scenes_per_step: Mapping[str, tuple[int, int]]
) -> None:
    """Train the vision tower, and then the language model for `steps`."""
    with progress_bar("base", tower.STEPS + steps) as report:
        done = count(1)
        tower.pretrain_tower(
            model, corpus, corpus.rng, lambda loss: report(next(done), f"vision loss {loss:.2f}")
        )
        for loss in _teach_language(model, corpus, steps, scenes_per_step):
            report(next(done), f"language loss {loss:.2f}")


def _aim(model: Model) -> float:
    """Return how well the crops that a model samples overlap the evidence, in percent."""
    scores = evaluate(TransformersPolicy(model), "drawn:image,size=tiny,split=aim,rows=200")
    return scores["iou"] or 0.0


def _teach_language(
    model: Model, corpus: Corpus, steps: int, scenes_per_step: Mapping[str, tuple[int, int]]
) -> Iterator[float]:
    """Yield each step's loss."""
    matrices = [weight for weight in model.adapter.decoder.layers.parameters() if weight.ndim == 2]
    weights = list(model.trained_parameters().values())
    others = [weight for weight in weights if all(weight is not matrix for matrix in matrices)]
    muon = Muon(matrices)
    adam = torch.optim.AdamW(others, betas=(0.9, 0.98), weight_decay=0.01, fused=True)
    for step in range(steps):
        lessons = []
        for modality, (captioned, asked) in scenes_per_step.items():
            scenes = [corpus.new_scene(modality) for _ in range(captioned)]
            lessons += [(corpus.caption(samples), 1.0) for samples in scenes]
            for sample in chain.from_iterable(scenes[:asked]):
                lessons += corpus.exchange(sample)
        loss = lesson_loss(model, lessons)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        scale = min(1.0, (step + 1) / 30, 0.03 + (steps - step) / (0.35 * steps))
        adam.param_groups[0]["lr"] = scale * _ADAM_LR
        adam.step()
        muon.step(scale * _MUON_LR)
        model.network.zero_grad()
        yield loss.item()


def lesson_loss(model: Model, lessons: Sequence[tuple[Turn, float]]) -> torch.Tensor:
    """A lesson's weight is on its first token, which chooses between it and its siblings."""
    by_token = []
    for turn, weight in lessons:
        by_token += [weight] + [1.0] * (len(turn.ids) - 1)
    weights = torch.tensor(by_token)
    return -(weights @ Scorer()(model, [turn for turn, _ in lessons])) / weights.sum()
