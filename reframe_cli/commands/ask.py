"""Ask a model one question about an image or a video, and save what it looked at."""

import argparse
from itertools import count
from pathlib import Path

from PIL import Image

from reframe_agents import Rollouts
from reframe_agents.engines.registry import evaluation_settings
from reframe_agents.records.schema import write_records
from reframe_cli import options
from reframe_cli.output import print_json, printable
from reframe_env import EpisodeSpec, InputError
from reframe_env.datasets.own_rows import IMAGE_SUFFIXES, read_row
from reframe_env.drawing.storyboard import storyboard
from reframe_env.media.images import is_still
from reframe_env.media.renderer import PillowRenderer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    parser.add_argument("file", type=Path, help="an image, a video or a folder of frames")
    parser.add_argument("question")
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="where the pictures go (a new folder in runs/ask)"
    )
    options.add_settings(parser)


def run(arguments: argparse.Namespace) -> None:
    settings = evaluation_settings(arguments.model, **options.read_settings(arguments.settings))
    if not arguments.question.strip():
        raise InputError("The question is empty. Give it in quotes, after the file.")
    modality = modality_of(arguments.file)
    sample = read_row(
        {"question": arguments.question, modality: [str(arguments.file)]},
        arguments.file.name,
        Path.cwd(),
        settings,
    )
    if arguments.out and (arguments.out / "episode.png").exists():
        raise InputError(
            f"{arguments.out} already holds an episode. Give another --out, or remove it."
        )
    policy = options.read_policy(arguments, settings)
    (trajectory,) = Rollouts(policy, settings).play([EpisodeSpec(sample)], seed=arguments.seed)

    out = arguments.out or next(
        path for n in count(1) if not (path := Path("runs", "ask", str(n))).exists()
    )
    renderer = PillowRenderer(settings)
    episode = trajectory.episode
    write_records(out / "trajectory.jsonl", [trajectory])
    storyboard(episode, renderer).save(out / "episode.png")
    pictures = [out / f"image-{picture.id}.png" for picture in episode.returned]
    for path, pixels in zip(
        pictures, renderer.render([picture.view for picture in episode.returned]), strict=True
    ):
        Image.fromarray(pixels).save(path)

    answer = trajectory.outcome.prediction
    turns = [turn.text for turn in trajectory.turns]
    if arguments.json:
        print_json(
            {
                "answer": answer,
                "turns": turns,
                "pictures": list(map(str, pictures)),
                "episode": str(out / "episode.png"),
            }
        )
        return
    saved = iter(pictures)
    for place, text in enumerate(turns):
        print(printable(text.strip()))
        for attempt in episode.attempts[place : place + 1]:
            print(
                printable(
                    f"-> {attempt.reason or ', '.join(str(next(saved)) for _ in attempt.pictures)}"
                )
            )
    print(
        printable(
            f"\nAnswer: {answer or '(none in a box)'}\nThe episode as a picture: {out / 'episode.png'}"
        )
    )


def modality_of(path: Path) -> str:
    suffix = path.suffix.lower()
    if suffix in (".mjpeg", ".mjpg"):  # JPEGs end to end, which would pass for the first of them
        return "video"
    return "image" if suffix in IMAGE_SUFFIXES or is_still(path) else "video"
