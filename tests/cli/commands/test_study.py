import json
import math
import re
import shutil
from itertools import product
from pathlib import Path

import pytest
import yaml
from filelock import FileLock
from PIL import Image

from reframe_algos.demo import base, neglect, tower
from reframe_algos.study import runner, summary
from reframe_algos.study.parts import PARTS
from reframe_algos.study.protocol import Protocol, read_protocol
from reframe_algos.study.results import Results, RunScores
from reframe_cli.commands import study
from reframe_cli.main import main

DOCS = Path(__file__).parents[3] / "docs"
BASES = PARTS.variants
CONDITIONS = PARTS.conditions
TOY = [
    "seeds=3",
    "tasks=crowded",
    "steps.crowded=2",
    "held_out=4",
    "curve_questions=2",
    "curve_points=2",
]


def made_up(accuracy, seeds=(1, 2, 3)):
    """Results in which a run's accuracy is a function of its seed and condition."""
    runs = [
        RunScores(
            task="image",
            seed=seed,
            base=base,
            condition=name,
            scores={"accuracy": accuracy(seed, name)},
        )
        for seed, base, name in product(seeds, BASES, ("base", *CONDITIONS))
    ]
    return Results(protocol=Protocol(), runs=runs)


def cells(results, measure="accuracy"):
    return {
        row[0]: row[1]
        for table in summary.tables(PARTS, summary.columns(results), measure)
        for row in table.rows
    }


def test_a_toy_study_is_stopped_and_resumed(tmp_path, monkeypatch, capsys):
    for module, name, value in [
        (tower, "STEPS", 20),
        (tower, "_SCENES", 20),
        (base, "STEPS", 3),
        (neglect, "_STEPS", 2),
    ]:
        monkeypatch.setattr(module, name, value)
    trained = []
    train = runner.train

    def stop_at_the_third(recipe):
        trained.append(recipe.out)
        if len(trained) == 3:
            raise KeyboardInterrupt
        return train(recipe, questions=1)

    monkeypatch.setattr(runner, "train", stop_at_the_third)
    words = ["study", *TOY, "--out", str(tmp_path)]
    assert main(words) == 130
    assert main(["study", "--summary", "--out", str(tmp_path)]) == 2
    assert "No seed has finished" in capsys.readouterr().err
    assert main([*words, "--json"]) == 0
    results = json.loads(capsys.readouterr().out)
    assert results == json.loads((tmp_path / "results.json").read_text())
    assert len(trained) - 1 == len(set(trained)) == 2 * len(CONDITIONS) == len(results["runs"]) - 2
    assert {tuple(run["curve"]) for run in results["runs"]} == {(), ("0", "1", "2")}
    assert Image.open(tmp_path / "curves.png").format == "PNG"

    def recipe(name):
        return yaml.safe_load(
            (tmp_path / "seed-3" / "neglect" / "crowded" / name / "recipe.yaml").read_text()
        )

    assert len(
        {json.dumps([recipe(name)["algorithm"], recipe(name)["env"]]) for name in CONDITIONS}
    ) == len(CONDITIONS)
    student = recipe("cut_from_grpo")
    assert student["model"] == str(tmp_path / "seed-3" / "neglect" / "model")
    assert student["algorithm"]["teachers"]["image"] == str(
        tmp_path / "seed-3/neglect/crowded/grpo/model"
    )
    assert (student["seed"], student["data"]) == (3, "drawn:crowded,size=tiny,seed=3")
    assert student["eval"]["data"] == "drawn:crowded,size=tiny,seed=3,split=test,rows=4"
    assert (student["eval"]["every"], student["eval"]["limit"]) == (1, 2)

    assert main(words) == 0
    assert "Dropout only" in capsys.readouterr().out
    assert len(trained) == 2 * len(CONDITIONS) + 1
    assert main([*words, "held_out=5"]) == 2
    assert "holds a study with held_out=4, not 5" in capsys.readouterr().err


def test_two_stages_share_one_budget_and_only_training_rows_lose_their_boxes(tmp_path, monkeypatch):
    monkeypatch.setattr(runner.SeedRunner, "_model", lambda self, name: tmp_path / name)
    monkeypatch.setattr(runner, "load_recipe", lambda name, **keys: keys)
    seed = runner.SeedRunner(read_protocol(["study=boxes"]), tmp_path, "crowded", 31, "tenth")
    recipes = {name: seed.recipe(name) for name in ("gd_grpo", "sft", "warm_up", "both")}
    assert [recipe["steps"] for recipe in recipes.values()] == [60, 120, 40, 40]
    assert recipes["both"]["model"] == tmp_path / "warm_up"
    assert recipes["both"]["data"] == "drawn:crowded,size=tiny,seed=31,rows=1000,evidence=10"
    assert "evidence" not in recipes["both"]["eval"]["data"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["seeds=1,1"], "has a repeat"),
        (["seeds=[]"], "is empty"),
        (["seed=1"], "Did you mean 'seeds'"),
        (["tasks=video"], "'crowded' or 'image'"),
        (["steps.image=0"], "greater than 0"),
        (["--summary"], "Cannot read"),
        (["--summary", "seeds=1"], "would have no effect"),
    ],
)
def test_a_mistake_writes_nothing(tmp_path, capsys, words, message):
    assert main(["study", *words, "--out", str(tmp_path / "out")]) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"version": 1, "models": {}}', "does not hold a study's results"),
        ('{"version": 1, "protocol": {}, "ru', "does not hold a study's results"),
        ('{"version": 2, "protocol": {}}', "format version 2"),
        ('{"version": 1, "protocol": {}, "runs": [{"task": "image"}]}', "'runs.0.seed' is missing"),
    ],
)
def test_other_results_are_not_overwritten(tmp_path, capsys, text, message):
    (tmp_path / "results.json").write_text(text)
    assert main(["study", "--out", str(tmp_path)]) == 2
    assert message in capsys.readouterr().err
    assert (tmp_path / "results.json").read_text() == text


def test_two_studies_do_not_share_a_folder(tmp_path, capsys):
    with FileLock(tmp_path / ".study.lock"):
        assert main(["study", "--out", str(tmp_path)]) == 2
    assert "Another study is running" in capsys.readouterr().err


def test_the_stored_protocol_names_the_earlier_seeds_and_tasks_too(tmp_path, monkeypatch):
    def stop(cell, name):
        raise KeyboardInterrupt

    made_up(lambda seed, name: 50, seeds=[1]).write(tmp_path / "results.json")
    monkeypatch.setattr(runner.SeedRunner, "run", stop)
    assert main(["study", "seeds=2", "tasks=crowded", "--out", str(tmp_path)]) == 130
    assert Results.read(tmp_path / "results.json").protocol == Protocol(
        seeds=(1, 2), tasks=("image", "crowded")
    )


def test_the_tables_need_no_matplotlib(tmp_path, monkeypatch, capsys):
    made_up(lambda seed, name: 50).write(tmp_path / "results.json")
    monkeypatch.setattr(study, "find_spec", lambda name: None)
    assert main(["study", "--summary", "--out", str(tmp_path)]) == 0
    assert '".[study]"' in capsys.readouterr().err
    assert {path.name for path in tmp_path.iterdir()} == {"results.json", "tables.md"}


@pytest.mark.parametrize(("count", "quantile"), [(2, 12.706), (3, 4.303), (5, 2.776), (31, 2.042)])
def test_the_margin_follows_students_table(count, quantile):
    deviation = math.sqrt(count * (count + 1) / 12)  # of 0, 1, ..., count - 1
    expected = (count - 1) / 2, quantile * deviation / math.sqrt(count)
    assert summary.mean_and_margin(range(count)) == pytest.approx(expected, rel=3e-4)


def test_differences_are_paired_by_seed_in_whatever_order_they_ran():
    results = made_up(
        lambda seed, name: 20 * seed + {"both": 5 + seed, "reward": seed - 2}.get(name, 0)
    )
    results.runs.sort(key=lambda run: -run.seed if run.condition == "both" else run.seed)
    found = cells(results)
    assert found["Outcome GRPO"] == "40.0 ± 49.7"
    assert found["GD-GRPO - GRPO"] == "+7.0 ± 2.5†"
    assert found["Reward only - GRPO"] == "+0.0 ± 2.5"


def test_an_unfinished_seed_is_left_out_and_a_missing_score_is_not_averaged_over():
    results = made_up(lambda seed, name: None if name == "sft" else 10 * seed, seeds=(1, 2))
    results.runs.pop()
    found = cells(results)
    assert (found["Base"], found["SFT (control)"]) == ("10.0", "-")


def test_the_mean_of_a_curve_leaves_out_its_start():
    results = made_up(lambda seed, name: 0, seeds=[1])
    results.runs = [run.model_copy(update={"curve": {0: 0, 5: 40, 10: 80}}) for run in results.runs]
    assert cells(results, "curve")["Outcome GRPO"] == "60.0"


@pytest.mark.parametrize(("name", "folder"), [("parts", "study"), ("boxes", "study/boxes")])
def test_the_published_tables_follow_from_the_published_results(tmp_path, name, folder):
    shutil.copy(DOCS / folder / "results.json", tmp_path)
    assert Results.read(tmp_path / "results.json").protocol == read_protocol([f"study={name}"])
    assert main(["study", "--summary", "--out", str(tmp_path)]) == 0
    assert (tmp_path / "tables.md").read_bytes() == (DOCS / folder / "tables.md").read_bytes()


def test_the_manual_quotes_the_published_tables():
    page = (DOCS / "results.md").read_text(encoding="utf-8")
    tables = (DOCS / "study/boxes/tables.md").read_text(encoding="utf-8")
    quoted = re.findall(r"^\| (?:Condition|Difference) \|.*\n(?:\|.*\n)+", page, re.MULTILINE)
    assert len(quoted) == 2
    assert [table for table in quoted if table not in tables] == []
