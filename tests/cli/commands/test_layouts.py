"""Every command that takes data reads other layouts and mapped columns alike."""

import json
import shlex
from pathlib import Path

import pytest
from PIL import Image

from reframe_cli.main import main
from reframe_env import Refusal, ToolContext, load_dataset, tool

THEIRS = {"q": "Which colour?", "img": "a.png", "gt": "red", "bbox": [250, 250, 500, 500]}
MAPPED = "rows.jsonl,question=q,image=img,answer=gt,boxes_1000=bbox"
TURNS = ("<image>\nWhich colour?", "red", "Which shape?", "<answer>square</answer>")
CHAT = {
    "id": "x",
    "image": "a.png",
    "conversations": [
        {"from": speaker, "value": text}
        for speaker, text in zip(("human", "gpt") * 2, TURNS, strict=True)
    ],
}


@pytest.fixture(autouse=True)
def rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.new("RGB", (128, 128), "red").save("a.png")
    Path("rows.jsonl").write_text(json.dumps(THEIRS) + "\n")
    Path("chat.json").write_text(json.dumps([CHAT]))


@tool(overlap=lambda sample, arguments: 1.0, canonical=lambda sample: {})
def blind(context: ToolContext) -> str:
    """Look, and find nothing."""
    raise Refusal("blind", "Nothing is there.")


def lines(name):
    return [json.loads(line) for line in Path(name).read_text().splitlines()]


@pytest.mark.parametrize(
    "command",
    [
        "eval --model oracle --data rows.jsonl",
        "predict --model oracle --data rows.jsonl --out out.jsonl",
        "ground --model absent --data rows.jsonl --out out.jsonl",
        "curate --model oracle --data rows.jsonl --out curated",
        "check data rows.jsonl",
        "play --model oracle --data rows.jsonl",
        "train demo/image-rl model={model} data=rows.jsonl out=run",
    ],
)
def test_an_unknown_layout_fails_with_the_line_that_maps_it(command, checkpoints, capsys):
    assert main(shlex.split(command.format(model=checkpoints["qwen3_vl"]))) in (1, 2)
    assert "rows.jsonl,question=q,image=img,answer=gt" in "".join(capsys.readouterr())


@pytest.mark.parametrize(("data", "ids"), [(MAPPED, ["1"]), ("chat.json", ["x-1", "x-2"])])
def test_check_eval_and_predict_take_every_question(data, ids, capsys):
    assert main(["check", "data", data, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["rows"] == len(ids)
    assert main(["eval", "--model", "oracle", "--data", data, "--out", "scored"]) == 0
    assert [line["id"] for line in lines("scored/predictions.jsonl")] == ids
    assert main(["predict", "--model", "oracle", "--data", data, "--out", "out.jsonl"]) == 0
    answers = [(line["id"], line["answer"]) for line in lines("out.jsonl")]
    assert answers == list(zip(ids, ("red", "square"), strict=False))


def test_an_evaluation_is_not_reused_under_another_map(capsys):
    command = ["eval", "--model", "oracle", "--out", "scored", "--data"]
    assert main([*command, MAPPED]) == 0
    main([*command, MAPPED.replace("answer=gt", "answer=img")])
    refused = "--out" in capsys.readouterr().err
    assert refused or "a.png" in Path("scored/predictions.jsonl").read_text()


@pytest.mark.parametrize("data", [MAPPED, "chat.json"])
def test_ground_writes_rows_that_read_the_same_with_no_map(data, checkpoints):
    command = ["ground", "--model", checkpoints["qwen3_vl"], "--data", data, "--out", "out.jsonl"]
    assert main([*command, "--device", "cpu", "env.image_tokens=4", "env.crop_tokens=4"]) == 0
    for before, after in zip(load_dataset(data), load_dataset("out.jsonl"), strict=True):
        assert (after.id, after.question) == (before.id, before.question)
        assert (after.answers, after.sources) == (before.answers, before.sources)
        assert after.evidence == before.evidence or not before.evidence.boxes


def test_train_takes_a_map_and_is_not_finished_under_another(checkpoints, capsys):
    command = ["train", "demo/image-rl", f"model={checkpoints['qwen3_vl']}", "out=run", "steps=1"]
    command += ["questions=1", "algorithm.rollouts=2", "env.turn_tokens=2", "device=cpu"]
    assert main([*command, f"data={MAPPED}"]) == 0
    sample = lines("run/trajectories/step-0000001.jsonl")[0]["sample"]
    assert sample["evidence"]["original_boxes"] == [THEIRS["bbox"]]
    assert main([*command, f"data={MAPPED.replace('answer=gt', 'answer=img')}"]) == 2
    assert "answer=img" in capsys.readouterr().err


def test_check_data_takes_a_users_tool_and_notes_a_call_of_its_that_fails(capsys):
    tools = "env.tools=[tests.cli.commands.test_layouts:blind]"
    assert main(["check", "data", MAPPED, tools, "--json"]) == 0
    [notice] = json.loads(capsys.readouterr().out)["notices"]
    assert "The call that fetches the evidence fails. Nothing is there." in notice
