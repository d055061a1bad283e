import json

import pytest
from filelock import FileLock
from PIL import Image

from reframe_agents import evaluate, load_policy
from reframe_algos.demo import base, neglect, stages, tower
from reframe_cli.main import main


def test_every_stage_runs_when_cut_short(tmp_path, monkeypatch, capsys):
    for module, name, value in [
        (tower, "STEPS", 20),
        (tower, "_SCENES", 20),
        (base, "STEPS", 3),
        (base, "MORE_STEPS", 1),
        (neglect, "_STEPS", 2),
        (stages, "HELD_OUT", 6),
    ]:
        monkeypatch.setattr(module, name, value)
    load = stages.load_recipe
    monkeypatch.setattr(
        stages, "load_recipe", lambda name, **keys: load(name, steps=2, questions=2, **keys)
    )
    words = ["demo", "--neglect", "--out", str(tmp_path)]
    assert main(words) == 0
    out, err = capsys.readouterr()
    assert "base (planted neglect)" in out
    assert err.count("base, until it aims 1/1") == base.MORE_ROUNDS
    assert main([*words, "--baselines", "--json"]) == 0
    results = json.loads(capsys.readouterr().out)
    assert results == json.loads((tmp_path / "results.json").read_text())
    assert list(results["models"]) == [
        "base",
        "image_rl",
        "video_rl",
        "og_mopd",
        "grpo",
        "mix_rl",
        "mopd",
    ]
    scores = results["models"]["mopd"]
    assert scores.keys() == {
        "image_accuracy",
        "video_accuracy",
        "tool_gain",
        "dependence",
        "n",
        "intervals",
    }
    assert scores["intervals"].keys() == scores.keys() - {"n", "intervals"}
    assert all(low <= scores[key] <= high for key, (low, high) in scores["intervals"].items())
    policy = load_policy(str(tmp_path / "mopd" / "model"), device="cpu")
    again = evaluate(policy, "drawn:video,size=tiny,split=test,rows=6")
    assert (scores["n"], scores["video_accuracy"]) == (6, again["accuracy"])
    assert Image.open(tmp_path / "student.png").size == (1952, 752)
    assert (tmp_path / "report.html").is_file()
    assert main([*words, "--seed", "1"]) == 2

    for steps in (1, 2):
        neglect.plant_neglect(
            tmp_path / "before_neglect" / "model", tmp_path / str(steps), 0, steps=steps
        )
    shorter, same, planted = (
        (tmp_path / name / "model.safetensors").read_bytes() for name in ("1", "2", "base/model")
    )
    assert shorter != same == planted


def test_two_demos_do_not_share_a_folder(tmp_path, capsys):
    with FileLock(tmp_path / ".demo.lock"):
        assert main(["demo", "--out", str(tmp_path)]) == 2
    assert "Another demo is running" in capsys.readouterr().err
    assert not (tmp_path / "results.json").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    "seed", ["11", "21"], ids=["a base that aims at once", "one that needs more lessons"]
)
def test_the_student_learns_to_look_closer(tmp_path, seed):
    assert main(["demo", "--seed", seed, "--out", str(tmp_path)]) == 0
    models = json.loads((tmp_path / "results.json").read_text())["models"]
    student = models["og_mopd"]
    assert student["n"] == 600
    assert student["image_accuracy"] >= max(90, models["base"]["image_accuracy"] + 15)
    assert student["video_accuracy"] >= max(85, models["base"]["video_accuracy"] + 15)
    assert student["tool_gain"] >= 15
