"""What a report takes from run folders, whole or not."""

import json
import subprocess
import sys

import pytest

from reframe_cli.main import main
from reframe_cli.report import report_on, runs, write_report
from reframe_env import InputError
from reframe_env.media.renderer import PillowRenderer
from tests.cli.report.runs import (
    IMAGES,
    VIDEOS,
    data_of,
    fetch,
    log,
    play,
    read_lines,
    write_lines,
)
from tests.env.benchmarks.downloads import write

# As version 0.1.0 wrote it: no values and no pieces.
RELEASED = r"""
{"version": 1, "id": "tiny/image/train-0-1", "sample": {"id": "tiny/image/train-0-1",
"question": "?", "answers": ["\\boxed{C}"], "evidence": {"tool": "crop", "applicability":
"beneficial", "boxes": [[0, 0, 250, 250]]}, "sources": [["drawn", "tiny/image/train-0-1",
[128, 128], null, null, null]]}, "settings": {"pixels_per_token": 8, "image_tokens": 16,
"cache_mb": 128.0}, "mode": "mix", "drop": false, "progress": 0.0, "turns": [{"text":
"\\boxed{D}", "finish": "stop", "injected": {"name": "crop", "arguments": {"target_image":
1, "bbox_2d": [0, 0, 250, 250]}}, "ids": [322, 35, 92, 198, 263], "marks": "SSSGI",
"logprobs": [-0.35, -1.3, 0.0, 0.0]}, {"text": "\\boxed{C}", "finish": "stop"}],
"stop_reason": "final_turn", "prediction": "C", "reward": {"answer": 1.0, "call": 0.3,
"observation": 0.4, "penalty": 0.0, "total": 1.7}}"""


@pytest.fixture
def folder(tmp_path):
    log(
        tmp_path / "run",
        1,
        [play(sample, fetch(sample), sample.answers[0]) for sample in (IMAGES[0], VIDEOS[0])],
    )
    write_lines(tmp_path / "run" / "metrics.jsonl", [{"version": 1, "step": 1, "loss": 0.5}])
    return tmp_path / "run"


def test_the_command_writes_into_the_first_folder_or_where_it_is_told_and_loads_no_torch(
    folder, tmp_path, capsys
):
    code = "import sys; from reframe_cli.main import main; main(sys.argv[1:])"
    code += "; sys.exit('torch' in sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", code, "report", folder, "--json"], capture_output=True, check=True
    )
    report = folder / "report.html"
    assert json.loads(done.stdout) == {"report": str(report), "bytes": report.stat().st_size}
    assert main(["report", str(folder), "--out", str(out := tmp_path / "new" / "page.html")]) == 0
    assert str(out) in capsys.readouterr().out
    assert out.read_bytes() == report.read_bytes()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["nowhere"], "nowhere does not exist"),
        (["run/metrics.jsonl"], "is a file"),
        (["empty"], "empty holds no run"),
        (["run", "--out", "empty"], "empty is a folder"),
        (["run", "--out", "run/metrics.jsonl"], "exists and is not a report"),
        (["run", "--dialect", "nowhere:Mine"], "cannot be imported"),
        (["run", "--id", "nobody"], "--id nobody: these runs logged no episode"),
        (["run", "--max-mb", "0"], "Give a number from 1 to 400"),
        (["run", "--media-root", "nowhere"], "nowhere is not a folder"),
    ],
)
def test_a_mistake_is_a_message_and_changes_nothing(folder, monkeypatch, capsys, words, message):
    monkeypatch.chdir(folder.parent)
    (folder.parent / "empty").mkdir()
    before = {path: path.read_bytes() for path in folder.parent.rglob("*.*")}
    assert main(["report", *words]) == 2
    assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in folder.parent.rglob("*.*")} == before


@pytest.mark.parametrize(
    "name", ["metrics.jsonl", "results.json", "trajectories/step-0000001.jsonl"]
)
def test_a_later_format_is_refused(folder, name):
    write_lines(folder / name, [{"version": 99, "step": 1}])
    with pytest.raises(InputError, match=f"{name}: it has format version 99"):
        write_report([folder])


def test_a_finished_command_is_only_warned_if_its_report_fails(folder, monkeypatch, capsys):
    earlier = report_on(folder).read_bytes()
    monkeypatch.setattr(PillowRenderer, "render", lambda *_: (_ for _ in ()).throw(MemoryError()))
    assert report_on(folder) is None
    assert "its report was not written: MemoryError" in capsys.readouterr().err
    assert (folder / "report.html").read_bytes() == earlier


def test_folders_from_the_first_release_open_and_get_intervals(tmp_path):
    write_lines(
        tmp_path / "og_mopd" / "trajectories" / "step-0000001.jsonl", [json.loads(RELEASED)]
    )
    write_lines(tmp_path / "video_rl" / "metrics.jsonl", [])
    scores = {
        "image_accuracy": 50.0,
        "video_accuracy": 100.0,
        "tool_gain": 3.0,
        "dependence": None,
        "n": 600,
    }
    write_lines(
        tmp_path / "results.json",
        [{"version": 1, "models": {"video_rl": scores, "og_mopd": scores}}],
    )
    data = data_of(tmp_path)
    assert [run["name"] for run in data["runs"]][1:] == ["video_rl", "og_mopd"]
    assert data["results"][0]["scores"] == {
        "image_accuracy": pytest.approx([50, 46, 54], abs=0.2),  # 1.96 standard errors of 2.04
        "video_accuracy": pytest.approx([100, 99.4, 100], abs=0.02),
        "image_tool_gain": [3],
    }
    turn = data["groups"][0]["episodes"][0]["turns"][0]
    assert turn["repair"]["rejected"] is None and "tokens" not in turn
    assert turn["call"]["pictures"][0]["box"] == [0, 0, 250, 250]


def test_runs_with_one_name_are_told_apart_and_too_many_are_refused(tmp_path, monkeypatch):
    for name in ("a/grpo", "b/grpo", "b/mopd", "b/mopd/inner", ".hidden/grpo"):
        write_lines(tmp_path / name / "metrics.jsonl", [])
    assert [run["name"] for run in data_of(tmp_path, tmp_path / "a")["runs"]] == [
        "a/grpo",
        "b/grpo",
        "mopd",
    ]
    assert data_of(tmp_path / "a/grpo", tmp_path / "b/grpo")["title"] == "a/grpo, b/grpo"
    (tmp_path / "recipe.yaml").write_text("seed: 1")  # a user's own, beside their runs
    assert len(data_of(tmp_path)["runs"]) == 3
    monkeypatch.setattr(runs, "MAX_RUNS", 2)
    with pytest.raises(InputError, match="There are 3 runs"):
        write_report([tmp_path])


def test_a_line_that_is_still_being_written_is_passed_over_and_a_damaged_one_is_named(folder):
    path = folder / "trajectories" / "step-0000001.jsonl"
    good, other = read_lines(path)
    write_lines(path, [good, [], other | {"mode": "sideways"}])
    for name in (path, folder / "metrics.jsonl"):
        name.write_text(name.read_text() + '{"version": 1, "st')
    (folder / "results.json").write_text("{")
    (folder / "recipe.yaml").write_text("a: [")
    data = data_of(folder)
    assert [group["id"] for group in data["groups"]] == [good["id"]]
    assert data["runs"][0]["curves"] == {"loss": [[1, 0.5]]}
    assert [note[:28] for note in data["runs"][0]["notes"]] == [
        "results.json is damaged, so ",
        "recipe.yaml is damaged, so i",
        "Line 2 of step-0000001.jsonl",
        "Line 3 of step-0000001.jsonl",
    ]


def test_secrets_in_a_recipe_stay_out_of_the_page(folder):
    (folder / "recipe.yaml").write_text(
        "model: http://me:hunter2@localhost/v1\nengine_options: {api_key: hunter2}\n"
    )
    assert data_of(folder)["runs"][0]["recipe"] == {"model": "http://localhost/v1"}
    assert "hunter2" not in (folder / "report.html").read_text()


def test_a_stored_dialect_is_imported_only_when_the_user_names_it(folder, tmp_path, monkeypatch):
    (tmp_path / "report_dialect.py").write_text(
        "from reframe_env.dialects.qwen import QwenDialect as Mine"
    )
    monkeypatch.syspath_prepend(tmp_path)
    path = folder / "trajectories" / "step-0000001.jsonl"
    write_lines(
        path, [row | {"settings": {"dialect": "report_dialect:Mine"}} for row in read_lines(path)]
    )
    group = data_of(folder)["groups"][0]
    assert "report_dialect" not in sys.modules
    assert group["unread"] == "report_dialect:Mine" and group["episodes"][0]["turns"][0] == {
        "text": fetch(IMAGES[0])
    }
    assert main(["report", str(folder), "--dialect", "report_dialect:Mine"]) == 0
    assert '"call":{"name":"crop"' in (folder / "report.html").read_text()
    del sys.modules["report_dialect"]


def test_eval_writes_a_report_with_each_benchmarks_own_scores_and_intervals(tmp_path):
    for name in (names := ("vstar", "vsi-bench")):
        write(name, tmp_path / "data")
    words = [
        "--benchmark",
        ",".join(names),
        "--root",
        str(tmp_path / "data"),
        "--out",
        str(out := tmp_path / "out"),
    ]
    assert main(["eval", "--model", "random", *words, "env.video_frames=4"]) == 0
    assert (out / "report.html").is_file()
    data = data_of(out)
    results = json.loads((out / "results.json").read_text())
    for row, stored in zip(
        data["results"], [results, *map(results["benchmarks"].get, names)], strict=True
    ):
        assert row["scores"]["accuracy"] == [stored["accuracy"], *stored["intervals"]["accuracy"]]
    assert {group["log"] for group in data["groups"]} == set(names)
    columns = {
        column["name"]: column["values"] for column in data["runs"][0]["failures"]["columns"]
    }
    assert {value["value"] for value in columns["benchmark"]} == set(names)
    assert "(blank)" not in {value["value"] for value in columns["category"]}


def test_eval_and_ask_folders_on_a_real_photograph_and_video(real, tmp_path):
    rows = [
        row for row in read_lines(real / "questions.jsonl") if row["id"] in ("doll-6", "bunny-0")
    ]
    write_lines(tmp_path / "rows.jsonl", rows)
    words = ["--model", "oracle", "env.video_frames=16", "--out"]
    data = ["--data", str(tmp_path / "rows.jsonl"), "--media-root", str(real)]
    assert main(["eval", *data, *words, str(tmp_path / "scored")]) == 0
    asked = ["ask", str(real / "photos" / "chelsea.png"), "What is it?", "--model", "random"]
    assert main([*asked, "--out", str(tmp_path / "asked")]) == 0
    data = data_of(tmp_path / "scored", tmp_path / "asked")
    assert data["results"][0]["scores"]["accuracy"] == pytest.approx([100, 15.81, 100], abs=0.01)
    assert [len(group["originals"]) for group in data["groups"]] == [1, 16, 1]
    assert all(picture["src"].startswith("data:image/") for picture in data["pictures"])
