"""A run goes on, or counts as finished, only for the same inputs, wherever they now lie."""

import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

from reframe_algos import train
from reframe_cli.main import main
from reframe_env import InputError
from tests.algos.small_runs import metrics_of, same_weights, unfinish
from tests.checkpoints import edit_weights
from tests.helpers import noise

ROWS = [{"question": f"q{n}", "answer": "x", "image": f"{n}.png"} for n in range(4)]


def write_rows(rows):
    Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


@pytest.fixture
def project(recipe, tmp_path, monkeypatch):
    """The current folder holds all of a run's inputs, and this is its recipe."""
    for name in ("base", "teacher"):
        shutil.copytree(recipe["model"], tmp_path / "project" / name)
    monkeypatch.chdir(tmp_path / "project")
    for number in range(4):
        noise(Path(f"{number}.png"), 64, 64 + number)
    write_rows(ROWS)
    Path("wording.yaml").write_text("task: Look closely.\n")
    teachers = {"image": "teacher", "video": "teacher"}
    return recipe | {
        "model": "base",
        "data": "rows.jsonl",
        "out": "run",
        "algorithm": {"name": "og-mopd", "updates_per_batch": 1, "teachers": teachers},
        "env": recipe["env"] | {"prompts": "wording.yaml", "turn_tokens": 2},
        "save_every": 1,
    }


CHANGES = {
    "the rows of": lambda: write_rows([*ROWS[:3], ROWS[3] | {"answer": "y"}]),
    "or their media": lambda: noise(Path("2.png"), 64, 99),
    "the model base": lambda: edit_weights("base", lambda _, weight: weight.mul_(2)),
    "the model teacher": lambda: edit_weights("teacher", lambda _, weight: weight.mul_(2)),
    "the prompt 'task'": lambda: Path("wording.yaml").write_text("task: Guess.\n"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_input_is_refused_whether_the_run_has_finished_or_not(project, change):
    model = train(project)
    log = metrics_of(model)
    CHANGES[change]()
    with pytest.raises(InputError, match=change):
        train(project)
    shutil.rmtree(model)
    with pytest.raises(InputError, match=change):
        train(project)
    assert metrics_of(model) == log


def test_an_edited_picture_is_caught_in_a_dataset_too_large_to_read_whole(project, monkeypatch):
    monkeypatch.setattr("reframe_env.files.fingerprint.MAX_MEDIA_BYTES_READ", 1)
    write_rows([row | {"image": f"{n}.bmp"} for n, row in enumerate(ROWS)])
    for number in range(4):
        Image.new("RGB", (64, 64), "teal").save(f"{number}.bmp")
    project |= {"questions": 4, "steps": 1}
    assert train(project) == train(project)
    Image.new("RGB", (64, 64), "red").save("2.bmp")  # with the same number of bytes
    with pytest.raises(InputError, match="or their media"):
        train(project)


def test_a_project_that_has_moved_goes_on_under_its_new_paths(project, tmp_path, monkeypatch):
    project["lora"] = {"rank": 2}
    unbroken = unfinish(train(project), tmp_path / "unbroken")
    moved = Path(shutil.copytree(tmp_path / "project", tmp_path / "elsewhere" / "moved"))
    monkeypatch.chdir(tmp_path)
    shutil.rmtree("project")
    teachers = dict.fromkeys(["image", "video"], str(moved / "teacher"))
    paths = {"model": moved / "base", "data": moved / "rows.jsonl", "out": moved / "run"}
    paths |= {"env": {"prompts": str(moved / "wording.yaml")}, "algorithm": {"teachers": teachers}}
    assert same_weights(train(project, **paths), unbroken)


def test_a_key_is_not_free_to_change_for_having_a_teachers_name(project):
    train(project)
    Path("teacher").rename("image")
    teachers = dict.fromkeys(["image", "video"], "image")
    with pytest.raises(InputError, match=r"algorithm\.mode=mix, not image"):
        train(project, algorithm={"teachers": teachers, "mode": "image"})


def test_mending_bad_rows_costs_no_step_but_changing_a_row_that_was_learnt_is_refused(
    project, capsys
):
    project |= {"questions": 1, "steps": 4, "trajectories_every": 1}
    unbroken = train(project, out="unbroken")
    played = sorted(Path("unbroken/trajectories").iterdir())
    first, _, third, _ = (int(json.loads(path.read_text())["id"]) - 1 for path in played)

    Path(f"{third}.png").rename("aside.png")
    with pytest.raises(InputError, match="could not be used"):
        train(project)
    Path("aside.png").rename(f"{third}.png")
    write_rows([row | {"answer": "y"} if n == first else row for n, row in enumerate(ROWS)])
    with pytest.raises(InputError, match="the rows of"):
        train(project)
    write_rows(ROWS)
    assert same_weights(train(project), unbroken)
    assert "step-0000002" in capsys.readouterr().err


def test_a_token_reaches_no_recipe_and_no_dry_run(recipe, tmp_path, capsys, monkeypatch):
    for module in ("preflight", "trainer"):  # the token is vLLM's, which has a venv of its own
        monkeypatch.setattr(f"reframe_algos.training.{module}.check_engine", lambda *_: None)
    token = "hf_made_up_for_this_test"
    (tmp_path / "r.yaml").write_text(json.dumps(recipe, default=str))
    command = ["train", str(tmp_path / "r.yaml"), f"engine_options.hf_token={token}"]
    for words in (["--dry-run"], ["--dry-run", "--json"], []):
        assert main([*command, *words]) == 0
        assert token not in "".join(capsys.readouterr())
    files = [path for path in recipe["out"].rglob("*") if path.is_file()]
    assert not [path for path in files if token.encode() in path.read_bytes()]
