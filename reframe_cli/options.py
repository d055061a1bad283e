"""Arguments that several commands share."""

import argparse
from collections.abc import Sequence
from typing import Any, get_args

from reframe_agents import Policy, load_policy
from reframe_agents.engines.engine import EngineName
from reframe_agents.engines.registry import DEFAULT_MODEL
from reframe_env import Settings
from reframe_env.files.overrides import read_overrides


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def add_loading(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--adapter", metavar="MODULE:CLASS", help="your own adapter for the model, or generic"
    )
    parser.add_argument(
        "--device", default="auto", help="cpu, cuda or cuda:N (a GPU if there is one)"
    )


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model",
        default=DEFAULT_MODEL,
        help="a hub id, a folder, an http(s) address, oracle or random (%(default)s)",
    )
    parser.add_argument(
        "--served-model", metavar="NAME", help="the model at that address, if it serves several"
    )
    parser.add_argument(
        "--engine",
        choices=get_args(EngineName),
        default="transformers",
        help="what runs the model (%(default)s)",
    )
    parser.add_argument(
        "--engine-option",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="for vLLM or an endpoint; repeatable",
    )
    add_loading(parser)
    parser.add_argument("--seed", type=int, default=0, help="for a policy that draws at random")


def read_policy(
    arguments: argparse.Namespace, settings: Settings, *, temperature: float = 0.0
) -> Policy:
    """Return the policy that the arguments of `add_model` describe."""
    return load_policy(
        arguments.model,
        settings=settings,
        temperature=temperature,
        device=arguments.device,
        adapter=arguments.adapter,
        engine=arguments.engine,
        engine_options=read_overrides(arguments.engine_option),
        served_model=arguments.served_model,
    )


def add_settings(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "settings",
        nargs="*",
        default=[],
        metavar="env.KEY=VALUE",
        help="such as env.video_frames=16",
    )


def add_media_root(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--media-root", metavar="DIR", help="where relative media paths start (the file's folder)"
    )


def read_settings(pairs: Sequence[str]) -> dict[str, Any]:
    """Return changes to the environment's settings, whose keys may leave out `env.`."""
    return read_overrides(pair.removeprefix("env.") for pair in pairs)
