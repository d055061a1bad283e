"""`reframe export`: one folder that needs neither Reframe, PEFT nor this machine."""

import json
import shutil

import pytest
import torch
import transformers as hf
from PIL import Image

from reframe_agents.models.notes import read_notes
from reframe_cli.main import main
from tests.agents.models.saved import load, logits, our_adapter, plain
from tests.families import write_family
from tests.helpers import SMALL


@pytest.fixture
def export(capsys):
    def run(model, out, *words):
        capsys.readouterr()
        status = main(["export", str(model), "--out", str(out), "--json", *words])
        printed = capsys.readouterr()
        return json.loads(printed.out) if status == 0 else printed.err

    return run


@pytest.fixture
def half(base):
    plain(base, dtype=torch.bfloat16).save_pretrained(base.parent / "half")
    hf.AutoProcessor.from_pretrained(base).save_pretrained(base.parent / "half")
    return base.parent / "half"


def test_a_small_update_on_a_bfloat16_base_is_kept_and_the_folder_stands_alone(
    half, tmp_path, export
):
    before = logits(load(half).network)
    adapter = half.parent / "adapter"
    model = our_adapter(half, adapter, SMALL.replace(box_expansion=2.0), std=1e-4)
    update = logits(model.network) - before
    written = export(adapter, tmp_path / "out")
    assert (written["merged"], written["dtype"]) == (True, "float32")

    shutil.rmtree(half.parent)
    out = (tmp_path / "out").rename(tmp_path / "elsewhere")
    kept = logits(plain(out)) - before
    assert (kept - update).norm() < 0.02 * update.norm()
    notes = read_notes(str(out))
    assert (notes["box_expansion"], notes["crop_tokens"]) == (2.0, SMALL.crop_tokens)
    assert notes["prompts"] == str(out / "prompts.yaml")
    files = list(out.iterdir())
    assert not [path for path in files if "adapter" in path.name]
    assert not [path for path in files if bytes(tmp_path) in path.read_bytes()]
    assert b"reframe_sdpa" not in (out / "config.json").read_bytes()
    assert len({path.stat().st_mode for path in files}) == 1


def test_a_bfloat16_model_stays_bfloat16_and_takes_settings(half, tmp_path, export):
    (tmp_path / "out").mkdir()
    assert export(half, tmp_path / "out", "env.max_calls=3")["dtype"] == "bfloat16"
    assert torch.equal(logits(plain(tmp_path / "out")), logits(plain(half)))
    assert read_notes(str(tmp_path / "out"))["max_calls"] == 3


@pytest.mark.parametrize("kind", ["idefics3", "smolvlm"])
def test_smolvlms_exported_processor_does_not_tile(tmp_path, export, kind):
    def tiles(folder):
        processor = hf.AutoProcessor.from_pretrained(folder)
        inputs = processor(text=["<image>"], images=[[Image.new("RGB", (64, 64))]])
        return len(inputs["pixel_values"][0])

    base = write_family(tmp_path / "base", kind)
    our_adapter(base, tmp_path / "adapter")
    export(tmp_path / "adapter", tmp_path / "out")
    assert (tiles(base), tiles(tmp_path / "out")) == (5, 1)


def test_nothing_is_replaced_and_a_failure_leaves_nothing(base, tmp_path, export):
    before = {path: path.read_bytes() for path in base.iterdir()}
    assert "already exists" in export(base, base)
    assert "already exists" in export(base, base / "config.json")
    assert {path: path.read_bytes() for path in base.iterdir()} == before
    (base / "model.safetensors").write_bytes(b"cut")
    assert "cannot be loaded" in export(base, tmp_path / "new" / "out")
    assert not (tmp_path / "new").exists()
