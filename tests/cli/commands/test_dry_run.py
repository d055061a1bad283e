import json
import shutil
from pathlib import Path

import pytest
from transformers import Qwen3_5Config

from reframe_algos.recipes.reading import shipped_recipes
from reframe_cli.main import main


@pytest.fixture(scope="module")
def big(checkpoints, tmp_path_factory):
    """Qwen3.5-9B's shape, the family's default in transformers, with no weights."""
    folder = tmp_path_factory.mktemp("big") / "model"
    shutil.copytree(checkpoints["qwen3_5"], folder, ignore=shutil.ignore_patterns("*.safetensors"))
    ids = {
        key: value
        for key, value in json.loads((folder / "config.json").read_text()).items()
        if "token_id" in key
    }
    Qwen3_5Config(vision_config={"out_hidden_size": 4096}, **ids).save_pretrained(folder)
    return folder


@pytest.fixture
def dry_run(big, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # vLLM has a venv of its own.
    monkeypatch.setattr("reframe_algos.training.preflight.check_engine", lambda *_: None)

    def run(name, *words):
        teachers = [
            f"algorithm.teachers.{task}={big}" for task in ("image", "video") if "mopd" in name
        ]
        status = main(
            [
                "train",
                name,
                f"model={big}",
                "data=drawn:image,rows=4",
                *teachers,
                *words,
                "--dry-run",
            ]
        )
        assert not list(Path().iterdir())
        out, err = capsys.readouterr()
        return (json.loads(out) if "--json" in words else out) if status == 0 else err

    return run


def test_it_prints_the_resolved_recipe_and_the_memory(dry_run):
    out = dry_run("1-gpu/image-rl", "steps=7")
    assert "rank: 16" in out and "Rows: 4. Steps: 7." in out and "peak" in out
    assert "more than 24 GB" in dry_run("1-gpu/image-rl", "--gpu-gb", "24")


def test_what_is_held_is_twelve_bytes_a_parameter_shared_by_the_workers(dry_run):
    eight, many = (
        dry_run("paper/image-rl", f"workers={n}", "--json")["memory"]["held"] for n in (8, 32)
    )
    assert eight["optimiser"] == pytest.approx(8 * 8.95e9 / 8, rel=0.01)
    # The frozen tower is whole on every worker, so it cancels here.
    saved = sum(eight[part] - many[part] for part in ("weights", "optimiser"))
    assert saved == pytest.approx(12 * 8.95e9 * (1 / 8 - 1 / 32), rel=0.01)
    assert "reference and teachers" not in dry_run("1-gpu/image-rl", "--json")["memory"]["held"]


def test_a_whole_divergence_on_several_workers_holds_both_teachers_heads(dry_run):
    def heads(*words):
        update = dry_run("paper/og-mopd", "workers=8", *words, "--json")["memory"]["update"]
        return update.get("teachers' heads")

    assert heads() is None
    assert heads("algorithm.divergence=jsd") == 2 * 2 * 4096 * 248_320


@pytest.mark.parametrize("name", [name for name in shipped_recipes() if "gpu" in name])
def test_the_recipes_for_80_gb_cards_are_estimated_to_fit(dry_run, name):
    assert dry_run(name, "--gpu-gb", "80", "--json")["peak_gb"] < 80


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "Raise workers from 1, or add lora.rank=16"),
        (["workers=32", "--gpu-gb", "48"], "loads the whole model before"),
        (
            ["workers=32", "engine=vllm", "engine_options.gpu_memory_utilization=0.1"],
            "vLLM is given 8 GB",
        ),
        (["workers=8", "env.context_tokens=100"], "context_tokens is 100"),
        (["workers=8", "env.pixels_per_token=28"], "Set env.pixels_per_token=32"),
        (["workers=8", "device=cuda:1"], "Set device=cuda"),
        (["workers=8", "eval.data=absent.csv"], "absent.csv"),
        (
            ["workers=8", "algorithm=mopd", "algorithm.teachers={image: ./a, video: ./a}"],
            "neither a folder",
        ),
    ],
)
def test_what_cannot_work_is_refused(dry_run, words, message):
    assert message in dry_run("paper/image-rl", *words)
