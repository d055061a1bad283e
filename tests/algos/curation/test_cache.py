"""No reply is paid for twice, and none is reused for other inputs."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from reframe_agents import RandomPolicy
from reframe_algos.curation import Criteria, Verifier, curate
from tests.algos.curation.pools import (
    KEEP_ALL,
    QUIZ,
    Killed,
    Told,
    contents,
    kept,
    reasons,
    run,
    write_rows,
)
from tests.helpers import SMALL, noise


def test_a_killed_run_resumes_to_the_same_result_and_pays_for_nothing_twice(tmp_path):
    data = write_rows(tmp_path, QUIZ)
    out = tmp_path / "out"
    whole = run(data, RandomPolicy(), out=tmp_path / "whole", options={"batch_size": 7})
    with pytest.raises(KeyboardInterrupt):
        run(data, first := Killed(after=5))
    assert not (out / "mix.parquet").exists()
    for path in out.glob("cache/v2/*/*"):
        path.write_bytes(path.read_bytes() + b'{"version": 1, "key": "torn", "val')
    assert (
        first.given + run(data, RandomPolicy())["model_calls"]
        == whole["model_calls"]
        > first.given
        > 0
    )
    assert contents(out) == contents(tmp_path / "whole")
    assert 0 < whole["kept"] < 20
    assert run(data, Killed(after=0))["model_calls"] == 0


_KILLED_RUN = """
import os, pathlib, signal, sys
from reframe_agents import RandomPolicy
from tests.algos.curation.pools import run

class Doomed(RandomPolicy):
    given = 0

    def act(self, contexts, *, seeds):
        if self.given > 200:
            print(self.given, flush=True)
            os.kill(os.getpid(), signal.SIGKILL)
        self.given += len(contexts)
        return super().act(contexts, seeds=seeds)

run(pathlib.Path(sys.argv[1]), Doomed())
"""


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="it needs SIGKILL")
def test_sigkill_loses_no_reply_and_leaves_no_lock(tmp_path):
    data = write_rows(tmp_path, QUIZ)
    root = Path(__file__).parents[3]
    killed = subprocess.run(
        [sys.executable, "-c", _KILLED_RUN, data], cwd=root, capture_output=True, check=False
    )
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    whole = run(data, RandomPolicy(), out=tmp_path / "whole")
    assert int(killed.stdout) + run(data, RandomPolicy())["model_calls"] == whole["model_calls"]
    assert contents(tmp_path / "out") == contents(tmp_path / "whole")


def test_only_what_changes_a_reply_is_paid_for_again(tmp_path):
    first = run(write_rows(tmp_path, ["a"]))["model_calls"]
    assert (
        run(write_rows(tmp_path, ["b", {"id": "renamed", "question": "a"}]))["model_calls"] == first
    )
    assert (
        run(data := write_rows(tmp_path, [{"question": "a", "answer": "fox"}]), frugal=True)[
            "model_calls"
        ]
        == 0
    )
    assert reasons(tmp_path / "out") == {"1": "too_hard"}

    data = write_rows(tmp_path, ["a"])
    relabelled = Verifier("told", Told(), SMALL.replace(box_expansion=4, beneficial_coverage=0.1))
    funnel = curate([data], relabelled, tmp_path / "out")
    assert (funnel["model_calls"], funnel["applicability"]["image"]) == (0, {"non_beneficial": 1})
    assert (
        curate([data], Verifier("another", Told(), SMALL), tmp_path / "out")["model_calls"] == first
    )
    noise(tmp_path / "a.png", 64, 64, seed=1)
    assert run(data)["model_calls"] == first


def test_a_run_resumed_from_another_folder_with_an_emptied_media_cache_pays_nothing(
    tmp_path, monkeypatch
):
    write_rows(tmp_path, ["a"])
    embedded = [{"question": "b", "answer": "cat", "image": (tmp_path / "a.png").read_bytes()}]
    verifier = Verifier("random", settings=SMALL.replace(cache_dir=str(tmp_path / "media")))
    for name, is_paid in {"one": True, "two": False}.items():
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        funnel = curate(
            ["../rows.jsonl", embedded], verifier, "../out", criteria=Criteria(**KEEP_ALL)
        )
        assert bool(funnel["model_calls"]) == is_paid
        assert kept(tmp_path / "out")[0]["image"] == ["../a.png"]
        shutil.rmtree(tmp_path / "media")


def test_a_verifier_is_known_by_its_weights_and_by_the_options_that_change_a_reply(tmp_path):
    def identity(model="http://127.0.0.1/v1", **options):
        return Verifier(str(model), options={"engine_options": options}).identity()

    assert identity(concurrency=2) == identity() != identity(tool_calls="native")
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "model.safetensors").write_bytes(b"one")
    before = identity(tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"two")
    assert identity(tmp_path) != before


def test_a_media_cache_that_cannot_be_written_costs_no_row(tmp_path):
    data = write_rows(tmp_path, ["a"])
    rows = [{"question": "?", "answer": "cat", "image": (tmp_path / "a.png").read_bytes()}]
    verifier = Verifier("told", Told(), SMALL.replace(cache_dir=str(data)))
    assert curate([rows], verifier, tmp_path / "out")["kept"] == 1
    assert kept(tmp_path / "out")[0]["image"][0].startswith("images/")
