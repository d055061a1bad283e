"""SmolVLM-256M on real photographs and videos, through the shipped recipes.

This takes most of an hour on a CPU.
"""

import json
import random

import pytest
import transformers
from peft import PeftModel

from reframe_agents import Rollouts, load_policy
from reframe_agents.engines.registry import evaluation_settings
from reframe_algos import load_recipe
from reframe_algos.training.trainer import Trainer
from reframe_algos.training.update import Update
from reframe_cli.main import main
from reframe_env import EpisodeSpec, load_dataset
from tests.helpers import take_gradient

pytestmark = pytest.mark.slow


def valid_call_share(model, data, settings):
    """Of 64 episodes sampled on the beneficial rows in turn."""
    rows = [
        row for row in load_dataset(data, settings) if row.evidence.applicability == "beneficial"
    ]
    specs = sorted(
        (EpisodeSpec(rows[n % len(rows)]) for n in range(64)), key=lambda spec: spec.sample.id
    )
    played = Rollouts(
        load_policy(model, settings=settings, temperature=1), settings, batch_size=16
    ).play(specs)
    return sum(trajectory.outcome.valid_calls > 0 for trajectory in played) / 64


def gradient_norm(recipe, **keys):
    trainer = Trainer(load_recipe(recipe, **keys))
    algorithm = trainer.algorithm
    batch = trainer.batches.load(0)
    specs = algorithm.episodes(batch.samples, progress=0, rng=random.Random(0))
    played = list(trainer.rollouts.play(specs, intervene=algorithm.intervene))
    Update(algorithm.targets(played, trainer.score), trainer.scorer, 2048).backward(
        trainer.model, algorithm
    )
    assert trainer.scorer.tree
    return take_gradient(trainer.model).norm()


def test_the_whole_method_on_real_input(real, smolvlm, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    paper_rows = str(real / "mix.parquet")
    our_rows = str(real / "questions.jsonl")
    assert main(["train", "smolvlm/sft", f"data={paper_rows}"]) == 0
    settings = evaluation_settings("runs/smolvlm/sft/model")
    assert valid_call_share(smolvlm, paper_rows, settings) == 0
    assert valid_call_share("runs/smolvlm/sft/model", paper_rows, settings) >= 0.8

    assert gradient_norm("smolvlm/gd-grpo", data=our_rows, algorithm={"kl_weight": 0}) > 0
    assert main(["train", "smolvlm/gd-grpo", f"data={our_rows}"]) == 0
    assert gradient_norm("smolvlm/og-mopd", data=paper_rows, algorithm={"nll_weight": 0}) > 0
    assert main(["train", "smolvlm/og-mopd", f"data={paper_rows}"]) == 0

    student = "runs/smolvlm/og-mopd/model"
    network = PeftModel.from_pretrained(
        transformers.AutoModelForImageTextToText.from_pretrained(smolvlm), student
    )
    assert all(weight.any() for name, weight in network.named_parameters() if "lora_B" in name)
    capsys.readouterr()
    assert main(["eval", "--model", student, "--data", our_rows, "--dependence", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["conditions"]["n"] == 12
    assert (
        main(
            [
                "ask",
                "--model",
                student,
                str(real / "photos" / "flag.JPG"),
                "What is on the flag?",
                "--json",
            ]
        )
        == 0
    )
    assert json.loads(capsys.readouterr().out)["turns"]
