import io
import json
import subprocess
import sys

import pytest
from PIL import Image

from reframe_cli.main import main
from tests.helpers import SMALL, crop, noise, select, write_video

ROW = {
    "id": "q1",
    "image": "a.png",
    "question": "?",
    "options": ["x", "y"],
    "answer": "B",
    "boxes_px": [[768, 216, 1152, 432]],
}
SMALL_ENV = [f"env.{key}={value}" for key, value in SMALL.model_dump(exclude_defaults=True).items()]


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.new("RGB", (1920, 1080)).save("a.png")

    def run(*words, rows=(), code=0):
        (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
        assert main(list(map(str, words))) == code
        out, err = capsys.readouterr()
        return (
            err
            if code
            else [json.loads(line) for line in out.splitlines()]
            if "--json" in words
            else out
        )

    return run


def said(*texts):
    return [{"text": text, "finish": "stop"} for text in texts]


def test_replay_prints_each_rows_reward_and_calls(run):
    rows = [
        ROW | {"turns": said(crop(350, 150, 650, 450), "\\boxed{B}", "unused")},
        ROW | {"turns": said("\\boxed{A}", "\\boxed{B}"), "gate": True, "progress": 1},
        ROW | {"turns": said(crop(0, 0, 10, 10), crop(0, 0, 10, 10)), "drop": True},
        ROW | {"turns": said(select(1), "\\boxed{B}"), "mode": "mix"},
    ]
    plain, gated, unfinished, mixed = run("replay", "rows.jsonl", "--json", rows=rows)
    views = [{"id": 2, "pixel_box": [672, 162, 1248, 486], "size": [576, 320]}]
    assert plain["calls"] == [{"error": None, "repaired": False, "views": views}]
    assert plain["reward"] == pytest.approx(
        {"answer": 1, "call": 0.3, "observation": 0.4, "penalty": 0, "total": 1.7}
    )
    assert (gated["calls"], gated["reward"]["total"]) == (
        [{"error": None, "repaired": True, "views": views}],
        1.4,
    )
    assert (unfinished["calls"][1]["error"], unfinished["reward"]["penalty"]) == (
        "target_dropped",
        -2.8,
    )
    assert mixed["calls"][0]["error"] == "frames_range"


def test_an_id_that_looks_like_markup_or_a_terminal_code_is_shown_as_text(run):
    assert "[red]a\\x1b[2J" in run(
        "replay", "rows.jsonl", rows=[ROW | {"id": "[red]a\x1b[2J", "turns": said("x")}]
    )


def test_eval_writes_results_and_trajectories_that_replay(run, tmp_path):
    words = [
        "eval",
        "--model",
        "random",
        "--data",
        "drawn:mix,rows=30",
        "--tool-gain",
        "--dependence",
    ]
    (scores,) = run(*words, "--out", "scored", "--json")
    assert json.loads((tmp_path / "scored" / "results.json").read_text()) == scores
    assert scores["tool_gain"] == scores["accuracy"] - scores["direct_accuracy"]
    replayed = run("replay", "scored/trajectories/eval.jsonl", "--json")
    assert 100 * sum(row["reward"]["answer"] for row in replayed) / 30 == pytest.approx(
        scores["accuracy"]
    )
    assert "Observation dependence" in run(*words)
    assert "holds an evaluation in which --seed is 0" in run(
        *words, "--seed", 1, "--out", "scored", code=2
    )


def test_a_trained_model_is_asked_with_its_own_settings_and_its_crops_are_saved(
    run, checkpoints, tmp_path
):
    noise(tmp_path / "b.png", 200, 100)
    row = ROW | {"image": "b.png", "boxes_px": [[40, 20, 60, 40]]}
    keys = [
        f"model={checkpoints['qwen3_vl']}",
        "data=rows.jsonl",
        "steps=80",
        "questions=1",
        "optimizer.lr=1e-2",
        "env.dialect=qwen",  # not this family's default, so ask must find it with the model
    ]
    (tmp_path / "warm.yaml").write_text("algorithm: sft\nout: warm\n")
    (trained,) = run(
        "train", "warm.yaml", *keys, "--json", *SMALL_ENV, "env.turn_tokens=64", rows=[row]
    )
    (asked,) = run("ask", "--model", trained["model"], "b.png", "?\nA. x\nB. y", "--json")
    assert (asked["turns"], asked["answer"]) == ([crop(175, 150, 325, 450), "\\boxed{B}"], "B")
    assert [Image.open(path).size for path in (*asked["pictures"], asked["episode"])] == [
        (64, 64),
        (960, 600),
    ]
    assert "runs/ask/2/image-2.png" in run(
        "ask", "--model", trained["model"], "b.png", "?\nA. x\nB. y"
    )


@pytest.mark.parametrize(
    ("name", "kind", "frames", "found"),
    [
        ("a.jfif", "JPEG", 1, "image"),
        ("a", "PNG", 1, "image"),
        ("a.gif", "GIF", 1, "image"),
        ("a.gif", "GIF", 2, "video"),
    ],
)
def test_ask_knows_a_picture_by_its_contents(run, tmp_path, name, kind, frames, found):
    first, *rest = (Image.new("L", (64, 64), 99 * number) for number in range(frames))
    first.save(tmp_path / name, kind, **({"save_all": True, "append_images": rest} if rest else {}))
    run("ask", "--model", "random", name, "What?", "--out", "seen", "--json")
    sources = json.loads((tmp_path / "seen" / "trajectory.jsonl").read_text())["sample"]["sources"]
    assert [source[0] for source in sources] == [found] * frames


def test_ask_takes_a_video(run, tmp_path):
    write_video(tmp_path / "a.mp4", 20)
    (asked,) = run(
        "ask",
        "--model",
        "random",
        "a.mp4",
        "What?",
        "--seed",
        1,
        "--out",
        "seen",
        "env.video_frames=4",
        "--json",
    )
    assert (
        len(json.loads((tmp_path / "seen" / "trajectory.jsonl").read_text())["sample"]["sources"])
        == 4
    )
    assert asked["answer"] == "A"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train paper/imag-rl", "Did you mean 'paper/image-rl'"),
        ("train paper/image-rl", "'data' is missing"),
        ("train paper/image-rl data=gone.jsonl", "gone.jsonl is not a file"),
        ("train paper/image-rl data=drawn:mix model=./gone", "neither a folder nor a hub id"),
        ("train paper/image-rl data=drawn:mix out=a.png", "is a file"),
        ("train a.png", "a.png"),
        ("eval --model . --data drawn:mix", "holds no model"),
        ("eval --model oracle --data rows.jsonl", "has no rows"),
        ("eval --model oracle --data drawn:mix env.video_frame=3", "Did you mean 'video_frames'"),
        ("eval --model oracle --data drawn:mix --out a.png", "a.png"),
        ("ask --model oracle gone.jpg what", "gone.jpg does not exist"),
        ("replay a.png", "not a table"),
        ("demo --out a.png", "a.png"),
    ],
)
def test_a_mistake_exits_2_with_one_line(run, words, message, tmp_path):
    error = run(*words.split(), code=2)
    assert message in error.splitlines()[-1]
    assert "Traceback" not in error
    assert not (tmp_path / "runs").exists()


def test_a_model_with_pickled_weights_or_other_token_sizes_is_refused(run, checkpoints, tmp_path):
    import shutil

    folder = shutil.copytree(checkpoints["qwen3_5"], tmp_path / "pickled")
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    assert "safetensors" in run("ask", "--model", folder, "a.png", "?", code=2)
    error = run(
        "ask", "--model", checkpoints["qwen3_5"], "a.png", "?", "env.pixels_per_token=28", code=2
    )
    assert "Set env.pixels_per_token=32" in error


def test_commands_that_need_no_model_load_no_torch():
    words = ["eval", "--model", "oracle", "--data", "drawn:mix,rows=2"]
    code = (
        "import sys; from reframe_cli.main import main; "
        f"sys.exit(main({words}) or 'torch' in sys.modules)"
    )
    assert (
        subprocess.run([sys.executable, "-c", code], check=False, capture_output=True).returncode
        == 0
    )


def test_a_terminal_that_lacks_a_letter_gets_its_escape(tmp_path, monkeypatch):
    (rows := tmp_path / "rows.jsonl").write_text(
        '{"question": "?", "answer": "x", "image": "caf\\u00e9.png"}'
    )
    monkeypatch.setattr("sys.stdout", terminal := io.TextIOWrapper(io.BytesIO(), "ascii"))
    monkeypatch.chdir(tmp_path)
    assert main(["check", "data", str(rows)]) == 1
    assert b"caf\\xe9.png" in terminal.buffer.getvalue()
