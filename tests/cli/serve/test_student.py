"""The demo's student gets the score of `reframe eval` through the server: `make test-harness`."""

import json
import os
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

import av
import pytest

from reframe_cli.main import main
from reframe_env import Settings, load_dataset
from reframe_env.media.scenes import draw
from reframe_env.rules.answers import extract_answer
from tests.cli.serve.servers import command, embedded
from tests.finished_demo import ROOT, finished_demo

pytestmark = pytest.mark.slow

NUM_ROWS = 400  # half of them videos
KEY = "correct-horse"
LMMS_PYTHON = Path(os.environ.get("LMMS_VENV") or ROOT / ".venv" / "lmms-eval") / "bin" / "python"


def write_row(sample, folder, number):
    """Save a drawn question's picture or video without loss, and return its row."""
    row = {"question": sample.question, "answer": extract_answer(sample.answers[0])}
    frames = [draw(source.location, source.frame) for source in sample.sources]
    if sample.modality == "image":
        frames[0].save(folder / f"{number}.png")
        return row | {"image": f"{number}.png", "video": None}
    with av.open(str(folder / f"{number}.mov"), "w") as container:
        width, height = frames[0].size
        stream = container.add_stream("png", 2, width=width, height=height, pix_fmt="rgb24")
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_image(frame)))
        container.mux(stream.encode())
    return row | {"image": None, "video": f"{number}.mov"}


@pytest.fixture(scope="module")
def student():
    return finished_demo() / "og_mopd" / "model"


@pytest.fixture(scope="module")
def folder(student, tmp_path_factory):
    folder = tmp_path_factory.mktemp("rows")
    samples = load_dataset(f"drawn:mix,size=tiny,split=test,rows={NUM_ROWS}", Settings())
    rows = [write_row(sample, folder, number) for number, sample in enumerate(samples)]
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder


@pytest.fixture(scope="module")
def accuracy(student, folder):
    with redirect_stdout(StringIO()) as out:
        words = ["--model", student, "--data", folder / "rows.jsonl", "--out", folder / "eval"]
        assert main(["eval", *map(str, words), "--json"]) == 0
    accuracy = json.loads(out.getvalue())["accuracy"]
    assert accuracy > 85  # which takes the tools
    return accuracy


@pytest.fixture(scope="module")
def server(student, folder):
    with command("--model", student, "--media-root", folder, key=KEY) as running:
        yield running


def test_the_official_client(server, folder, accuracy):
    def is_right(line):
        row = json.loads(line)
        kind = "video" if row["video"] else "image"
        media = embedded((folder / row[kind]).read_bytes(), f"{kind}_url")
        return server.answer(row["question"], media, max_tokens=1) == row["answer"]

    with ThreadPoolExecutor(16) as pool:
        right = sum(pool.map(is_right, (folder / "rows.jsonl").read_text().splitlines()))
    print(f"the official client: {100 * right / NUM_ROWS}; reframe eval: {accuracy}")
    assert 100 * right / NUM_ROWS == pytest.approx(accuracy, abs=1)


@pytest.mark.skipif(
    not LMMS_PYTHON.exists() or [name for _, name in socket.if_nameindex()] != ["lo"],
    reason="lmms-eval needs its own environment, and loopback alone: run `make test-harness`",
)
def test_lmms_eval(server, folder, accuracy, tmp_path):
    words = [
        *("--model", "openai"),
        *("--model_args", f"model=student,base_url={server.url},pass_video_url=True"),
        *("--include_path", Path(__file__).with_name("lmms_task")),
        *("--tasks", "drawn"),
        *("--output_path", tmp_path),
    ]
    environment = os.environ | {"OPENAI_API_KEY": KEY, "HF_HOME": str(tmp_path / "huggingface")}
    done = subprocess.run(
        [LMMS_PYTHON.absolute(), "-I", "-m", "lmms_eval", *words],
        cwd=folder,
        env=environment,
        capture_output=True,
        text=True,
        check=False,
    )
    written = list(tmp_path.rglob("*_results.json"))
    assert written, done.stdout[-3000:] + done.stderr[-3000:]
    score = 100 * json.loads(written[0].read_text())["results"]["drawn"]["exact_match,none"]
    print(f"lmms-eval: {score}; reframe eval: {accuracy}")
    assert score == pytest.approx(accuracy, abs=1)
