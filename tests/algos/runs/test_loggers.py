"""Loggers: a user's own, and the real trackers."""

import json
import shutil
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from reframe_algos import train
from reframe_algos.runs.loggers.registry import load_logger
from reframe_env import InputError
from tests.algos.small_runs import metrics_of

TOKEN = "hf_made_up_for_this_test"


class Notebook:
    def __init__(self):
        self.calls = []

    def start(self, run):
        self.calls.append(run)

    def log(self, step, metrics):
        print("noise")
        self.calls.append({"version": 1, "step": step, **metrics})

    def close(self):
        self.calls.append("closed")


class Broken(Notebook):
    def log(self, step, metrics):
        metrics.clear()
        raise ConnectionError(f"no route for {TOKEN}")

    close = log


class Unstartable(Notebook):
    def start(self, run):
        raise OSError("no login")


class Demanding(Notebook):
    def __init__(self, key):
        pass


notebook = Notebook()


@pytest.fixture
def recipe(recipe, monkeypatch, tmp_path):
    """Its model's path holds a secret."""
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    recipe["env"]["turn_tokens"] = 2
    model = shutil.copytree(recipe["model"], tmp_path / TOKEN)
    return recipe | {"model": model, "questions": 1, "eval": {"limit": 1}}


def test_a_users_logger_gets_every_step_of_one_run_whatever_the_others_do(recipe, capsys):
    recipe["loggers"] = [f"{__name__}:{name}" for name in ("Broken", "Unstartable", "notebook")]
    train(recipe)
    out, err = capsys.readouterr()
    log = metrics_of(train(recipe, steps=3, project="mine"))

    first, second = notebook.calls[0], notebook.calls[4]
    assert notebook.calls == [first, *log[:2], "closed", second, log[2], "closed"]
    assert (second.id, second.project, second.first_step) == (first.id, "mine", 3)
    assert first.recipe["optimizer"]["lr"] == 1e-2
    assert TOKEN not in json.dumps(first.recipe) + err
    assert (out, err.count("Warning: the logger")) == ("", 2)
    assert not (recipe["out"] / "tensorboard").exists()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("wanb", "Did you mean 'wandb'"),
        ("json:dumps", "start, log and close"),
        (f"{__name__}:Demanding", "name an instance"),
    ],
)
def test_what_is_not_a_logger_is_refused(name, message):
    with pytest.raises(InputError, match=message):
        load_logger(name)


@pytest.mark.tracker
@pytest.mark.slow
def test_the_real_trackers_keep_a_resumed_run_as_one_on_this_machine(recipe, tmp_path, monkeypatch):
    monkeypatch.setenv("TRACKIO_DIR", str(tmp_path / "trackio"))
    listener = socket.create_server(("127.0.0.1", 0))  # it stands in for both makers' servers
    listener.setblocking(False)
    for variable in ("HF_ENDPOINT", "WANDB_BASE_URL"):
        monkeypatch.setenv(variable, f"http://127.0.0.1:{listener.getsockname()[1]}")
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    (tmp_path / "r.yaml").write_text(json.dumps(recipe, default=str))
    command = [sys.executable, "-m", "reframe_cli", "train", str(tmp_path / "r.yaml"), "--json"]
    for steps in (2, 3):
        words = [f"model={recipe['model']}", "loggers=wandb,trackio", f"steps={steps}"]
        ended = subprocess.run(
            [*command, *words], capture_output=True, text=True, check=True, timeout=600
        )
        assert json.loads(ended.stdout)["out"] == str(recipe["out"])
        assert "Warning: the logger" not in ended.stderr
    with listener, pytest.raises(BlockingIOError):  # nothing has connected
        listener.accept()
    losses = {row["step"]: row["loss"] for row in metrics_of(recipe["out"] / "model")}

    with closing(sqlite3.connect(tmp_path / "trackio" / "reframe.db")) as database:
        rows = database.execute("SELECT run_id, step, metrics FROM metrics").fetchall()
    assert len({run for run, _, _ in rows}) == 1
    assert [(step, json.loads(found)["loss"]) for _, step, found in rows] == list(losses.items())

    files = sorted(recipe["out"].glob("wandb/offline-run-*/*.wandb"))
    records = [record for path in files for record in wandb_records(path)]
    assert len({record.run.run_id for record in records if record.HasField("run")}) == 1
    history = [
        {
            item.key or item.nested_key[0]: json.loads(item.value_json)
            for item in record.history.item
        }
        for record in records
        if record.HasField("history")
    ]
    assert [(row["_step"], row["loss"]) for row in history] == list(losses.items())

    kept = [*(tmp_path / "trackio").rglob("*"), *recipe["out"].glob("wandb/**/*")]
    assert not [path for path in kept if path.is_file() and TOKEN.encode() in path.read_bytes()]


def wandb_records(path):
    """Read a LevelDB log, as W&B writes it: chunks in blocks of 32 KiB, after a 7-byte header."""
    from wandb.proto.wandb_internal_pb2 import Record

    data = path.read_bytes()
    start = 7
    record = b""
    while start < len(data):
        room = -start % 2**15
        if 0 < room < 7:
            start += room
            continue
        length = int.from_bytes(data[start + 4 : start + 6], "little")
        record += data[start + 7 : start + 7 + length]
        if data[start + 6] in (1, 4):  # a whole record, or its last part
            yield Record.FromString(record)
            record = b""
        start += 7 + length
