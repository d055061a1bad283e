"""Wrote `files/`. It runs under the old commits, whose module names it uses: see README.md."""

import contextlib
import json
import os
import shutil
import signal
import sys
from pathlib import Path
from unittest import mock

import av
import numpy as np
from PIL import Image

from reframe_agents import Rollouts
from reframe_agents.records import write_records
from reframe_algos import GdGrpo, train
from reframe_cli.main import main
from reframe_env import CropImage, EpisodeSpec, Reply, SelectFrames, Settings, load_dataset
from reframe_env.rules.view import View

ROOT = Path("/tmp/reframe-released")
MODIFIED_NS = 10**18
RECIPE = {
    "model": "base",
    "data": "rows.jsonl",
    "steps": 4,
    "questions": 2,
    "algorithm": {"name": "gd-grpo", "rollouts": 4, "token_divisor": 8},
    "optimizer": {"lr": 1e-3},
    "lora": {"rank": 1},
    "device": "cpu",
    "save_every": 2,
}


def write_inputs(demo):
    from reframe_agents.models.notes import read_notes
    from reframe_env.media.renderer import PillowRenderer

    shutil.copytree(demo / "base" / "model", "base")
    shutil.copy(demo / "results.json", "demo-results.json")
    settings = Settings(**read_notes("base"))

    def pixels(sample):
        views = [View(source, (0, 0, *source.size), source.size) for source in sample.sources]
        return [np.asarray(image) for image in PillowRenderer(settings).render(views)]

    rows = []
    for number, sample in enumerate(load_dataset("drawn:image,size=tiny,rows=5", settings)):
        Image.fromarray(pixels(sample)[0]).save(f"{number}.png")
        side = sample.sources[0].size[0]
        box = [round(value * side / 1000) for value in sample.evidence.original_boxes[0]]
        row = {"question": sample.question, "answer": sample.answers[0], "boxes_px": [box]}
        rows.append({"id": f"image-{number}", "image": f"{number}.png", **row})
    sample = load_dataset("drawn:video,size=tiny,rows=1", settings)[0]
    with av.open("clip.mp4", "w") as file:
        stream = file.add_stream("libx264", rate=1)
        stream.width, stream.height = sample.sources[0].size
        for frame in pixels(sample):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        file.mux(stream.encode())
    frames = sample.evidence.original_frames
    row = {"question": sample.question, "answer": sample.answers[0]}
    row |= {"spans_s": [[frames[0] - 1, frames[-1] - 1]]}
    rows.insert(1, {"id": "video", "video": "clip.mp4", **row})
    Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    for path in ROOT.rglob("*"):
        os.utime(path, ns=(MODIFIED_NS, MODIFIED_NS))


def write_trajectories():
    """Answers and calls that later rules would grade otherwise."""
    from reframe_env.dialects.qwen_calls import write_block

    crop = write_block(CropImage(1, (0, 0, 500, 500)).as_call())
    select = write_block(SelectFrames([1, 2]).as_call())
    picture = {"image": "0.png", "boxes_px": [[2, 2, 12, 12]]}
    video = {"video": "clip.mp4", "spans_s": [[0, 1]]}
    cases = [
        (picture, "9.00", [crop, r"\boxed{RM 9.0}"]),
        (picture, "50", [crop, crop, r"\boxed{.50}"]),
        (picture, "cat", [crop.replace("500", "0"), r"\boxed{cat}"]),
        (picture, "cat", [crop.replace("crop_image", "rotate"), r"\boxed{the cat}"]),
        (video, "up", [select, r"\boxed{up}"]),
        (video, "up", [select.replace("select_frames", "zoom"), "up"]),
    ]

    class Scripted:
        def act(self, contexts, *, seeds):
            turns = cases[int(contexts[0].episode.sample.id) - 1][2]
            return [Reply(turns[len(contexts[0].episode.attempts)])]

    samples = load_dataset([{"question": "?", "answer": gold, **row} for row, gold, _ in cases])
    played = Rollouts(Scripted(), Settings(), batch_size=1).play(list(map(EpisodeSpec, samples)))
    write_records(Path("trajectories.jsonl"), played)


@contextlib.contextmanager
def interrupted(kind, method, at_call):
    """Press Ctrl-C as a method is called for the given time."""
    original = getattr(kind, method)
    calls = []

    def press(*arguments, **keys):
        calls.append(None)
        if len(calls) == at_call:
            signal.raise_signal(signal.SIGINT)
        return original(*arguments, **keys)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    with mock.patch.object(kind, method, press), contextlib.suppress(KeyboardInterrupt):
        yield


def write_run(name):
    """Stop a run after two of its steps, and keep what the same commit makes of an unbroken one."""
    with interrupted(GdGrpo, "episodes", at_call=3):
        train(RECIPE, out=name)
    unbroken = train(RECIPE, out="unbroken")
    shutil.copy("unbroken/metrics.jsonl", f"{name}-unbroken.jsonl")
    if name == "run":
        unbroken.rename("adapter")
    shutil.rmtree("unbroken")


def write_evaluations():
    from reframe_agents.evaluation.predictions import Asker

    command = "eval --model base --data rows.jsonl --tool-gain --batch-size 2 --device cpu --out"
    assert main([*command.split(), "evaluation"]) == 0
    with interrupted(Asker, "ask", at_call=3):
        main([*command.split(), "evaluation-half"])


os.environ["XDG_CACHE_HOME"] = str(ROOT / "cache")
ROOT.mkdir(exist_ok=True)
os.chdir(ROOT)
if sys.argv[1] == "checkpoint-1":
    RECIPE["env"] = {"prompts": "tiny"}  # the base's own file has keys that came later
    write_run("run-1")
else:
    write_inputs(Path(sys.argv[1]))
    write_trajectories()
    write_run("run")
    write_evaluations()
    curate = "curate --model base --data rows.jsonl --out curated --device cpu rollouts=4"
    assert main(curate.split()) == 0
