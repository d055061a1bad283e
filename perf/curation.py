"""Plant faults in a drawn pool, curate it with the demo's student, and count what is removed.

    reframe demo && python perf/curation.py runs/demo-0

The student has never read a sentence, so no text could give an answer away to it. A copy is first
taught to read one.
"""

import argparse
import json
import random
import sys
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import torch
from PIL import Image

from reframe_agents import OraclePolicy, Reply, Rollouts, Turn
from reframe_agents.models.loading import load_model
from reframe_algos import load_recipe, train
from reframe_algos.curation import Criteria, Verifier, curate
from reframe_algos.curation.criteria import STEPS
from reframe_algos.demo.base import SETTINGS, lesson_loss
from reframe_algos.demo.corpus import Corpus
from reframe_env import EpisodeSpec, Message
from reframe_env.datasets.drawn import LETTERS, QUESTION
from reframe_env.media.scenes import draw, scene
from reframe_env.rules.geometry import box_iou, expand_box

FAULTS = ("text_shortcut", "wrong_answer", "misplaced_evidence", "duplicate")
LEAKS = ("The stripes are {}. ", "Hint: {}. ", "Why are they {}? ")
ASIDES = (
    "The stripes are thin. ",
    "Hint: zoom in. ",
    "Look closely. ",
)  # as wordy, but they give nothing away
# The question with its options is one token to this model, so they cannot be rotated.
# Nor can it read a note.
CRITERIA = Criteria(rotate_options=False, text_note="")
RUNS = {
    "defaults": {},
    "easy_rows_dropped": {"too_easy_at": 1},
    "no_review": {"doubtful_below": None},
}
FPS = 2


def teach_to_read(student, folder, seed, steps):
    """Train on questions with no picture, half with their answer in them, and on the task too."""
    model = load_model(str(student), SETTINGS, device="cpu", train=True)
    rng = random.Random(seed)
    corpus = Corpus(model.chat, SETTINGS, rng)
    oracle = Rollouts(OraclePolicy(), SETTINGS, chat=model.chat)
    optimizer = torch.optim.AdamW(
        model.trained_parameters().values(), 2e-3, betas=(0.9, 0.98), weight_decay=0
    )
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.02, steps)
    for _ in range(steps):
        lessons = []
        specs = []
        for sample in (
            sample for modality in ("image", "video") * 2 for sample in corpus.new_scene(modality)
        ):
            direction = next(
                word for word, letter in LETTERS.items() if f"{{{letter}}}" in sample.answers[0]
            )
            plain = rng.choice(("", *ASIDES)) + sample.question
            specs.append(EpisodeSpec(replace(sample, question=plain)))
            for question in (rng.choice(LEAKS).format(direction) + sample.question, plain):
                context = model.chat.encode([Message("user", (question,))])
                ids = (*model.chat.encode_reply(sample.answers[0]), model.chat.end_of_turn)
                lessons.append(Turn(Reply(""), "", context=context, ids=ids))
        lessons += [turn for trajectory in oracle.play(specs) for turn in trajectory.turns]
        # The first token weighs 0: this teaches the direct answer, but not to prefer it to a call.
        direct = [corpus.exchange(spec.sample)[0][0] for spec in specs]
        lesson_loss(
            model, [(turn, 1.0) for turn in lessons] + [(turn, 0.0) for turn in direct]
        ).backward()
        torch.nn.utils.clip_grad_norm_(model.trained_parameters().values(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    model.save(folder)


def save_media(name, path, *, noise=None):
    """Save a scene without loss, or with the noise that encoding it again would leave."""
    is_video = scene(name).num_frames > 1
    frames = np.stack(
        [draw(name, frame) for frame in (range(scene(name).num_frames) if is_video else [None])]
    )
    if noise:
        frames = (
            (frames + np.random.default_rng(noise).integers(-2, 3, frames.shape))
            .clip(0, 255)
            .astype(np.uint8)
        )
    if not is_video:
        Image.fromarray(frames[0]).save(
            path := path.with_suffix(".jpg" if noise else ".png"), quality=95, subsampling=0
        )
        return {"image": path.name}
    with av.open(str(path := path.with_suffix(".mov")), "w") as container:
        stream = container.add_stream(
            "png", FPS, width=frames.shape[2], height=frames.shape[1], pix_fmt="rgb24"
        )
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())
    return {"video": path.name}


def evidence_of(tile, is_video):
    if is_video:
        return {"spans_s": [[(tile.frames[0] - 1) / FPS, (tile.frames[-1] - 1) / FPS]]}
    return {"boxes_px": [list(tile.box_px)]}


def misplace(tile, drawn, rng):
    """Return the tile moved so far that even its expanded evidence would miss it."""
    while True:
        x, y = (rng.randint(0, drawn.side_px - 24) if drawn.num_frames == 1 else 0 for _ in "xy")
        start = rng.randint(1, drawn.num_frames)
        anywhere = replace(tile, box_px=(x, y, x + 24, y + 24), frames=range(start, start + 1))
        moved = rng.choice([anywhere, rng.choice(drawn.tiles)])
        if drawn.num_frames > 1 and min(abs(a - b) for a in moved.frames for b in tile.frames) > 1:
            return moved
        if drawn.num_frames == 1 and not box_iou(
            expand_box(moved.box_px, (drawn.side_px,) * 2, 1.5), tile.box_px
        ):
            return moved


def write_pool(folder, seed, per_fault):
    """Write rows and media that say nothing of their faults. Return each row's kind, by id."""
    rng = random.Random(seed)
    rows = []
    sound = []
    folder.mkdir(parents=True)
    for number, kind in enumerate(
        ["sound"] * 2 * per_fault + [k for k in FAULTS[:3] for _ in range(per_fault)]
    ):
        name = f"tiny/{('image', 'video')[number % 2]}/curation-{seed}-{number}"
        drawn = scene(name)
        media = save_media(name, folder / str(number))
        for tile in drawn.tiles[
            : 2 if kind == "sound" else 1
        ]:  # two questions on one picture are not duplicates
            question = QUESTION.format(colour=tile.colour).partition("\n")[0]
            answer = tile.direction
            lead = (
                rng.choice(LEAKS).format(answer)
                if kind == "text_shortcut"
                else rng.choice(("", "", "", *ASIDES))
            )
            if kind == "wrong_answer":
                answer = rng.choice([word for word in LETTERS if word != answer])
            marked = misplace(tile, drawn, rng) if kind == "misplaced_evidence" else tile
            row = {"question": lead + question, "options": list(LETTERS), "answer": answer}
            rows.append((kind, row | media | evidence_of(marked, "video" in media)))
            sound += [(name, rows[-1][1])] * (kind == "sound")
    rng.shuffle(rows)
    for number, (name, row) in enumerate(
        rng.sample(sound, per_fault)
    ):  # last, since the first copy is the one kept
        row = row | save_media(
            name, folder / f"copy-{number}", noise=rng.choice([None, number + 1])
        )
        retyped = [
            {},
            {"question": row["question"].lower().replace(" ", "  ")},
            {"options": row["options"][::-1]},
        ]
        rows.append(("duplicate", row | rng.choice(retyped)))
    lines = (json.dumps({"id": f"q{number}", **row}) + "\n" for number, (_, row) in enumerate(rows))
    (folder / "pool.jsonl").write_text("".join(lines), encoding="utf-8")
    return {f"q{number}": kind for number, (kind, _) in enumerate(rows)}


def count(out, kinds):
    """Return how many rows of each kind were removed for each reason, and how many were kept."""
    dropped = map(json.loads, (out / "dropped.jsonl").read_text(encoding="utf-8").splitlines())
    reasons = {row["qid"]: row["reason"] for row in dropped}
    fates = Counter((kind, reasons.get(row_id, "kept")) for row_id, kind in kinds.items())
    table = {
        kind: {fate: fates[kind, fate] for fate in (*STEPS, "kept")} for kind in (*FAULTS, "sound")
    }
    faults = sum(kind != "sound" for kind in kinds.values())
    return {
        "faults_removed": 100 * (1 - sum(table[kind]["kept"] for kind in FAULTS) / faults),
        "rows": table,
    }


def measure(demo, folder, seed, per_fault, steps):
    if not (folder / "verifier").exists():
        teach_to_read(demo / "og_mopd" / "model", folder / "verifier", seed, steps)
    with tempfile.TemporaryDirectory() as scratch:
        pool = Path(scratch, "pool")
        out = Path(scratch, "out")
        kinds = write_pool(pool, seed, per_fault)
        verifier = Verifier(str(folder / "verifier"), options={"device": "cpu"})
        results = {}
        for name, changes in RUNS.items():
            funnel = curate(
                [pool / "pool.jsonl"],
                verifier,
                out,
                criteria=CRITERIA.replace(**changes),
                batch_size=256,
            )
            results[name] = count(out, kinds) | {"model_calls": funnel["model_calls"]}
        curate([pool / "pool.jsonl"], verifier, out, criteria=CRITERIA)
        keys = {
            "model": demo / "base" / "model",
            "data": str(out / "mix.parquet"),
            "out": Path(scratch, "run"),
        }
        train(load_recipe("demo/mix-rl", steps=2, **keys))
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("demo", type=Path, help="the folder that `reframe demo` wrote")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--per-fault", type=int, default=50, help="rows of each fault; as many in all are sound"
    )
    parser.add_argument("--steps", type=int, default=150, help="of teaching the verifier to read")
    parser.add_argument(
        "--keep", type=Path, help="a folder in which to keep the taught verifier for another run"
    )
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        results = measure(
            arguments.demo, folder, arguments.seed, arguments.per_fault, arguments.steps
        )
    if arguments.json:
        print(json.dumps(results))
    for name, result in () if arguments.json else results.items():
        print(
            f"\n{name}: {result['faults_removed']:.1f}% of faults removed, "
            f"{result['model_calls']} model calls"
        )
        print(" " * 14, *(f"{kind:>18}" for kind in result["rows"]))
        for fate in (*STEPS, "kept"):
            print(f"{fate:14}", *(f"{fates[fate]:18}" for fates in result["rows"].values()))
    return results["defaults"]["faults_removed"] < 90


if __name__ == "__main__":
    sys.exit(main())
