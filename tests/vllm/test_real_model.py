"""SmolVLM-256M on real photographs and videos: in process, and behind `vllm serve`."""

import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

import pytest

from reframe_agents import Rollouts, load_policy
from reframe_agents.engines.registry import evaluation_settings
from reframe_cli.main import main
from reframe_env import EpisodeSpec, load_dataset
from tests.helpers import IMAGES
from tests.vllm.tiny import OPTIONS

pytestmark = pytest.mark.vllm
ENV = {"prompts": "short", "turn_tokens": 8, "video_frames": 2, "image_tokens": 256}
KEY = secrets.token_hex(16)


def evaluation(real, out, *arguments):
    """Return the scores and the records.

    It runs apart, so that anything vLLM prints to stdout would break the JSON.
    """
    command = [
        sys.executable,
        "-m",
        "reframe_cli",
        "eval",
        "--data",
        real / "questions.jsonl",
        "--tool-gain",
        "--json",
    ]
    command += ["--out", out, *arguments, *(f"env.{key}={value}" for key, value in ENV.items())]
    done = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"OPENAI_API_KEY": KEY}
    )
    assert done.returncode == 0, done.stderr
    assert KEY not in done.stdout + done.stderr + "".join(
        path.read_text() for path in out.rglob("*.json*")
    )
    print(done.stdout, done.stderr)
    records = (out / "trajectories" / "eval.jsonl").read_text().splitlines()
    return json.loads(done.stdout), list(map(json.loads, records))


@pytest.fixture(scope="module")
def in_process(real, smolvlm, tmp_path_factory):
    options = [f"--engine-option={key}={value}" for key, value in OPTIONS.items()]
    return evaluation(
        real, tmp_path_factory.mktemp("eval"), "--model", smolvlm, "--engine", "vllm", *options
    )


@pytest.fixture(scope="module")
def server(smolvlm, tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [
        sys.executable,
        "-m",
        "vllm.entrypoints.cli.main",
        "serve",
        smolvlm,
        "--host=127.0.0.1",
        f"--port={port}",
    ]
    command += [
        f"--{key}" if value is True else f"--{key}={value}" for key, value in OPTIONS.items()
    ]
    command += [
        "--dtype=float32",
        "--generation-config=vllm",
        '--mm-processor-kwargs={"do_image_splitting": false}',
    ]
    command += ["--enable-auto-tool-choice", "--tool-call-parser=hermes"]
    command += [
        '--structured-outputs-config={"backend": "xgrammar", "disable_any_whitespace": true}'
    ]
    log = tmp_path_factory.mktemp("server") / "log"
    with log.open("w") as file:
        env = os.environ | {
            "VLLM_API_KEY": KEY,
            "VLLM_LOGGING_LEVEL": "INFO",
            "VLLM_ENABLE_V1_MULTIPROCESSING": "1",
        }
        process = subprocess.Popen(
            command, stdout=file, stderr=file, env=env, start_new_session=True
        )
    try:
        deadline = time.monotonic() + 600
        while "Application startup complete" not in log.read_text():
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()[-4000:]
            time.sleep(1)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def test_in_process_it_says_what_the_transformers_engine_says(in_process, real, smolvlm):
    scores, records = in_process
    assert scores["n"] == len(records) == 17
    assert scores["direct_accuracy"] > 0
    settings = evaluation_settings(smolvlm, **ENV)
    samples = load_dataset(real / "questions.jsonl", settings)
    rollouts = Rollouts(load_policy(smolvlm, settings=settings, device="cpu"), settings)
    for place, played in zip(
        (0, -1), rollouts.play([EpisodeSpec(samples[0]), EpisodeSpec(samples[-1])]), strict=True
    ):
        expected = played.turns[0].reply
        found = records[place]["turns"][0]
        assert tuple(found["ids"]) == expected.ids
        assert found["logprobs"] == pytest.approx(expected.logprobs, abs=1e-3)


def test_through_a_server_it_says_the_same_of_images(in_process, server, real, smolvlm, tmp_path):
    scores, records = evaluation(
        real, tmp_path, "--model", server, "--engine-option", "key_variable=OPENAI_API_KEY"
    )
    assert (scores["n"], scores["served_model"]) == (17, smolvlm)
    assert scores["direct_accuracy"] > 0
    served, local = (
        [r["turns"][0]["text"] for r in run if r["mode"] == "image"]
        for run in (records, in_process[1])
    )
    assert served == local


def test_a_servers_native_calls_run_and_it_accepts_their_results(server, monkeypatch):
    """SmolVLM cannot call by itself, so the server is made to constrain it to the tool's schema."""
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", server)
    box = {"target_image": {"const": 1}, "bbox_2d": {"const": [0, 0, 500, 500]}}
    parameters = {
        "type": "object",
        "properties": box,
        "required": list(box),
        "additionalProperties": False,
    }
    function = {"name": "crop", "parameters": parameters, "strict": True}
    request = {"tools": [{"type": "function", "function": function}]}
    request |= {"tool_choice": {"type": "function", "function": {"name": "crop"}}}
    settings = evaluation_settings(server, turn_tokens=128, max_calls=1)
    policy = load_policy(
        server, settings=settings, engine_options={"tool_calls": "native", "request": request}
    )
    (trajectory,) = Rollouts(policy, settings).play([EpisodeSpec(IMAGES[0])])
    assert [picture.box for picture in trajectory.episode.returned] == [(0, 0, 500, 500)], (
        trajectory.turns
    )
    assert len(trajectory.turns) == 2


@pytest.mark.parametrize(
    ("key", "argument", "message"),
    [
        ("not-the-right-key", "env.turn_tokens=8", "answered 401"),
        (KEY, "--served-model=absent", "Check --served-model"),
        (KEY, "env.turn_tokens=8192", "lower env.turn_tokens"),
    ],
    ids=["key", "name", "length"],
)
def test_a_servers_refusal_is_explained(server, monkeypatch, capsys, key, argument, message):
    monkeypatch.setenv("OPENAI_API_KEY", key)
    monkeypatch.setenv("OPENAI_BASE_URL", server)
    assert (
        main(["eval", "--model", server, "--data", "drawn:image,size=tiny,rows=1", argument]) == 2
    )
    assert message in capsys.readouterr().err
