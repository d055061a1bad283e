"""`reframe curate`, and mistakes in its arguments."""

import json
import shutil

import pytest

from reframe_algos import Recipe, train
from reframe_algos.curation import DataSource, Verifier, curate
from reframe_cli.main import main
from reframe_env import InputError
from tests.algos.curation.pools import (
    KEEP_ALL,
    QUIZ,
    dropped,
    kept,
    write_rows,
)
from tests.helpers import SMALL

SMALL_ENV = [f"env.{key}={value}" for key, value in SMALL.model_dump(exclude_defaults=True).items()]


def test_a_real_model_curates_from_the_command_line_and_the_output_trains(
    checkpoints, tmp_path, capsys, monkeypatch
):
    data = write_rows(tmp_path, ["a", {"id": "long", "question": "so long " * 900}])
    out = tmp_path / "out"
    model = shutil.copytree(checkpoints["qwen3_5"], tmp_path / "model")
    words = [
        "curate",
        "--model",
        model,
        "--data",
        data,
        "--data",
        "drawn:video,size=tiny,rows=1",
        "--out",
        out,
    ]
    words += [*SMALL_ENV, "env.context_tokens=600", "env.turn_tokens=2"]
    words += [f"{key}={json.dumps(value)}" for key, value in KEEP_ALL.items()]

    def calls(*more):
        assert main([*map(str, words), "--json", *more]) == 0
        printed = capsys.readouterr()
        assert "replies held no answer" in printed.err
        return json.loads(printed.out)["model_calls"]

    assert calls() == 2 * 4
    assert [(row["qid"], row["detail"][:21]) for row in dropped(out)] == [
        ("long", "Question 'long' needs")
    ]
    with monkeypatch.context() as patch:
        patch.delattr(
            "reframe_algos.curation.verifier.load_policy"
        )  # not even for the row that does not fit
        assert (calls(), len(dropped(out))) == (0, 1)
    assert calls("--temperature", "0.5") == 8
    (moved := shutil.copytree(model, tmp_path / "moved", copy_function=shutil.copy)).joinpath(
        "README.md"
    ).touch()
    assert calls("--model", str(moved)) == 0
    (moved / "config.json").write_text((model / "config.json").read_text() + "\n")
    assert calls("--model", str(moved)) == 8

    keys = {
        "model": str(model),
        "data": str(out / "mix.parquet"),
        "out": tmp_path / "run",
        "env": SMALL.model_dump(),
    }
    train(Recipe(**keys, steps=1, questions=2, algorithm={"name": "sft"}, device="cpu"))
    assert json.loads((tmp_path / "run" / "metrics.jsonl").read_text())["grad_norm"] > 0


def test_the_command_prints_the_funnel(tmp_path, capsys):
    (tmp_path / "rows").mkdir()
    data = write_rows(tmp_path, QUIZ).rename(tmp_path / "rows" / "quiz.jsonl")
    words = [
        "--data",
        data,
        "--media-root",
        tmp_path,
        "--out",
        tmp_path / "out",
        "--reviewer",
        "oracle",
        "--copy-media",
    ]
    assert main(["curate", "--model", "random", *map(str, words)]) == 0
    printed = capsys.readouterr().out
    funnel = json.loads((tmp_path / "out" / "funnel.json").read_text())
    assert "20 rows, model-labelled by random" in printed
    assert f"image.parquet: {funnel['kept']} beneficial" in printed
    assert (funnel["reviewer"], kept(tmp_path / "out")[0]["image"][0][:7]) == ("oracle", "images/")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("too_esy_at=1", "Did you mean 'too_easy_at'"),
        ("too_easy_at=8", "less than or equal to 1"),
        ("env.vido_frames=1", "Did you mean 'video_frames'"),
        ("--data gone.jsonl", "gone.jsonl is not a file"),
        ("--media-root a --media-root b", "2 of --media-root for 1 of --data"),
        ("--media-root elsewhere", "give --media-root"),
        ("--reviewer-option retries=1", "Name it with --reviewer"),
        ("--reviewer oracle --reviewer-served-model x", "is for an endpoint"),
        ("--ray-address auto", "--workers"),
        ("too_easy_at=1 --temperature 0", "step 3 would drop every row"),
        ("too_easy_at=1 rollouts=1", "step 3 would drop every row"),
    ],
)
def test_a_mistake_gets_a_message(tmp_path, monkeypatch, capsys, words, message):
    monkeypatch.chdir(tmp_path)
    write_rows(tmp_path, ["a"])
    assert (
        main(
            ["curate", "--model", "random", "--data", "rows.jsonl", "--out", "out", *words.split()]
        )
        == 2
    )
    assert message in capsys.readouterr().err


def test_one_source_must_be_in_a_list(tmp_path):
    with pytest.raises(InputError, match="as a list"):
        curate(DataSource("rows.jsonl"), Verifier("random"), tmp_path)
