"""What earlier releases stored opens, resumes and replays to the same numbers."""

import json
import shutil
from pathlib import Path

import av
import pytest

from reframe_agents import load_policy
from reframe_agents.records.replay import replay
from reframe_cli.main import main
from reframe_env import Settings, load_dataset
from reframe_env.media.frame_cache import FrameCache

pytestmark = pytest.mark.usefixtures("released")

EVAL = ["eval", "--model", "base", "--data", "rows.jsonl", "--tool-gain", "--device", "cpu"]
SCORES = ("n", "accuracy", "image_accuracy", "video_accuracy", "direct_accuracy", "visual_tokens")


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def scores_in(folder):
    results = json.loads(Path(folder, "results.json").read_text())
    return {name: results[name] for name in SCORES}


@pytest.mark.parametrize(
    "path",
    [
        "trajectories.jsonl",
        "run/trajectories/step-0000001.jsonl",
        "run-1/trajectories/step-0000001.jsonl",
        "evaluation/trajectories/eval.jsonl",
    ],
)
def test_trajectories_replay_to_their_rewards(path):
    replayed = [result["reward"] for result in replay(Path(path), {})]
    assert replayed == [pytest.approx(record["reward"]) for record in read_lines(path)]


@pytest.mark.parametrize("folder", ["base", "adapter", "run/checkpoints/step-0000002/model"])
def test_a_model_keeps_its_budgets_and_its_dialect(folder):
    settings = load_policy(folder, device="cpu").settings
    stored = json.loads(Path(folder, "reframe.json").read_text())["env"]
    assert {key: getattr(settings, key) for key in stored} == stored
    assert (settings.dialect, settings.true_times) == ("qwen", False)
    assert not settings.padded_results


def test_a_finished_evaluation_is_scored_again_without_its_model():
    before = scores_in("evaluation")
    shutil.rmtree("base")
    assert main(["eval", "--rescore", "evaluation"]) == 0
    assert scores_in("evaluation") == pytest.approx(before)


@pytest.mark.parametrize("folder", ["evaluation", "evaluation-half"])
def test_an_evaluation_goes_on_to_the_same_scores_and_keeps_its_replies(folder):
    before = scores_in("evaluation")
    played = Path(folder, "trajectories", "eval.jsonl").read_text()
    assert main([*EVAL, "--out", folder]) == 0
    assert scores_in(folder) == pytest.approx(before)
    assert Path(folder, "trajectories", "eval.jsonl").read_text().startswith(played)
    assert len(read_lines(Path(folder, "trajectories", "eval.jsonl"))) == 6


def asked_again(capsys, *, code=0):
    """Go on with the half-finished evaluation, and return what it printed to stderr."""
    assert main([*EVAL, "--out", "evaluation-half"]) == code
    return capsys.readouterr().err


def test_an_evaluation_asks_again_about_a_picture_that_has_changed(capsys):
    shutil.copyfile("4.png", "1.png")
    assert "3 of 4 predictions still hold" in asked_again(capsys)


@pytest.mark.parametrize("name", ["rows.jsonl", "base/model.safetensors", "base/config.json"])
def test_an_evaluation_refuses_other_rows_or_another_model(name, capsys):
    before = Path("evaluation-half/predictions.jsonl").read_bytes()
    with Path(name).open("ab") as file:
        file.write(b"\n")
    assert "Give another --out" in asked_again(capsys, code=2)
    assert Path("evaluation-half/predictions.jsonl").read_bytes() == before


def test_a_copied_evaluation_goes_on_and_then_knows_its_files_by_content(capsys):
    for path in [*Path().glob("*.*"), *Path("base").iterdir()]:
        path.touch()
    assert "already holds 4 of the 6" in asked_again(capsys)
    shutil.copyfile("4.png", "1.png")
    assert "5 of 6 predictions still hold" in asked_again(capsys)
    with Path("base/config.json").open("a") as file:
        file.write("\n")
    assert "the model's content is" in asked_again(capsys, code=2)


def test_an_evaluation_refuses_a_hub_id_that_has_come_to_name_another_commit(capsys, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(Path("hub").absolute()))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    manifest = Path("evaluation/evaluation.json")
    stored = json.loads(manifest.read_text())
    stored["conditions"]["the model"] = "some/model"
    manifest.write_text(json.dumps(stored))
    repo = Path("hub/models--some--model")
    shutil.copytree("base", repo / "snapshots" / ("a" * 40))
    shutil.copytree("base", repo / "snapshots" / ("b" * 40), copy_function=shutil.copy)
    (repo / "refs").mkdir()
    command = [*EVAL, "--model", "some/model", "--out", "evaluation"]
    for commit, code in (("b", 2), ("a", 0)):
        (repo / "refs/main").write_text(commit * 40)
        assert main(command) == code
    assert f"now names the commit {'b' * 40}" in capsys.readouterr().err


def test_results_are_compared_and_every_run_is_reported(capsys):
    Path("demo").mkdir()
    shutil.copy("demo-results.json", "demo/results.json")
    shutil.copytree("evaluation", "again")
    assert main(["compare", "evaluation", "again"]) == 0
    assert "33.3" in capsys.readouterr().out
    assert main(["report", "run", "run-1", "evaluation", "evaluation-half", "demo"]) == 0
    page = Path("run/report.html").read_text()
    assert "image-0" in page
    assert "is damaged" not in page


def test_a_curated_set_opens_and_its_replies_are_not_asked_for_again(capsys):
    samples = load_dataset("curated/mix.parquet")
    assert [(sample.id, sample.modality) for sample in samples] == [
        ("video", "video"),
        ("image-3", "image"),
    ]
    dropped = [(row["qid"], row["reason"]) for row in read_lines("curated/dropped.jsonl")]

    command = "curate --model base --data rows.jsonl --out curated --device cpu rollouts=4"
    assert main([*command.split(), "too_easy_at=1"]) == 0
    assert "asked the model for 0 replies" in capsys.readouterr().out
    assert [(row["qid"], row["reason"]) for row in read_lines("curated/dropped.jsonl")] == dropped


def test_a_cached_frame_has_the_videos_pixels():
    cache = FrameCache(Settings(cache_dir="cache/reframe"))
    (entry,) = Path("cache/reframe/frames").glob("*.index")
    index = cache.get_index(entry.stem, Path("clip.mp4"))
    with av.open("clip.mp4") as file:
        decoded = [frame.to_ndarray().tolist() for frame in file.decode(video=0)]
    assert [cache.get(index, n).to_ndarray().tolist() for n in range(8)] == decoded
