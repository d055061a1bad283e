"""Checkpoints and adapters as other tools save them, and comparisons between networks."""

import json
import shutil
from pathlib import Path

import peft
import torch
import transformers as hf
from safetensors.torch import load_file, save_file

from reframe_agents.models.loading import Lora, load_model
from tests.helpers import SMALL

IDS = torch.arange(20, 40)[None]


def load(name, settings=SMALL, **options):
    return load_model(str(name), settings, device="cpu", **options)


def plain(folder, **options):
    return hf.AutoModelForImageTextToText.from_pretrained(folder, **options)


@torch.no_grad()
def logits(network, ids=IDS):
    return network.eval()(input_ids=ids).logits


def disturb(network, std=0.1):
    """Move every trained weight, as training would."""
    torch.manual_seed(1)
    with torch.no_grad():
        for weight in network.parameters():
            if weight.requires_grad:
                weight.add_(std * torch.randn_like(weight))


def foreign_adapter(network, config, folder):
    """Save an adapter with PEFT alone, and return the network under it."""
    wrapped = peft.get_peft_model(network, config)
    disturb(wrapped)
    wrapped.save_pretrained(folder)
    return wrapped


def our_adapter(base, folder, settings=SMALL, std=0.1):
    model = load(base, settings, train=True, lora=Lora(rank=2))
    disturb(model.network, std)
    model.save(Path(folder))
    return model


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def rewrite_weights(path, change):
    weights = {key: weight.clone() for key, weight in load_file(path).items()}
    save_file(change(weights), path, metadata={"format": "pt"})


def publish(cache, name, folder, commit):
    """Put a folder in the hub's cache as a model's newest revision, as a download would."""
    repository = cache / f"models--{name.replace('/', '--')}"
    shutil.copytree(folder, repository / "snapshots" / (commit * 40))
    (repository / "refs").mkdir(exist_ok=True)
    (repository / "refs" / "main").write_text(commit * 40)
