"""A report is made to be shared, so it holds no home folder."""

import json

from PIL import Image

from reframe_cli.report import write_report
from reframe_env import load_dataset
from reframe_env.files.privacy import without_home
from tests.cli.report.runs import SETTINGS, log, play, write_lines


def test_neither_the_recipe_nor_a_missing_picture_names_the_home_folder(tmp_path, monkeypatch):
    home = tmp_path / "private-home"
    home.mkdir()
    monkeypatch.setenv("HOME", str(home))
    Image.new("RGB", (64, 64)).save(home / "gone.png")
    rows = [{"image": str(home / "gone.png"), "question": "?", "answer": "A"}]
    log(home / "run", 1, [play(load_dataset(rows, SETTINGS)[0], "\\boxed{A}")])
    write_lines(home / "run" / "metrics.jsonl", [{"version": 1, "step": 1, "loss": 0.5}])
    recipe = {"version": 1, "model": str(home / "base"), "data": "/Users/private-name/rows.jsonl"}
    (home / "run" / "recipe.yaml").write_text(json.dumps(recipe))
    (home / "gone.png").unlink()

    page = write_report([home / "run"]).read_text()
    assert "private-" not in page
    assert all(path in page for path in ("~/base", "~/rows.jsonl", "~/gone.png"))


def test_only_a_whole_home_folder_is_replaced(monkeypatch):
    monkeypatch.setenv("HOME", "/data/ada")
    texts = ["at /data/ada/x, /data/ada.", "/data/adam/x", "/mnt/data/ada", "C:\\Users\\Ada\\x"]
    assert without_home(texts) == ["at ~/x, ~.", "/data/adam/x", "/mnt/data/ada", "~\\x"]
    monkeypatch.setenv("HOME", "/")
    assert without_home("a / b") == "a / b"
