"""Be the agent yourself, or watch a model, on a page in your browser."""

import argparse
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from reframe_agents.agent import sample_about
from reframe_agents.engines.registry import evaluation_settings
from reframe_agents.models.notes import read_notes
from reframe_cli import options
from reframe_cli.output import print_json
from reframe_env import InputError, Sample, Settings, load_dataset
from reframe_env.datasets.table_name import TABLE_SUFFIXES, split_name
from reframe_env.media.scenes import scene as draw_scene
from reframe_env.plugins import require_extra

# The paper's budgets would show a drawn scene whole, and leave no reason to look closer.
_QUARTER_SIZE = {"image_tokens": 64, "frame_tokens": 4}
_TINY_SCENE_PX = 128


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", help="your own image, video or folder of frames")
    parser.add_argument(
        "--data", help="a file of rows, or drawn tasks such as drawn:video (drawn:mix)"
    )
    options.add_media_root(parser)
    parser.add_argument(
        "--port", type=int, default=8420, help="on 127.0.0.1; 0 takes any that is free (8420)"
    )
    options.add_model(parser)
    parser.set_defaults(model="oracle")
    options.add_settings(parser)


def run(arguments: argparse.Namespace) -> None:
    require_extra("play", "The playground", "fastapi", "uvicorn")
    from reframe_cli.play import server
    from reframe_cli.play.game import Game
    from reframe_cli.serve.listening import listen

    file, data, pairs = _read_words(arguments)
    changes = options.read_settings(pairs)
    if not file and (not data or data.startswith("drawn:")):
        noted = read_notes(arguments.model)
        for key, value in _QUARTER_SIZE.items():
            if key not in noted:
                changes.setdefault(key, value)
    settings = evaluation_settings(arguments.model, **changes)
    samples: Sequence[Sample]
    if file:
        samples = [_own_sample(Path(file).expanduser(), settings)]
    elif data:
        samples = load_dataset(data, settings, media_root=arguments.media_root)
        samples[0]  # a file that is wrong throughout should not wait for the model to load
    else:
        samples = _drawn_tasks(settings)

    with listen(server.HOST, arguments.port) as listener:
        policy = options.read_policy(arguments, settings)
        game = Game(
            samples,
            settings,
            policy,
            model=arguments.model,
            seed=arguments.seed,
            own_file=bool(file),
        )
        secret = server.new_secret()
        url = server.address(listener, secret)
        if arguments.json:
            print_json({"url": url})
        else:
            print(f"The playground is at {url}  (Ctrl+C stops it)")
        sys.stdout.flush()
        server.serve(game, listener, secret)


def _read_words(arguments: argparse.Namespace) -> tuple[str | None, str | None, list[str]]:
    """Return the person's own file, the rows and the settings. The first word may be any."""
    file = arguments.file
    data = arguments.data
    pairs = arguments.settings
    if file and re.match(r"[\w.]+=", file) and not Path(file).exists():
        pairs = [file, *pairs]
        file = None
    if file and pairs and "=" not in pairs[0]:
        raise InputError(
            f"{pairs[0]!r} is not a setting. Give one file, and type your question on the page."
        )
    if file and data:
        raise InputError(f"Both {file} and --data {data} were given. Give one of them.")
    if file and _names_rows(file):
        data = file
        file = None
    if file and arguments.media_root:
        raise InputError(
            f"--media-root is for rows, and {file} is not a table. "
            "Leave it out, and give the whole path."
        )
    return file, data, pairs


def _names_rows(word: str) -> bool:
    return word.startswith("drawn:") or split_name(Path(word)).path.suffix.lower() in TABLE_SUFFIXES


def _drawn_tasks(settings: Settings) -> list[Sample]:
    """Return held-out scenes that need a closer look, tiny for a model that sees little."""
    is_tiny = settings.image_tokens * settings.pixels_per_token**2 <= _TINY_SCENE_PX**2
    size = "tiny" if is_tiny else "full"
    samples = load_dataset(f"drawn:mix,size={size},split=test,seed=1,rows=400", settings)
    return [sample for sample in samples if draw_scene(sample.id).tiles[0].is_fine]


def _own_sample(path: Path, settings: Settings) -> Sample:
    sample = sample_about(path, "?", settings)
    evidence = replace(sample.evidence, applicability="unlabelled")  # so that dropout applies
    return replace(sample, question=f"What does this {sample.modality} show?", evidence=evidence)
