"""Ask a model one question about an image or a video, and save what it looked at."""

import argparse
from contextlib import suppress
from itertools import count
from pathlib import Path

from PIL import Image

from reframe_agents import Agent
from reframe_agents.agent import AgentResult, sample_about
from reframe_agents.engines.registry import evaluation_settings
from reframe_agents.records.schema import write_records
from reframe_agents.runtime.progress import stderr
from reframe_cli import options
from reframe_cli.output import print_json
from reframe_env import InputError
from reframe_env.drawing.storyboard import storyboard
from reframe_env.media.renderer import PillowRenderer
from reframe_env.rules.attempt import Picture

_STORYBOARD = "episode.png"
_TRAJECTORY = "trajectory.jsonl"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    parser.add_argument("file", help="an image, a video or a folder of frames")
    parser.add_argument("question", help="the question, in quotes")
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="where the pictures go (a new folder in runs/ask)"
    )
    options.add_settings(parser)


def run(arguments: argparse.Namespace) -> int:
    settings = evaluation_settings(arguments.model, **options.read_settings(arguments.settings))
    # Both can fail, and should do so before the model is loaded.
    sample_about(arguments.file, arguments.question, settings)
    if arguments.out:
        _prepare(arguments.out)
    agent = Agent(options.read_policy(arguments, settings), **dict(settings))
    result = agent.ask(arguments.file, arguments.question, seed=arguments.seed)

    out: Path | None
    try:
        out = arguments.out or _new_folder()
        _save(result, out, agent.rollouts.renderer)
    except OSError as error:
        out = None
        stderr.print(
            f"reframe: the pictures were not saved. {error.filename or 'A file'}: "
            f"{error.strerror or error}. Give a folder that can be written with --out."
        )
    if arguments.json:
        _print_as_json(result, out)
    else:
        _print_turns(result, out)
    return 2 if arguments.out and out is None else 0


def _prepare(out: Path) -> None:
    """Make the folder, unless saving an episode there could replace one of its files."""
    for pattern in (_STORYBOARD, _TRAJECTORY, "image-[0-9]*.png"):
        for path in out.glob(pattern):
            raise InputError(
                f"{out} already holds {path.name}, which ask could replace. Give another --out."
            )
    out.mkdir(parents=True, exist_ok=True)


def _new_folder() -> Path:
    parent = Path("runs", "ask")
    parent.mkdir(parents=True, exist_ok=True)
    numbers = count(1)
    while True:
        folder = parent / str(next(numbers))
        with suppress(FileExistsError):  # making it is what claims it, if two commands run at once
            folder.mkdir()
            return folder


def _save(result: AgentResult, out: Path, renderer: PillowRenderer) -> None:
    episode = result.trajectory.episode
    write_records(out / _TRAJECTORY, [result.trajectory])
    storyboard(episode, renderer).save(out / _STORYBOARD)
    rendered = renderer.render([picture.view for picture in episode.returned])
    for picture, pixels in zip(episode.returned, rendered, strict=True):
        Image.fromarray(pixels).save(_path_of(picture, out))


def _path_of(picture: Picture, out: Path) -> str:
    return str(out / f"image-{picture.id}.png")


def _print_as_json(result: AgentResult, out: Path | None) -> None:
    returned = result.trajectory.episode.returned
    print_json(
        {
            "answer": result.answer,
            "looks": [look.as_json() for look in result.looks],
            "turns": [turn.text for turn in result.trajectory.turns],
            "pictures": [_path_of(picture, out) for picture in returned] if out else [],
            "episode": str(out / _STORYBOARD) if out else None,
        }
    )


def _print_turns(result: AgentResult, out: Path | None) -> None:
    attempts = result.trajectory.episode.attempts
    lines = []
    for place, turn in enumerate(result.trajectory.turns):
        lines.append(turn.text.strip())
        for attempt in attempts[place : place + 1]:
            pictures = [
                _path_of(picture, out) if out else f"image {picture.id}"
                for picture in attempt.pictures
            ]
            shown = filter(None, [attempt.reason, *pictures, attempt.text])
            lines.append(f"-> {', '.join(shown)}")
    lines.append(f"\nAnswer: {result.answer or '(none in a box)'}")
    if out:
        lines.append(f"The episode as a picture: {out / _STORYBOARD}")
    print("\n".join(lines))
